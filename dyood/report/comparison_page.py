"""The comparison as one self-contained page."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dyood.report import page
from dyood.report.comparison_folder import TITLE
from dyood.report.standings import PART_NAMES, Standing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dyood.report.comparison import Comparison

_MOST_LINES = 6
_PANELS_PER_ROW = 5
_RULE_COLOR = "#777777"


def write_comparison_page(comparison: Comparison, path: Path) -> None:
    page.write_page(path, TITLE, _Page(comparison).blocks())


class _Page:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.parts = comparison, comparison.parts[1:]
        self.scored = [standing for standing in comparison.standings if standing.succeeded]
        self.trained = [standing for standing in self.scored if not standing.untrained]
        self.logged = [standing for standing in self.trained if any(outcome.log for outcome in standing.succeeded)]
        self.unit = f"{comparison.metric} (%)"

    def blocks(self) -> Iterator[page.Html]:
        comparison = self.comparison
        yield page.heading("Findings")
        for part, sentences in comparison.verdicts().items():
            yield page.paragraph(page.element("strong", part.capitalize()))
            yield page.bullets(sentences or ["Nothing could be scored."])
        if failures := comparison.failures():
            yield page.heading("Failures")
            yield page.bullets(failures)
        yield page.heading("Scores")
        header, *rows = comparison.table()
        yield page.paragraph(
            comparison.protocol(), " A gap is within the spread if it is under the two deviations' sum."
        )
        yield page.table(header, rows)
        if self.scored:
            caption = "Each dot is a seed and each tick a mean. The dashed line is the best untrained rule."
            yield page.figure(self._draw_scores, caption, height=1 + 0.24 * len(self.scored))
            yield page.heading("By snapshot")
            caption = "Means over seeds, for the methods that lead on validation, erm and the leading untrained rule."
            yield page.figure(self._draw_snapshots, caption)
        if self.logged:
            yield page.heading("Training")
            caption = (
                "The validation score that picks the epoch (blue, left axis) and training loss (orange, right axis), a "
                "line per seed. A dot marks the epoch that was kept. Losses include each method's own penalties."
            )
            yield page.figure(self._draw_training, caption, height=2.1 * math.ceil(len(self.logged) / _PANELS_PER_ROW))
        yield page.heading("Data")
        yield page.element("pre", comparison.dataset.summary())

    def _draw_scores(self, figure: Figure) -> None:
        for axes, part in zip(
            figure.subplots(1, len(self.parts), sharey=True, squeeze=False)[0], self.parts, strict=True
        ):
            for position, standing in enumerate(self.scored):
                scores = 100 * np.array([outcome.score(part) for outcome in standing.succeeded], float)
                color = _RULE_COLOR if standing.untrained else page.COLORS[0]
                axes.plot(scores, [position] * len(scores), "o", color=color, alpha=0.5, markersize=5)
                axes.plot(scores.mean(), position, "|", color="black", markersize=11)
            if (best := max((each.mean(part) for each in self.scored if each.untrained), default=-1)) >= 0:
                axes.axvline(100 * best, color=_RULE_COLOR, linestyle="--", linewidth=1)
            axes.set_yticks(range(len(self.scored)), [standing.method for standing in self.scored])
            axes.set(title=PART_NAMES[part], xlabel=self.unit, ylim=(len(self.scored) - 0.5, -0.5))

    def _draw_snapshots(self, figure: Figure) -> None:
        leaders = [each for rank, each in enumerate(self.trained) if rank < _MOST_LINES or each.method == "erm"]
        shown = leaders + [each for each in self.scored if each.untrained][:1]
        snapshots, names = self.comparison.dataset.split.test, self.comparison.dataset.snapshot_names
        ticks = snapshots[:: math.ceil(len(snapshots) / 5)]
        for axes, part in zip(figure.subplots(1, len(self.parts), squeeze=False)[0], self.parts, strict=True):
            for standing, color in zip(shown, page.COLORS, strict=False):
                style = {"color": _RULE_COLOR, "linestyle": "--"} if standing.untrained else {"color": color}
                axes.plot(snapshots, 100 * self._by_snapshot(standing, part), marker="o", markersize=3).pop().set(
                    **style
                )
            axes.set_xticks(ticks, [names[time] for time in ticks])
            axes.set(title=PART_NAMES[part], ylabel=self.unit)
        figure.legend(list(axes.lines), [standing.method for standing in shown], loc="outside right upper")

    def _by_snapshot(self, standing: Standing, part: str) -> np.ndarray:
        key, times = self.comparison.metric.lower(), self.comparison.dataset.split.test
        runs = [{row["snapshot"]: row[key] for row in each.metrics[part]["snapshots"]} for each in standing.succeeded]
        return np.array([[scores.get(time) for time in times] for scores in runs], float).mean(0)

    def _draw_training(self, figure: Figure) -> None:
        columns = min(_PANELS_PER_ROW, len(self.logged))
        panels = list(figure.subplots(math.ceil(len(self.logged) / columns), columns, squeeze=False).flat)
        for axes in panels[len(self.logged) :]:
            axes.remove()
        for axes, standing in zip(panels, self.logged, strict=False):
            loss_axes = axes.twinx()
            loss_axes.grid(visible=False)
            for outcome in standing.succeeded:
                if len(outcome.log) < outcome.metrics["best_epoch"]:  # its log.csv is damaged
                    continue
                epoch, loss, validation, _ = np.array(outcome.log).T
                best = outcome.metrics["best_epoch"]
                loss_axes.plot(epoch, loss, color=page.COLORS[1], linewidth=0.7, alpha=0.6)
                axes.plot(epoch, 100 * validation, color=page.COLORS[0], linewidth=0.9)
                axes.plot(best, 100 * validation[best - 1], "o", color="black", markersize=3)
            axes.set_title(standing.method)
            axes.tick_params(axis="y", colors=page.COLORS[0])
            loss_axes.tick_params(axis="y", colors=page.COLORS[1])
