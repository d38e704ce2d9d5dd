"""The figures of a comparison's page."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from dyood.data.dataset import Dataset
from dyood.registry import TASKS
from dyood.report.compare.standings import PART_NAMES, Standing
from dyood.report.page import COLORS

_MOST_LINES = 6
_PANELS_PER_ROW = 5
_RULE_COLOR = "#777777"


class Figures:
    def __init__(self, dataset: Dataset, standings: Sequence[Standing], parts: Sequence[str], metric: str) -> None:
        self.dataset, self.parts, self.metric = dataset, parts, metric
        self.key, self.unit = TASKS[dataset.task].main_metric(), 100 if TASKS[dataset.task].in_percent else 1
        self.scored = [standing for standing in standings if standing.succeeded]
        self.trained = [standing for standing in self.scored if not standing.simple]
        self.logged = [standing for standing in self.trained if any(outcome.log for outcome in standing.succeeded)]

    def scores(self, canvas: Figure) -> None:
        canvas.set_figheight(1 + 0.24 * len(self.scored))
        panels = canvas.subplots(1, len(self.parts), sharey=True, squeeze=False)[0]
        for axes, part in zip(panels, self.parts, strict=True):
            for position, standing in enumerate(self.scored):
                scores = self.unit * np.array([outcome.score(part) for outcome in standing.succeeded], float)
                color = _RULE_COLOR if standing.simple else COLORS[0]
                axes.plot(scores, [position] * len(scores), "o", color=color, alpha=0.5, markersize=5)
                axes.plot(scores.mean(), position, "|", color="black", markersize=11)
            rules = sorted((each for each in self.scored if each.simple), key=lambda each: each.merit(part))
            if rules and (best := rules[-1].score(part)):
                axes.axvline(self.unit * best.mean, color=_RULE_COLOR, linestyle="--", linewidth=1)
            axes.set_yticks(range(len(self.scored)), [standing.method for standing in self.scored])
            axes.set(title=PART_NAMES[part], xlabel=self.metric, ylim=(len(self.scored) - 0.5, -0.5))

    def snapshots(self, canvas: Figure) -> None:
        leaders = [each for rank, each in enumerate(self.trained) if rank < _MOST_LINES or each.method == "erm"]
        shown = leaders + [each for each in self.scored if each.simple][:1]
        snapshots, names = self.dataset.split.test, self.dataset.snapshot_names
        ticks = snapshots[:: math.ceil(len(snapshots) / 5)]
        for axes, part in zip(canvas.subplots(1, len(self.parts), squeeze=False)[0], self.parts, strict=True):
            for standing, color in zip(shown, COLORS, strict=False):
                color, line = (_RULE_COLOR, "--") if standing.simple else (color, "-")
                axes.plot(
                    snapshots, self.unit * self._by_snapshot(standing, part), f"o{line}", color=color, markersize=3
                )
            axes.set_xticks(ticks, [names[time] for time in ticks])
            axes.set(title=PART_NAMES[part], ylabel=self.metric)
        canvas.legend(list(axes.lines), [standing.method for standing in shown], loc="outside right upper")

    def _by_snapshot(self, standing: Standing, part: str) -> np.ndarray:
        key, times = self.key, self.dataset.split.test
        reports = (each.metrics[part].get("snapshots", []) for each in standing.succeeded)
        runs = [{row["snapshot"]: row[key] for row in rows} for rows in reports]
        return np.array([[scores.get(time) for time in times] for scores in runs], float).mean(0)

    def training(self, canvas: Figure) -> None:
        rows, columns = math.ceil(len(self.logged) / _PANELS_PER_ROW), min(_PANELS_PER_ROW, len(self.logged))
        canvas.set_figheight(2.1 * rows)
        for index, standing in enumerate(self.logged, start=1):
            axes = canvas.add_subplot(rows, columns, index, title=standing.method)
            loss_axes = axes.twinx()
            loss_axes.grid(visible=False)
            for outcome in standing.succeeded:
                if len(outcome.log) < (best := outcome.metrics["best_epoch"]):  # its log.csv is damaged
                    continue
                epoch, loss, validation = np.array([each[:3] for each in outcome.log]).T
                loss_axes.plot(epoch, loss, color=COLORS[1], linewidth=0.7, alpha=0.6)
                axes.plot(epoch, self.unit * validation, color=COLORS[0], linewidth=0.9)
                axes.plot(best, self.unit * validation[best - 1], "o", color="black", markersize=3)
            axes.tick_params(axis="y", colors=COLORS[0])
            loss_axes.tick_params(axis="y", colors=COLORS[1])
