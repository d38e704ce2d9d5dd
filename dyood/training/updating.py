"""From a saved run and later tables to a new run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.methods.settings import Setting
from dyood.training import folder as files
from dyood.training.later import dataset_of, known_end, opened, split_of
from dyood.training.listeners import Callback, check_listeners, displays
from dyood.training.pipeline import describe_run
from dyood.training.rounds import has_news, train_on
from dyood.training.run import Run
from dyood.training.trainer import Schedule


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
        new.finish_in(folder, Path(out))
    return new
