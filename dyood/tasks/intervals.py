"""How far a score could be off by the luck of its samples: a jackknife over groups of nodes.

Samples that share a node are not independent, so the nodes fall into fixed random groups, and each group's samples are
left out in turn. A pair goes with either of its ends, which errs on the wide side.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.tasks.task import Part, Task

_GROUPS, _SEED = 20, 5
_WIDTH = 2.093024054408309  # Student's 97.5% quantile for _GROUPS - 1 degrees of freedom
# Without a miss among n samples the jackknife sees no doubt, yet the true share of misses may be 3 / n.
_UNSEEN_MISSES = 3 / _WIDTH
_LEAST_POINTS, _LEAST_SHARE = 0.01, 0.02


@dataclass(frozen=True, eq=False)
class Estimate:
    """A score, each group's pull on it, and any further variance. Those of the same samples subtract as pairs."""

    value: float
    variance: float = 0.0
    pulls: NDArray[np.float64] = field(default_factory=lambda: np.zeros(_GROUPS))

    @property
    def error(self) -> float:
        """The standard error. It is infinite where the samples are too few to tell."""
        return math.sqrt(self.variance + self.pulls @ self.pulls)

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        return _WIDTH * self.error

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.variance + other.variance, self.pulls - other.pulls)

    @classmethod
    def mean(cls, several: Sequence[Estimate]) -> Estimate:
        """Of several models on the same samples."""
        value, variance = np.mean([(each.value, each.variance) for each in several], axis=0).tolist()
        return cls(value, variance, np.mean([each.pulls for each in several], axis=0))


def estimates(task: Task, part: Part, logits: Mapping[str, Tensor]) -> dict[str, Estimate]:
    """The main metric of each model's logits on one part. One that cannot be scored is left out."""
    if not len(part.samples):
        return {}
    scores = {name: score for name, each in logits.items() if (score := task.main_score(part, each)) is not None}
    group = np.random.default_rng(_SEED).integers(_GROUPS, size=part.samples.graph.num_nodes)
    ends, without = group[part.samples.nodes.numpy()], {name: np.full(_GROUPS, np.nan) for name in scores}
    for left_out in np.unique(ends):
        if len(kept := np.flatnonzero((ends != left_out).all(0))):
            rest = part.take(kept)
            for name, column in without.items():
                column[left_out] = task.main_score(rest, logits[name][torch.from_numpy(kept)])
    floor = (_UNSEEN_MISSES / len(part.samples)) ** 2 * task.in_percent
    return {name: _jackknife(score, without[name], floor) for name, score in scores.items()}


def _jackknife(score: float, without: NDArray[np.float64], floor: float) -> Estimate:
    if (count := int(np.isfinite(without).sum())) < 2:
        return Estimate(score, math.inf)
    from scipy.special import stdtrit  # slow to import, and training does without it

    scale = math.sqrt(1 - 1 / count) * stdtrit(count - 1, 0.975) / _WIDTH
    return Estimate(score, floor, scale * np.nan_to_num(without - np.nanmean(without)))


def gain(task: type[Task], first: Estimate, second: Estimate) -> Estimate:
    """How much better the first is."""
    return second - first if task.lower_is_better else first - second


def least_change(task: type[Task], score: float) -> float:
    """A smaller change of a score does not matter, however certain it is."""
    return _LEAST_POINTS if task.in_percent else _LEAST_SHARE * abs(score)


def clearly_better(task: type[Task], first: Estimate, second: Estimate) -> bool:
    lead = gain(task, first, second)
    return lead.value > max(lead.margin, least_change(task, first.value))


def bounds(task: type[Task], score: Estimate) -> tuple[float, float]:
    """The 95% interval."""
    low, high = score.value - score.margin, score.value + score.margin
    return (max(0.0, low), min(1.0, high)) if task.in_percent else (low, high)


def as_record(task: type[Task], score: Estimate) -> dict[str, float | None]:
    """For JSON, which has no infinity."""
    numbers = dict(zip(("low", "high"), bounds(task, score), strict=True)) | {"standard_error": score.error}
    return {task.main_metric(): score.value} | {
        name: number if math.isfinite(number) else None for name, number in numbers.items()
    }


def as_text(task: type[Task], value: float) -> str:
    return f"{100 * value:.2f}" if task.in_percent else f"{value:.4g}"


def with_margin(task: type[Task], score: Estimate) -> str:
    margin = as_text(task, score.margin) if math.isfinite(score.margin) else "?"
    return f"{as_text(task, score.value)} ± {margin}"
