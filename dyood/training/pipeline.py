"""From a data set to a saved run."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dyood import __version__
from dyood.atomic import write_atomically
from dyood.data.dataset import Dataset, as_dataset
from dyood.data.graph import DynamicGraph
from dyood.data.schema import Schema
from dyood.methods.registry import DEFAULT_METHOD
from dyood.methods.settings import Setting, Settings
from dyood.training import folder as files
from dyood.training.devices import explained_memory_errors, gather_from_ranks
from dyood.training.identity import describe_data, describe_method
from dyood.training.listeners import Callback, check_listeners, displays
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
    callbacks: Sequence[Callback] = (),
    tensorboard: str | Path | None = None,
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
        callbacks: functions to call with the :class:`Trainer` after each epoch, on every rank.
        tensorboard: a folder for a TensorBoard log of the loss, its terms and the validation score.

    Example:
        >>> from dyood import load_dataset
        >>> run = train(load_dataset("demo"), "idida", settings={"epochs": 30}, progress=False)
        >>> run.metrics["test"]["auc"] > 0.65
        True
    """
    dataset, given = as_dataset(data), dict(settings or {})
    check_listeners(callbacks, tensorboard)
    _, chosen = resolve(method, dataset.task, given)
    fit = partial(_fit, dataset, method, seed, device, progress, shared, callbacks, tensorboard)
    if out is None:
        return fit(chosen, None)
    with files.reserved(Path(out), shared):
        folder = files.RunFolder(out)
        former = folder.former_settings(chosen.keys() - given) if resume else {}
        chosen |= former
        description = describe_run(dataset, method, seed, chosen) | {"former_settings": former}
        folder = folder.destination(description, resume, overwrite)
        if folder.has(files.METRICS):
            return load_run(folder.path, device)
        writer = _Writer(Path(out), folder, description, resumed=resume and folder.has(files.CHECKPOINT))
        return fit(chosen, writer)


def describe_run(dataset: Dataset, method: str, seed: int, settings: Settings) -> dict[str, Any]:
    versions = {"format": files.FORMAT_VERSION, "dyood": __version__}
    return versions | describe_method(method, dataset.task, seed, settings) | describe_data(dataset)


def _fit(
    dataset: Dataset,
    method: str,
    seed: int,
    device: str | torch.device | None,
    progress: bool,
    shared: bool,
    callbacks: Sequence[Callback],
    tensorboard: str | Path | None,
    settings: Settings,
    writer: _Writer | None,
) -> Run:
    with explained_memory_errors(int(settings["batch_size"])):
        trainer = Trainer(dataset, method, settings, seed, device, shared)
        if writer:
            writer.restore(trainer)
        if trainer.world_size > 1:
            gather_from_ranks(None)  # each has looked at the folder before the first one writes to it
        leads = trainer.rank == 0
        writer = writer if leads else None
        with displays(method, progress and leads, tensorboard if leads else None) as shown:
            trainer.fit(*([writer.checkpoint] if writer else []), *shown, *callbacks)
        metrics = about_training(trainer) | trainer.task.evaluate(trainer.model, trainer.schedule.batch_size)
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


def about_training(trainer: Trainer) -> dict[str, Any]:
    """What metrics.json holds beside the scores."""
    dataset = trainer.task.dataset
    about = {"method": trainer.method, "task": dataset.task, "seed": trainer.seed, "world_size": trainer.world_size}
    about |= {"epochs": len(trainer.log), "best_epoch": trainer.best_epoch}
    about["split"] = {name: [part.start, part.stop] for name, part in dataset.split._asdict().items()}
    return about | {"learnt_through": dataset.snapshot_names[dataset.split.train[-1]]} | trainer.task.about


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
            self._folder.write_description(self._description, trainer.task.problem)
        if time.monotonic() >= self._due:
            self._folder.write_tensors(files.CHECKPOINT, trainer.state())
            write_atomically(self._folder.path / files.LOG, log_text(trainer.log).encode())
            self._due = time.monotonic() + _CHECKPOINT_SECONDS

    def finish(self, trainer: Trainer, run: Run) -> None:
        if not self._due:  # a resumed run had no epoch left
            self.checkpoint(trainer)
        run.finish_in(self._folder, self._out)
