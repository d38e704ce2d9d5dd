"""Several models on the same samples, period by period: what an evaluation and a backtest share."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from dyood.atomic import check_replaceable, write_atomically
from dyood.errors import InputError
from dyood.methods.registry import rules_for
from dyood.methods.settings import declared
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.model.scorer import score
from dyood.report.page import COLORS, page_pattern
from dyood.tasks.intervals import Estimate, as_record, as_text, bounds, estimates, gain, with_margin
from dyood.tasks.task import Task
from dyood.training.folder import RunFolder, reserved
from dyood.training.later import dataset_of
from dyood.training.run import Run
from dyood.training.trainer import Trainer, resolve

METRICS, REPORT = "metrics.json", "report.html"
_MARKERS = "s^xDv+*"


class Scoreboard:
    """The logits of a run's baselines on some snapshots, and of the models that are added."""

    def __init__(self, run: Run, task: Task, snapshots: range) -> None:
        self.task, self.kind, self.batch_size = task, type(task), int(run.settings["batch_size"])
        self.part, self.names = task.part(task.graph, snapshots), task.dataset.snapshot_names
        self.baselines = rules_for(run.problem.task)
        self.logits: dict[str, Tensor] = {}
        for name in self.baselines:
            trainer = _baseline(run, task, name)
            self.logits[name] = self.scored(trainer.model, trainer.task.problem)

    def scored(self, model: Model, problem: Problem, snapshots: range | None = None) -> Tensor:
        """A model's logits, in the units of these targets: its own training may have standardised them otherwise."""
        part = self.part if snapshots is None else self.part.during(snapshots)[0]
        logits = score(model, part.samples, self.batch_size)
        own, wanted = (each.standard or (0, 1) for each in (problem, self.task.problem))
        return logits if own == wanted else (logits * own[1] + (own[0] - wanted[0])) / wanted[1]

    def during(self, snapshots: range) -> dict[str, Estimate]:
        part, span = self.part.during(snapshots)
        return estimates(self.task, part, {name: logits[span] for name, logits in self.logits.items()})

    @cached_property
    def periods(self) -> dict[int, dict[str, Estimate]]:
        """The scores of each snapshot that has any."""
        return {time: scores for time in self.part.snapshots if (scores := self.during(range(time, time + 1)))}

    @property
    def models(self) -> list[str]:
        return [name for name in self.logits if name not in self.baselines]

    @property
    def metric(self) -> str:
        return self.kind.titles[self.kind.main_metric()]

    def best_baseline(self, scores: Mapping[str, Estimate]) -> str | None:
        best = min if self.kind.lower_is_better else max
        return best((name for name in self.baselines if name in scores), key=lambda n: scores[n].value, default=None)

    def contrast(self, scores: Mapping[str, Estimate], first: str, second: str) -> str:
        """Words on how the first does against the second, on the same samples."""
        lead = gain(self.kind, scores[first], scores[second])
        size = with_margin(self.kind, Estimate(abs(lead.value), lead.error**2))
        doubt = ", which may be chance" * (abs(lead.value) <= lead.margin)
        return f"{'ahead' if lead.value >= 0 else 'behind'} by {size}{doubt}"

    def samples(self, time: int) -> int:
        return int(np.diff(self.part.ptr)[time - self.part.snapshots.start])

    def records(self) -> list[dict[str, Any]]:
        return [
            {"snapshot": time, "name": self.names[time], "samples": self.samples(time)} | self.record(scores)
            for time, scores in self.periods.items()
        ]

    def record(self, scores: Mapping[str, Estimate]) -> dict[str, Any]:
        return {"scores": {name: as_record(self.kind, each) for name, each in scores.items()}}

    def table(self, baselines: Sequence[str]) -> list[list[str]]:
        """A header, then a row per period."""
        rows = [["period", "samples", *self.models, *baselines]]
        for time, scores in self.periods.items():
            cells = [with_margin(self.kind, scores[name]) for name in self.models]
            cells += [as_text(self.kind, scores[name].value) for name in baselines]
            rows.append([self.names[time], f"{self.samples(time):,}", *cells])
        return rows

    def draw(self, canvas: Figure, *shaded: range) -> None:
        axes, times, unit = canvas.subplots(), list(self.periods), 100 if self.kind.in_percent else 1
        for name, color in zip(self.models, COLORS, strict=False):
            scores = [each[name] for each in self.periods.values()]
            axes.plot(times, [unit * each.value for each in scores], "o-", color=color, markersize=3)
            low, high = unit * np.array([bounds(self.kind, each) for each in scores]).T
            axes.fill_between(times, low, high, color=color, alpha=0.15, linewidth=0)
        for index, name in enumerate(self.baselines):
            values = [unit * each[name].value for each in self.periods.values()]
            axes.plot(times, values, color="#777777", linewidth=0.7, marker=_MARKERS[index % len(_MARKERS)], ms=4)
        for depth, snapshots in enumerate(shaded, start=1):
            axes.axvspan(snapshots.start - 0.5, snapshots.stop - 0.5, color="black", alpha=0.05 * depth, linewidth=0)
        ticks = times[:: math.ceil(len(times) / 6)]
        axes.set_xticks(ticks, [self.names[time] for time in ticks])
        axes.set(ylabel=self.metric)
        canvas.legend(list(axes.lines), [*self.models[: len(COLORS)], *self.baselines], loc="outside right upper")


def _baseline(run: Run, task: Task, name: str) -> Trainer:
    """Fitted, if it is of that kind, on the task's training snapshots."""
    known = declared(resolve(run.method, run.problem.task, run.settings).parts)
    settings = {f"task.{each.name}": run.settings[key] for key, each in known.items() if each.role == "task"}
    return Trainer(dataset_of(run, task.dataset.split), name, settings, device=run.model.device, shared=False)


@contextmanager
def results_folder(out: str | Path | None, title: str) -> Iterator[None]:
    """Lock ``out`` for a block, unless its metrics.json or report.html is anything but an earlier one of this title."""
    if out is None:
        yield
        return
    with reserved(Path(out), shared=False):
        if RunFolder(out).is_run():  # a metrics.json would make an unfinished one look finished
            raise InputError(f"{out} holds a run; give --out another folder")
        _check_results(Path(out), title)
        yield


def write_metrics(out: Path, title: str, metrics: dict[str, Any]) -> None:
    _check_results(out, title)
    write_atomically(out / METRICS, f"{_as_json(title, metrics)}\n".encode())


def _check_results(out: Path, title: str) -> None:
    what = f"part of a dyood {title.split()[0].lower()}"
    check_replaceable(out / METRICS, re.escape(_as_json(title, {}).removesuffix("\n}")), what)
    check_replaceable(out / REPORT, page_pattern(title), what)


def _as_json(title: str, metrics: dict[str, Any]) -> str:
    return json.dumps({"dyood": title} | metrics, indent=2, allow_nan=False)
