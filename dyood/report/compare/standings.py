"""A comparison's means and spreads, and what can honestly be said of them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from dyood.methods.registry import rules_for
from dyood.registry import TASKS
from dyood.report.compare.trials import Outcome
from dyood.tasks import Task

PART_NAMES = {"validation": "validation", "test": "test (no shift)", "shifted": "shifted"}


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
    """One method's runs at the point of the grid that validation chose."""

    outcomes: Sequence[Outcome]

    @property
    def method(self) -> str:
        return self.outcomes[0].trial.method

    @property
    def untrained(self) -> bool:
        return self.method in rules_for(self.outcomes[0].trial.task)

    @property
    def task(self) -> type[Task]:
        return TASKS[self.outcomes[0].trial.task]

    @property
    def succeeded(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.error]

    def score(self, part: str, metric: str | None = None) -> Spread | None:
        return Spread.of(outcome.score(part, metric) for outcome in self.outcomes)

    def merit(self, part: str, metric: str | None = None) -> float:
        """The mean score, turned so that higher is better."""
        score = self.score(part, metric) or self.score(part)
        return -math.inf if score is None else -score.mean if self.task.lower_is_better else score.mean


def choose_standings(outcomes: Iterable[Outcome]) -> list[Standing]:
    """Each method at its point with the best mean validation score, among those with the fewest failures."""

    def merit(standing: Standing) -> tuple[int, float]:
        return len(standing.succeeded), standing.merit("validation", standing.task.chooses_settings)

    points: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        points[outcome.trial.method][outcome.trial.point].append(outcome)
    chosen = [max(map(Standing, runs.values()), key=merit) for runs in points.values()]
    return sorted(chosen, key=lambda standing: -standing.merit("validation"))


def verdicts(standings: Sequence[Standing], part: str) -> Iterator[str]:
    """Plain sentences on who leads in one part, and on whether the gaps mean anything."""
    ranked = sorted((each for each in standings if each.score(part)), key=lambda each: -each.merit(part))
    trained = [each for each in ranked if not each.untrained]
    rule = next((each for each in ranked if each.untrained), None)
    if trained and rule and rule.merit(part) >= trained[0].merit(part):
        yield f"An untrained rule wins: {_gap(rule, trained[0], part)}, and no trained method does better."
    elif trained and rule:
        yield f"Against the best untrained rule, {_gap(trained[0], rule, part)}."
    if len(trained) > 1:
        yield f"Among the trained methods, {_gap(trained[0], trained[1], part)}."
    erm = next((each for each in trained if each.method == "erm"), None)
    if erm and len(trained) > 2 and _gap_is_clear(trained[0], erm, part) is not None:
        sides: dict[str, list[str]] = defaultdict(list)
        for each in trained:
            if each is not erm:
                side = "ahead" if each.merit(part) > erm.merit(part) else "behind"
                sides[side if _gap_is_clear(each, erm, part) else "within the seeds' spread"].append(each.method)
        yield "Compared with erm, " + "; ".join(f"{side}: {', '.join(names)}" for side, names in sides.items()) + "."


def _gap_is_clear(first: Standing, second: Standing, part: str) -> bool | None:
    """Whether a gap exceeds the sum of the two standard deviations; None if one of them is unknown."""
    scores = [each.score(part) for each in (first, second) if not each.untrained]
    deviations = [score.deviation for score in scores if score and score.deviation is not None]
    return abs(first.merit(part) - second.merit(part)) > sum(deviations) if len(deviations) == len(scores) else None


def _gap(leader: Standing, other: Standing, part: str) -> str:
    judgement = {
        True: "more than the seeds' spread",
        False: "within the seeds' spread, so it may be chance",
        None: "one seed cannot tell that from chance",
    }[_gap_is_clear(leader, other, part)]
    gap = leader.merit(part) - other.merit(part)
    by = f"{100 * gap:.2f} points" if leader.task.in_percent else f"{gap:.4g}"
    return f"{leader.method} leads {other.method} by {by} ({judgement})"
