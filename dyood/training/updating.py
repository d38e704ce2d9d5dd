"""Training on from a run's weights, through the latest snapshot."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from dyood.data.dataset import Dataset, Split
from dyood.errors import InputError
from dyood.methods.settings import Setting
from dyood.model.model import Model
from dyood.model.scorer import score
from dyood.tasks.intervals import as_record, estimates
from dyood.tasks.task import Task
from dyood.training import folder as files
from dyood.training.devices import explained_memory_errors
from dyood.training.later import dataset_of, known_end, opened, split_of, task_on
from dyood.training.listeners import Callback, check_listeners, displays
from dyood.training.pipeline import about_training, describe_run, write_finished
from dyood.training.run import Run
from dyood.training.trainer import Schedule, Trainer

# Samples that make a validation, and a training window, worth trusting.
_FEWEST_VALIDATED, _FEWEST_TRAINED = 500, 4000
_PATIENCE_SHARE = 0.25  # weights that start near their best need less waiting


def update(
    run: Run | str | Path,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    settings: Mapping[str, Setting] | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    **history: Any,
) -> Run:
    """A new run, whose weights go on from this one's and have learnt from the latest snapshot. The old one is kept.

    Args:
        out: where to save it. Nothing is written there until it is finished.
        overwrite: replace a run in ``out``, which may be the old one.
        settings: the schedule of this update alone, such as ``epochs``, ``patience`` and ``lr``.
        history: ``append``, ``edges``, ``nodes`` and ``replace_history``, as in :meth:`Run.with_history`.

    Example:
        >>> from dyood import load_dataset, train
        >>> run = train(load_dataset("demo"), "erm", settings={"epochs": 5}, progress=False)
        >>> run.metrics["learnt_through"], update(run, progress=False).metrics["learnt_through"]
        ('7', '11')
    """
    check_listeners(callbacks, None)
    if fixed := sorted(set(settings or ()) - {each.name for each in fields(Schedule)}):
        raise InputError(f"an update keeps the run's {', '.join(fixed)}; to change that, train afresh")

    def updated() -> tuple[Run, Dataset]:
        saved = opened(run, device)
        old = saved.with_history(**history)
        if old is saved and not has_news(old, known_end(old)):
            raise InputError("the run has learnt from all of its history; give later links with --append")
        with displays(f"updating {old.method}", progress) as shown:
            new = train_on(old, known_end(old), settings or {}, [*shown, *callbacks])
        return new, dataset_of(new, split_of(new))

    if out is None:
        return updated()[0]
    with files.reserved(Path(out), shared=False):
        files.RunFolder(out).check_free(overwrite)
        new, dataset = updated()
        # As a replacement, so that the run appears whole or not at all.
        folder = files.RunFolder(Path(out, files.REPLACEMENT))
        description = describe_run(dataset, new.method, new.metrics["seed"], new.settings)
        folder.write_description(description, new.problem)
        write_finished(new, folder, Path(out))
    return new


def has_news(run: Run, end: int) -> bool:
    """Whether anything before ``end`` can be learnt from that the weights have not seen."""
    split = split_of(run)
    return end > split.train.stop and _can_score(task_on(run, split), range(split.train.stop, end))


def train_on(run: Run, end: int, changes: Mapping[str, Setting], listeners: Sequence[Callback] = ()) -> Run:
    """Update a run on the snapshots before ``end``, in two rounds.

    The first holds the latest snapshots out, which gives an honest score and the number of epochs that help. The second
    trains through them for as long.
    """
    held_out, whole = _windows(run, end)
    start: Model | None = run.model
    if any(task_on(run, split).problem != run.problem for split in (held_out, whole)):
        # The recent snapshots alone would lack a class, or have other shares of them.
        held_out, whole = (split._replace(train=range(split.train.stop)) for split in (held_out, whole))
    settings = {**run.settings, "patience": math.ceil(_PATIENCE_SHARE * run.settings["patience"]), **changes}
    if (classes := task_on(run, held_out).problem.classes) != run.problem.classes:
        start, settings = None, {**run.settings, **changes}

    def fitted(split: Split, start: Model | None, **schedule: int) -> Trainer:
        trainer = Trainer(
            dataset_of(run, split), run.method, settings | schedule, run.metrics["seed"], run.model.device, False, start
        )
        trainer.fit(*listeners)
        return trainer

    with explained_memory_errors(int(run.settings["batch_size"])):
        first = fitted(held_out, start)
        validation = _validation(first, start)
        epochs = min(first.schedule.epochs, max(first.best_epoch, first.schedule.patience))
        same_classes = task_on(run, whole).problem.classes == classes
        second = fitted(whole, first.model if same_classes else None, epochs=epochs, patience=epochs)
    before = len(first.log)
    log = [*first.log, *(epoch._replace(epoch=before + epoch.epoch) for epoch in second.log)]
    metrics = about_training(second) | {"epochs": len(log), "validation": validation}
    metrics["best_epoch"] = before + second.best_epoch if second.best_epoch else first.best_epoch
    metrics["afresh"] = start is None or not same_classes
    return replace(run, problem=second.task.problem, model=second.model.eval(), metrics=metrics, log=log)


def _windows(run: Run, end: int) -> tuple[Split, Split]:
    """The splits of the two rounds: the snapshots that are new to the run, and as many before as make enough."""
    old = split_of(run)
    task = task_on(run, old)
    least = 1 + task.lag
    while end > least and not _can_score(task, range(end - 1, end)):
        end -= 1
    if end <= least:
        raise InputError(f"the history is too short for an update: it needs {least + 1} snapshots, and {task.needs}")
    cut = _reaching(task, end, _FEWEST_VALIDATED, max(least, end - 1 - end // 8, min(old.train.stop, end - 1)))
    start = min(old.validation.stop, _reaching(task, cut, _FEWEST_TRAINED, task.lag))
    validation, none = range(cut, end), range(end, end)
    return Split(range(start, cut), validation, none), Split(range(start, end), validation, none)


def _can_score(task: Task, snapshots: range) -> bool:
    return task.can_score(task.part(task.graph, snapshots))


def _reaching(task: Task, stop: int, samples: int, earliest: int) -> int:
    """The latest snapshot from which there are so many samples up to ``stop``."""
    for start in reversed(range(earliest, stop)):
        samples -= len(task.part(task.graph, range(start, start + 1)).samples)
        if samples <= 0:
            return start
    return earliest


def _validation(trainer: Trainer, start: Model | None) -> dict[str, Any]:
    """The first round's score on the snapshots that it held out, beside that of the old weights."""
    task, size = trainer.task, trainer.schedule.batch_size
    part = task.part(task.graph, task.dataset.split.validation)
    scored = estimates(task, part, {"new": score(trainer.model, part.samples, size)})["new"]
    before = None if start is None else task.main_score(part, score(start, part.samples, size))
    return as_record(type(task), scored) | {"before": before, "periods": task.dataset.name_of(part.snapshots)}
