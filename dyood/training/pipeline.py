"""From a data set to a saved run."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dyood import __version__
from dyood.atomic import write_atomically
from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.data.schema import Schema
from dyood.methods.registry import DEFAULT_METHOD
from dyood.methods.settings import Setting, Settings
from dyood.progress import status_bar
from dyood.training import folder as files
from dyood.training.devices import explained_memory_errors, gather_from_ranks
from dyood.training.identity import describe_data, describe_method
from dyood.training.migrations import upgraded_checkpoint
from dyood.training.run import Run, load_run, log_text
from dyood.training.trainer import Trainer, resolve

_CHECKPOINT_SECONDS = 1.0


def train(
    data: Dataset | DynamicGraph,
    method: str = DEFAULT_METHOD,
    *,
    settings: Mapping[str, Setting] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    shared: bool = True,
) -> Run:
    """Train a method, score it, and save the run in ``out`` if that is given.

    Args:
        data: a data set, or a graph, which gets the link task and the default split.
        settings: what ``--set`` gives, along with ``epochs``, ``patience`` and ``batch_size``.
        device: a GPU if there is one, by default.
        resume: go on with an interrupted run or replacement in ``out``, to the same result. A finished run is opened.
        overwrite: replace a run in ``out`` once the new one is finished. Without this or ``resume``, an existing run
            is an error.
        progress: show a progress bar on standard error.
        shared: whether the ranks of torch.distributed, if it is initialised, train this one run together.

    Example:
        >>> from dyood import load_dataset
        >>> run = train(load_dataset("demo"), "idida", settings={"epochs": 30}, progress=False)
        >>> run.metrics["test"]["auc"] > 0.65
        True
    """
    dataset = Dataset.from_graph(data) if isinstance(data, DynamicGraph) else data
    given = dict(settings or {})
    _, chosen = resolve(method, dataset.task, given)
    if out is None:
        return _fit(dataset, method, chosen, seed, device, progress, shared, None)
    with files.reserved(Path(out), shared):
        folder = files.RunFolder(out)
        former = folder.former_settings(chosen.keys() - given) if resume else {}
        description: dict[str, Any] = {"format": files.FORMAT_VERSION, "dyood": __version__, "former_settings": former}
        chosen |= former
        description |= describe_method(method, dataset.task, seed, chosen) | describe_data(dataset)
        folder = folder.destination(description, resume, overwrite)
        if folder.has(files.METRICS):
            return load_run(folder.path, device)
        writer = _Writer(Path(out), folder, description, resumed=resume and folder.has(files.CHECKPOINT))
        return _fit(dataset, method, chosen, seed, device, progress, shared, writer)


def _fit(
    dataset: Dataset,
    method: str,
    settings: Settings,
    seed: int,
    device: str | torch.device | None,
    progress: bool,
    shared: bool,
    writer: _Writer | None,
) -> Run:
    with explained_memory_errors(int(settings["batch_size"])), ExitStack() as stack:
        trainer = Trainer(dataset, method, settings, seed, device, shared)
        if writer:
            writer.restore(trainer)
        if trainer.world_size > 1:
            gather_from_ranks(None)  # each has looked at the folder before the first one writes to it
        writer = writer if trainer.rank == 0 else None
        listeners: list[Callable[[Trainer], None]] = [writer.checkpoint] if writer else []
        if progress and trainer.rank == 0:
            listeners.append(partial(_show_progress, stack.enter_context(status_bar(method))))
        trainer.fit(*listeners)
        metrics = _metrics(trainer)
    schema = dataset.schema or Schema.default(dataset.graph)
    run = Run(
        method, settings, trainer.task.problem, schema, trainer.model, dataset.whole_graph(), metrics, trainer.log
    )
    run.objective_state = trainer.best_objective
    if writer:
        writer.finish(trainer, run)
    if trainer.world_size > 1:
        gather_from_ranks(None)
    return run


def _show_progress(show: Callable[[str, int, int], None], trainer: Trainer) -> None:
    last, best = trainer.log[-1], trainer.log[trainer.best_epoch - 1]
    show(
        f"epoch {last.epoch}, loss {last.loss:.3f}, best validation {best.validation:.4f}",
        last.epoch,
        trainer.last_epoch,
    )


def _metrics(trainer: Trainer) -> dict[str, Any]:
    dataset = trainer.task.dataset
    about = {"method": trainer.method, "task": dataset.task, "seed": trainer.seed, "world_size": trainer.world_size}
    about |= {"epochs": len(trainer.log), "best_epoch": trainer.best_epoch}
    return about | trainer.task.about | trainer.task.evaluate(trainer.model, trainer.schedule.batch_size)


class _Writer:
    """Saves a run as it goes. Nothing is touched until an epoch has succeeded."""

    def __init__(self, out: Path, folder: files.RunFolder, description: dict[str, Any], resumed: bool) -> None:
        self._out, self._folder, self._description, self._resumed, self._due = out, folder, description, resumed, 0.0

    def restore(self, trainer: Trainer) -> None:
        if self._resumed:
            trainer.load_state(upgraded_checkpoint(self._folder.read_tensors(files.CHECKPOINT), trainer.learners))

    def checkpoint(self, trainer: Trainer) -> None:
        if not self._due:
            if not self._resumed:  # it would be another run's, which was stopped early here
                (self._folder.path / files.CHECKPOINT).unlink(missing_ok=True)
            self._folder.write_json(files.DESCRIPTION, self._description | {"problem": asdict(trainer.task.problem)})
        if time.monotonic() >= self._due:
            self._folder.write_tensors(files.CHECKPOINT, trainer.state())
            write_atomically(self._folder.path / files.LOG, log_text(trainer.log).encode())
            self._due = time.monotonic() + _CHECKPOINT_SECONDS

    def finish(self, trainer: Trainer, run: Run) -> None:
        if not self._due:  # a resumed run had no epoch left
            self.checkpoint(trainer)
        run.finish_in(self._folder, self._out)
