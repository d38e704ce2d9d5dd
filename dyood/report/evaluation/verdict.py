"""Whether a model's score has fallen by more than luck explains, and by enough to matter."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dyood.tasks.intervals import Estimate, gain, least_change
from dyood.tasks.task import Task


class Fall(NamedTuple):
    """The scores of some earlier and later snapshots, and how much worse the later one is."""

    reference: range
    snapshots: range
    earlier: Estimate
    later: Estimate
    size: Estimate
    least: float  # a smaller fall does not matter

    @property
    def stale(self) -> bool:
        return self.size.value > max(self.size.margin, self.least)


def fall(task: type[Task], spans: tuple[range, range], earlier: Estimate, later: Estimate, wobble: float) -> Fall:
    """``wobble`` is the variance that the choice of periods adds to the difference."""
    size = Estimate(gain(task, earlier, later).value, earlier.error**2 + later.error**2 + wobble)
    return Fall(*spans, earlier, later, size, least_change(task, earlier.value))


def period_variance(stretches: Iterable[Sequence[Estimate]]) -> float:
    """How a period's score varies beyond its samples' luck, from the steps between neighbours, which a trend spares."""
    steps = [
        ((after.value - before.value) ** 2 - before.error**2 - after.error**2) / 2
        for stretch in stretches
        for before, after in itertools.pairwise(stretch)
    ]
    known = [step for step in steps if math.isfinite(step)]
    return max(0.0, sum(known) / max(1, len(known)))
