"""A comparison's means and spreads, and what can honestly be said of them."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dyood.methods.registry import RULES
from dyood.report.trials import Outcome

PART_NAMES = {"validation": "validation", "test": "test (no shift)", "shifted": "shifted"}


class Spread(NamedTuple):
    """A mean over seeds and its sample standard deviation, which one seed does not have."""

    mean: float
    deviation: float | None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Spread | None:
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
        return any(self.method in rules for rules in RULES.values())

    @property
    def succeeded(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.error]

    def score(self, part: str, metric: str | None = None) -> Spread | None:
        return Spread.of(outcome.score(part, metric) for outcome in self.outcomes)

    def mean(self, part: str) -> float:
        score = self.score(part)
        return -1.0 if score is None else score.mean


def choose_standings(outcomes: Iterable[Outcome]) -> list[Standing]:
    """Each method at its point with the best mean validation score, among those with the fewest failures.

    For classes that score is macro-F1, since accuracy would prefer a point that ignores the rare ones.
    """

    def merit(standing: Standing) -> tuple[int, float]:
        macro_f1 = standing.score("validation", "macro_f1")
        return len(standing.succeeded), macro_f1.mean if macro_f1 else standing.mean("validation")

    points: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        points[outcome.trial.method][outcome.trial.point].append(outcome)
    chosen = [max(map(Standing, runs.values()), key=merit) for runs in points.values()]
    return sorted(chosen, key=lambda standing: -standing.mean("validation"))


def verdicts(standings: Sequence[Standing], part: str) -> Iterator[str]:
    """Plain sentences on who leads in one part, and on whether the gaps mean anything."""
    ranked = sorted((each for each in standings if each.score(part)), key=lambda each: -each.mean(part))
    trained = [each for each in ranked if not each.untrained]
    rule = next((each for each in ranked if each.untrained), None)
    if trained and rule:
        best = trained[0]
        if rule.mean(part) >= best.mean(part):
            yield f"An untrained rule wins: {_gap(rule, best, part)}, and no trained method does better."
        else:
            yield f"Against the best untrained rule, {_gap(best, rule, part)}."
    if len(trained) > 1:
        yield f"Among the trained methods, {_gap(trained[0], trained[1], part)}."
    erm = next((each for each in trained if each.method == "erm"), None)
    if erm and len(trained) > 2 and _gap_is_clear(trained[0], erm, part) is not None:
        sides: dict[str, list[str]] = defaultdict(list)
        for each in trained:
            if each is not erm:
                side = "ahead" if each.mean(part) > erm.mean(part) else "behind"
                sides[side if _gap_is_clear(each, erm, part) else "within the seeds' spread"].append(each.method)
        yield "Compared with erm, " + "; ".join(f"{side}: {', '.join(names)}" for side, names in sides.items()) + "."


def _gap_is_clear(first: Standing, second: Standing, part: str) -> bool | None:
    """Whether a gap exceeds the sum of the two standard deviations; None if one of them is unknown."""
    deviations = [
        0.0 if each.untrained else (score := each.score(part)) and score.deviation for each in (first, second)
    ]
    if None in deviations:
        return None
    return abs(first.mean(part) - second.mean(part)) > sum(filter(None, deviations))


def _gap(leader: Standing, other: Standing, part: str) -> str:
    judgement = {
        True: "more than the seeds' spread",
        False: "within the seeds' spread, so it may be chance",
        None: "one seed cannot tell that from chance",
    }[_gap_is_clear(leader, other, part)]
    points = 100 * (leader.mean(part) - other.mean(part))
    return f"{leader.method} leads {other.method} by {points:.2f} points ({judgement})"
