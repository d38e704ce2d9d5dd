"""A walk through time that scores each period before learning from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch import Tensor
from torch.nn.functional import pad

from dyood.checks import check_count
from dyood.data.dataset import Dataset, as_dataset
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.methods.registry import DEFAULT_METHOD
from dyood.methods.settings import Setting
from dyood.progress import counting_bar
from dyood.report.page import write_page
from dyood.report.scoreboard import REPORT, Scoreboard, results_folder, write_metrics
from dyood.tasks.intervals import gain, with_margin
from dyood.training.devices import explained_memory_errors
from dyood.training.later import split_of, task_on
from dyood.training.pipeline import train
from dyood.training.rounds import has_news, train_on
from dyood.training.run import Run
from dyood.training.trainer import resolve

TITLE, FROZEN = "Backtest", "frozen"
_NEVER = -1e9  # the logit of a class that a model lacks


def backtest(
    data: Dataset | DynamicGraph,
    method: str = DEFAULT_METHOD,
    *,
    update_every: int | Sequence[int] = (1, 3),
    out: str | Path | None = None,
    settings: Mapping[str, Setting] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> "Backtest":
    """Train once, then walk through the test snapshots with the frozen model, updated ones and the simple baselines.

    Args:
        update_every: the periods between updates, with a model for each number. All are updated before the first.
        out: a folder for metrics.json and report.html.
    """
    dataset = as_dataset(data)
    gaps = list(update_every) if isinstance(update_every, Sequence) else [update_every]
    for gap in gaps or [0]:
        check_count(1, update_every=gap)
    if not dataset.split.test:
        raise InputError("a backtest walks through the test snapshots, but --split gives none")
    with results_folder(out, TITLE):
        split = resolve(method, dataset.task, settings).build("task", dataset).dataset.split
        known = replace(dataset, split=split._replace(test=split.test[:0]))
        run = train(known, method, settings=settings, seed=seed, device=device, progress=progress, shared=False)
        task = task_on(run, split_of(run))
        if not task.can_score(task.part(task.graph, split.test)):
            raise InputError(f"nothing in the test snapshots can be scored: {task.needs}. Change --split or --every.")
        with explained_memory_errors(int(run.settings["batch_size"])):
            board = Scoreboard(run, task, split.test)
            board.logits[FROZEN] = board.scored(run.model, run.problem)
            result = Backtest(dataset, board, _walk(run, board, gaps, progress))
        if out is not None:
            result.write(Path(out))
    return result


def _walk(run: Run, board: Scoreboard, gaps: Sequence[int], progress: bool) -> dict[int, str]:
    """Add the updated models' logits to the board, and return their names."""
    periods = board.part.snapshots
    gaps = sorted({min(gap, len(periods)) for gap in gaps})
    names = {gap: f"updated every {gap}" if gap < len(periods) else "updated once" for gap in gaps}
    with counting_bar("updates", 1 + sum(len(periods[gap::gap]) for gap in gaps), progress) as advance:
        first = train_on(run, periods.start, {})
        advance(1)
        for gap, name in names.items():
            current, logits = first, board.logits[FROZEN].clone()
            for time in periods[::gap]:
                if time > periods.start:
                    current = train_on(current, time, {}) if has_news(current, time) else current
                    advance(1)
                served = range(time, min(time + gap, periods.stop))
                if (span := board.part.during(served)[1]).stop > span.start:
                    logits = _with_span(logits, span, _logits(board, current, served))
            board.logits[name] = logits
    return names


def _logits(board: Scoreboard, run: Run, snapshots: range) -> Tensor:
    """A run's logits, in the columns of the board's targets: an update may have added classes, in another order."""
    logits, known = board.scored(run.model, run.problem, snapshots), board.task.problem.classes
    if run.problem.classes == known:
        return logits
    target = board.part.during(snapshots)[0].samples.target
    own = task_on(run, split_of(run)).part(board.task.graph, snapshots).samples.target
    spare = max(len(known), int(board.part.samples.target.max()) + 1)  # for new classes that no sample here has
    column = torch.tensor([known.index(name) if name in known else spare for name in run.problem.classes])
    column[own[own < len(column)]] = target[own < len(column)]
    return logits.new_full((len(logits), spare + 1), _NEVER).scatter_reduce_(
        1, column.expand_as(logits), logits, "amax"
    )


def _with_span(logits: Tensor, span: slice, new: Tensor) -> Tensor:
    if new.shape[1:] != logits.shape[1:]:
        logits = pad(logits, (0, new.shape[1] - logits.shape[1]), value=_NEVER)
    logits[span] = new
    return logits


class Backtest:
    """:meth:`text` has the findings, and ``metrics`` what metrics.json holds."""

    def __init__(self, dataset: Dataset, board: Scoreboard, updated: dict[int, str]) -> None:
        self.dataset, self.board, self.updated = dataset, board, updated
        self.overall = board.during(board.part.snapshots)

    def findings(self) -> Iterator[str]:
        board, scores = self.board, self.overall
        periods = self.dataset.name_of(board.part.snapshots)
        yield f"In {periods}, the frozen model's {board.metric} is {with_margin(board.kind, scores[FROZEN])}."
        for name in self.updated.values():
            lead = board.contrast(scores, name, FROZEN)
            yield f"The model {name} gets {with_margin(board.kind, scores[name])}: {lead}."
        best = max(board.models, key=lambda name: gain(board.kind, scores[name], scores[FROZEN]).value)
        laziest_first = FROZEN, *reversed(self.updated.values())
        gains = {name: gain(board.kind, scores[best], scores[name]) for name in laziest_first}
        enough = next(name for name, lead in gains.items() if lead.value <= lead.margin)
        if enough == FROZEN:
            yield "Updating makes no clear gain over this span."
        else:
            yield f"Updating helps. The fewest updates that no schedule here clearly beats: {enough}."
        if baseline := board.best_baseline(scores):
            lead = board.contrast(scores, best, baseline)
            yield f"Against the best simple baseline, {baseline}, the best model is {lead}."

    def text(self) -> str:
        best = self.board.best_baseline(self.overall)
        table = tabulate(self.board.table([best] if best else []), tablefmt="plain", disable_numparse=True)
        return "\n".join([table, "", *self.findings()])

    @cached_property
    def metrics(self) -> dict[str, Any]:
        board = self.board
        about = {"findings": list(self.findings()), "metric": board.kind.main_metric()}
        return about | board.record(self.overall) | {"snapshots": board.records()}

    def write(self, out: Path) -> None:
        write_page(out / REPORT, "backtest.html", TITLE, backtest=self, board=self.board)
        write_metrics(out, TITLE, self.metrics)
