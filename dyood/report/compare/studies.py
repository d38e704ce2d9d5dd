"""What settings do to a score: curves over the grid, and bars for a method that is listed several times."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from matplotlib.figure import Figure

from dyood.report.compare.standings import PART_NAMES, Standing
from dyood.report.page import COLORS

Curves = dict[str, dict[str, Standing]]  # by method, and then by the setting's value

_LINE_STYLES = ("-", "--", ":")


class Studies:
    """``points`` has every point of the grid in the order of listing, and ``chosen`` the one that each method keeps."""

    def __init__(
        self, points: Sequence[Standing], chosen: Sequence[Standing], parts: Sequence[str], metric: str, unit: float
    ) -> None:
        self.points = [point for point in points if point.succeeded]
        self.chosen = {each.method: each for each in chosen if each.succeeded}
        self.parts, self.metric, self.unit = parts, metric, unit

    @property
    def curves(self) -> dict[str, Curves]:
        """For each setting of the grid, the points that differ from a method's chosen one in that setting alone."""
        found: dict[str, Curves] = defaultdict(lambda: defaultdict(dict))
        for point in self.points:
            values, kept = point.trial.values, self.chosen[point.method].trial.values
            for key, value in values.items():
                if {**values, key: None} == {**kept, key: None}:
                    found[key][point.method][value] = point
        return {key: dict(curves) for key, curves in found.items() if max(map(len, curves.values())) > 1}

    @property
    def ablations(self) -> dict[str, list[Standing]]:
        """The entries of each method that has several. The one without settings of its own comes first."""
        entries = defaultdict(list)
        for name in dict.fromkeys(point.method for point in self.points):
            entries[self.chosen[name].trial.method].append(self.chosen[name])
        return {
            method: sorted(group, key=lambda each: bool(each.trial.pinned))
            for method, group in entries.items()
            if len(group) > 1
        }

    def _scores(self, standing: Standing, part: str) -> np.ndarray:
        return self.unit * np.array([outcome.score(part) for outcome in standing.succeeded], float)

    def sensitivity(self, canvas: Figure, key: str) -> None:
        curves = self.curves[key]
        values = list(dict.fromkeys(value for curve in curves.values() for value in curve))
        with suppress(ValueError):
            values = sorted(values, key=float)
        canvas.set_figheight(max(3, 0.22 * len(curves)))
        for axes, part in zip(canvas.subplots(1, len(self.parts)), self.parts, strict=True):
            lines = []
            for index, (method, curve) in enumerate(curves.items()):
                color, style = COLORS[index % len(COLORS)], _LINE_STYLES[index // len(COLORS) % len(_LINE_STYLES)]
                places = sorted(map(values.index, curve))
                scores = [self._scores(curve[values[place]], part) for place in places]
                mean = np.array([each.mean() for each in scores])
                deviation = np.array([each.std(ddof=1) if len(each) > 1 else 0 for each in scores])
                lines += axes.plot(places, mean, f"o{style}", color=color, markersize=3)
                axes.fill_between(places, mean - deviation, mean + deviation, color=color, alpha=0.15, linewidth=0)
                kept = values.index(self.chosen[method].trial.values[key])
                axes.plot(kept, mean[places.index(kept)], "o", color=color, fillstyle="none", markersize=9)
            axes.set_xticks(range(len(values)), values)
            axes.set(title=PART_NAMES[part], xlabel=key, ylabel=self.metric)
        canvas.legend(lines, list(curves), loc="outside right upper")

    def ablation(self, canvas: Figure, method: str) -> None:
        entries = self.ablations[method]
        canvas.set_figheight(1 + 0.35 * len(entries))
        panels = canvas.subplots(1, len(self.parts), sharex=True, sharey=True)
        for axes, part in zip(panels, self.parts, strict=True):
            reference = self._scores(entries[0], part).mean()
            for place, entry in enumerate(entries):
                changes = self._scores(entry, part) - reference
                axes.barh(place, changes.mean(), 0.6, color=COLORS[0], alpha=0.6)
                axes.plot(changes, [place] * len(changes), "o", color="black", markersize=3)
            axes.axvline(0, color="black", linewidth=0.8)
            axes.use_sticky_edges = False
            axes.set_yticks(range(len(entries)), [entry.method for entry in entries])
            axes.set(title=PART_NAMES[part], xlabel=f"change in {self.metric}", ylim=(len(entries) - 0.5, -0.5))
