"""A comparison's means and spreads, and what can honestly be said of them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from dyood.methods.registry import rules_for
from dyood.registry import TASKS
from dyood.report.compare.trials import Outcome, Trial
from dyood.tasks import Task
from dyood.tasks.intervals import Estimate, as_text

PART_NAMES = {"validation": "validation", "test": "test", "shifted": "shifted"}


class Spread(NamedTuple):
    """A mean over seeds and its sample standard deviation, which one seed does not have."""

    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        known = [value for value in values if value is not None]
        return cls(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None) if known else None


@dataclass(frozen=True)
class Standing:
    """One method's runs at one point of the grid."""

    outcomes: Sequence[Outcome]

    @property
    def trial(self) -> Trial:
        return self.outcomes[0].trial

    @property
    def method(self) -> str:
        """With the settings that it was listed with."""
        return self.trial.name

    @property
    def simple(self) -> bool:
        """Whether this is a simple baseline, which has no epochs and no seed."""
        return self.trial.method in rules_for(self.trial.task)

    @property
    def task(self) -> type[Task]:
        return TASKS[self.trial.task]

    @property
    def succeeded(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.error]

    def score(self, part: str, metric: str | None = None) -> Spread | None:
        return Spread.of(outcome.score(part, metric) for outcome in self.outcomes)

    def estimate(self, part: str) -> Estimate | None:
        """The seeds' mean score, with the luck of the part's samples."""
        known = [outcome.estimates[part] for outcome in self.outcomes if part in outcome.estimates]
        return Estimate.mean(known) if known else None

    def merit(self, part: str, metric: str | None = None) -> float:
        """The mean score, turned so that higher is better."""
        score = self.score(part, metric) or self.score(part)
        return -math.inf if score is None else -score.mean if self.task.lower_is_better else score.mean


def every_point(outcomes: Iterable[Outcome]) -> list[Standing]:
    runs = defaultdict(list)
    for outcome in outcomes:
        runs[outcome.trial.name, outcome.trial.point].append(outcome)
    return list(map(Standing, runs.values()))


def choose_standings(outcomes: Iterable[Outcome]) -> list[Standing]:
    """Each method at its point with the best mean validation score, among those with the fewest failures."""

    def merit(standing: Standing) -> tuple[int, float]:
        return len(standing.succeeded), standing.merit("validation", standing.task.chooses_settings)

    points = defaultdict(list)
    for point in every_point(outcomes):
        points[point.method].append(point)
    chosen = [max(each, key=merit) for each in points.values()]
    return sorted(chosen, key=lambda standing: -standing.merit("validation"))


def verdicts(standings: Sequence[Standing], part: str) -> Iterator[str]:
    """Plain sentences on who leads in one part, and on whether the gaps mean anything."""
    ranked = sorted((each for each in standings if each.score(part)), key=lambda each: -each.merit(part))
    trained = [each for each in ranked if not each.simple]
    rule = next((each for each in ranked if each.simple), None)
    if trained and rule and rule.merit(part) >= trained[0].merit(part):
        yield f"A simple baseline wins: {_gap(rule, trained[0], part)}, and no other method does better."
    elif trained and rule:
        yield f"Against the best simple baseline, {_gap(trained[0], rule, part)}."
    if len(trained) > 1:
        yield f"Among the neural methods, {_gap(trained[0], trained[1], part)}."
    erm = next((each for each in trained if each.method == "erm"), None)
    if erm and len(trained) > 2 and _gap_is_clear(trained[0], erm, part) is not None:
        sides: dict[str, list[str]] = defaultdict(list)
        for each in trained:
            if each is not erm:
                side = "ahead" if each.merit(part) > erm.merit(part) else "behind"
                clear = _gap_is_clear(each, erm, part) and not _within_interval(each, erm, part)
                sides[side if clear else "within chance"].append(each.method)
        yield "Compared with erm, " + "; ".join(f"{side}: {', '.join(names)}" for side, names in sides.items()) + "."


def _gap_is_clear(first: Standing, second: Standing, part: str) -> bool | None:
    """Whether a gap exceeds the sum of the two standard deviations; None if one of them is unknown."""
    scores = [each.score(part) for each in (first, second) if not each.simple]
    deviations = [score.deviation for score in scores if score and score.deviation is not None]
    return abs(first.merit(part) - second.merit(part)) > sum(deviations) if len(deviations) == len(scores) else None


def _margin(first: Standing, second: Standing, part: str) -> float | None:
    """Half of the gap's 95% interval over the samples, which both have met."""
    one, other = first.estimate(part), second.estimate(part)
    return (one - other).margin if one and other else None


def _within_interval(first: Standing, second: Standing, part: str) -> bool:
    margin = _margin(first, second, part)
    return margin is not None and abs(first.merit(part) - second.merit(part)) <= margin


def _gap(leader: Standing, other: Standing, part: str) -> str:
    margin, task = _margin(leader, other, part), leader.task
    judgement = {
        True: "more than the seeds' spread" + " and the samples' interval" * (margin is not None),
        False: "within the seeds' spread, so it may be chance",
        None: "one seed cannot tell that from chance",
    }[_gap_is_clear(leader, other, part)]
    if _within_interval(leader, other, part):
        judgement = "within the samples' interval, so it may be chance"
    by = as_text(task, leader.merit(part) - other.merit(part))
    by += f" ± {as_text(task, margin)}" if margin is not None and math.isfinite(margin) else ""
    return f"{leader.method} leads {other.method} by {by}{' points' * task.in_percent} ({judgement})"
