"""Tables for ``--every event``: coarse snapshots, cut where the parts of a split by links meet."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dyood.data.dataset import Dataset
from dyood.data.timeline import Timeline
from dyood.errors import InputError


def load_events(load_tables: Callable[..., Dataset], options: dict[str, Any]) -> Dataset:
    """What ``load_tables`` gives for its ``options``, for the event task."""
    if options["task"] not in ("link", "event"):
        raise InputError(f"--every event predicts links; --task {options['task']} needs a step, such as --every day")
    shares, sizes = _shares(options["split"]), list[int]()

    def fit(times: np.ndarray, time_format: str) -> Timeline:
        """The loader reads the sizes once it has the timeline, so the tables are read only once."""
        timeline, sizes[:] = _cut(Timeline.fit(times, time_format, None), times, shares)
        return timeline

    dataset = load_tables(**options | {"every": fit, "split": sizes, "task": "event"})
    time = dataset.graph.events.edge_time
    counts = (
        f"{int(((time >= part.start) & (time < part.stop)).sum()):,} {name}"
        for name, part in dataset.split._asdict().items()
    )
    notes = [re.sub(r"(?<= repeats )merged$", "within a snapshot kept", note) for note in dataset.notes]
    notes.append(f"each link is predicted at its own time, repeats too: {', '.join(counts)}")
    return replace(dataset, notes=tuple(notes))


def _shares(split: Sequence[float] | str | None) -> list[float]:
    given = (0.7, 0.1, 0.2) if split is None else split.split(",") if isinstance(split, str) else split
    try:
        shares = [float(share) for share in given]
    except (TypeError, ValueError):
        shares = []
    if len(shares) != 3 or not (min(shares[:2]) > 0 <= shares[2] and math.isclose(sum(shares), 1, abs_tol=0.011)):
        raise InputError(
            "with --every event, --split must be three shares of the links that add up to 1, as in 0.7,0.15,0.15; "
            f"got {split!r}"
        )
    return shares


def _cut(timeline: Timeline, times: np.ndarray, shares: list[float]) -> tuple[Timeline, list[int]]:
    """The timeline with a snapshot's start between each two parts, and the parts' numbers of snapshots.

    A part ends with the last link at its quantile of time, as in DyGLib.
    """
    moments, tested = np.unique(times), int(shares[2] > 0)
    if len(moments) < 3 + tested:
        raise InputError(
            f"--every event needs links at {3 + tested} or more different times, but they have {len(moments)}; "
            "check --time"
        )
    quantiles = np.quantile(times, [shares[0], min(1, shares[0] + shares[1]) if tested else 1])
    validation, test = np.searchsorted(moments, quantiles, side="right")
    validation = min(max(validation, 2), len(moments) - 1 - tested)
    firsts = np.array([validation, min(max(test, validation + 1), len(moments) - 1)][: 1 + tested])
    step = timeline.snapshots(moments)
    # The first snapshot is only history for a method that reads snapshots, so training needs a second.
    inner = np.append(validation // 2, firsts) if step[validation - 1] == step[0] else firsts
    timeline = replace(timeline, cuts=tuple(moments[inner[step[inner] == step[inner - 1]]].tolist()))
    ends = [0, *timeline.snapshots(moments[firsts]).tolist(), *[timeline.count(times)] * (2 - tested)]
    return timeline, np.diff(ends).tolist()
