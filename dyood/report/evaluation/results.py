"""An evaluation's findings: for a terminal, and as metrics.json and report.html."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from tabulate import tabulate

from dyood.data.dataset import Split
from dyood.errors import InputError
from dyood.report.evaluation.moves import Move, find_moves
from dyood.report.evaluation.verdict import Fall, fall, period_variance
from dyood.report.page import write_page
from dyood.report.scoreboard import REPORT, Scoreboard, write_metrics
from dyood.tasks.intervals import Estimate, as_record, as_text, with_margin
from dyood.training.run import Run

TITLE, MODEL = "Evaluation on later data", "model"
_MOST_MOVES_TOLD = 3


class Evaluation:
    """``stale`` is the verdict, :meth:`text` its reasons, and ``metrics`` what metrics.json holds."""

    def __init__(self, run: Run, board: Scoreboard, split: Split, later: range) -> None:
        self.run, self.board, self.split, self.later, self.kind = run, board, split, later, board.kind
        self.earlier, self.name_of = range(split.validation.start, later.start), board.task.dataset.name_of
        self.before, self.after = board.during(self.earlier), board.during(later)
        if split.train.stop > split.validation.start:  # an update, which scored these before it learnt from them
            stored = run.metrics["validation"]
            error = math.inf if stored["standard_error"] is None else stored["standard_error"]
            self.before[MODEL] = Estimate(stored[self.kind.main_metric()], error**2)
        if MODEL not in self.before:
            raise InputError(f"this history has nothing to score in {self.name_of(self.earlier)}, to compare with")
        # A long stretch would hide a fall in its last period, and a test that had already fallen would hide any.
        latest = range(last := max(board.periods, default=later.start), last + 1)
        pairs = dict.fromkeys([(self.earlier, later), (self.earlier, latest), (split.validation, later)])
        falls = [each for pair in pairs if (each := self._fall(*pair))]
        self.fall = next((each for each in falls if each.stale), falls[0])
        self.stale = self.fall.stale

    def _scores(self, snapshots: range) -> list[Estimate]:
        return [scores[MODEL] for time, scores in self.board.periods.items() if time in snapshots]

    def _fall(self, reference: range, snapshots: range) -> Fall | None:
        earlier = (self.before if reference == self.earlier else self.board.during(reference)).get(MODEL)
        later = (self.after if snapshots == self.later else self.board.during(snapshots)).get(MODEL)
        if earlier is None or later is None or snapshots.start < self.later.start:
            return None
        stretches = range(self.split.train.stop), range(self.split.train.stop, self.later.start)
        shares = sum(1 / max(1, len(self._scores(each))) for each in (reference, snapshots))
        wobble = shares * period_variance(map(self._scores, stretches))
        return fall(self.kind, (reference, snapshots), earlier, later, wobble)

    @cached_property
    def moves(self) -> list[Move]:
        board = self.board
        earlier = board.part.during(self.fall.reference)[1]
        if earlier.start == earlier.stop:
            return []
        return find_moves(board.task, board.part, board.logits[MODEL], earlier, self.fall.snapshots)

    @cached_property
    def report(self) -> dict[str, Any]:
        """All of the task's metrics on the later periods, as training reports them."""
        task = self.board.task
        return task.report(task.part(task.graph, self.later), self.run.model, self.board.batch_size)

    def findings(self) -> Iterator[str]:
        yield self._verdict()
        board, size = self.board, self.fall.size
        if not self.stale and size.value + size.margin > 3 * self.fall.least:
            most = f"up to {as_text(self.kind, size.value + size.margin)}" if math.isfinite(size.margin) else "any size"
            yield f"The samples are too few, or the periods too uneven, to rule out a fall of {most}."
        if best := board.best_baseline(self.after):
            was = f"; it scored {as_text(self.kind, self.before[best].value)} before" if best in self.before else ""
            yield (
                f"The best simple baseline, {best}, scores {as_text(self.kind, self.after[best].value)}{was}. "
                f"The model is {board.contrast(self.after, MODEL, best)}."
            )
        costly = [move for move in self.moves if move.cost and move.cost >= self.fall.least / 2]
        for move in costly[:_MOST_MOVES_TOLD] if self.stale else ():
            change = "" if None in move[2:4] else f", from {move.before:.3g} to {move.after:.3g}"
            yield f"A move in {move.kind} costs about {as_text(self.kind, move.cost or 0)}: {move.what}{change}."
        yield f"The weights have learnt from the snapshots up to {board.names[self.split.train.stop - 1]}."
        if self.run.unfinished and self.kind.lag:
            yield f"{self.run.unfinished} is plainly unfinished, so it is not scored."

    def _verdict(self) -> str:
        reference, snapshots, earlier, later, size, least = self.fall
        scores = (
            f"its {self.board.metric} is {with_margin(self.kind, later)} in {self.name_of(snapshots)}, against "
            f"{with_margin(self.kind, earlier)} in {self.name_of(reference)}"
        )
        if self.stale:
            return f"The model has gone stale: {scores}. That is worse by {with_margin(self.kind, size)}."
        if size.value <= 0:
            return f"The model shows no sign of being stale: {scores}."
        reason = "is too small to matter" if size.value <= least else "may be chance"
        judged = f"The fall, {with_margin(self.kind, size)}, {reason}"
        return f"The model shows no clear sign of being stale: {scores}. {judged}."

    def role(self, time: int) -> str:
        parts = {"later": self.later, "training": range(self.split.train.stop), "validation": self.split.validation}
        return next((name for name, part in parts.items() if time in part), "test")

    def table(self, baselines: list[str]) -> list[list[str]]:
        roles = ["part", *map(self.role, self.board.periods)]
        return [[row[0], role, *row[1:]] for row, role in zip(self.board.table(baselines), roles, strict=True)]

    def move_rows(self) -> Iterator[list[str]]:
        for kind, what, before, after, size, cost in self.moves:
            means = ("" if each is None else f"{each:.3g}" for each in (before, after))
            yield [what, kind, *means, f"{size:.0%}", "" if cost is None else as_text(self.kind, cost)]

    def text(self) -> str:
        best = self.board.best_baseline(self.after)
        table = tabulate(self.table([best] if best else []), tablefmt="plain", disable_numparse=True)
        return "\n".join([table, "", *self.findings()])

    @cached_property
    def metrics(self) -> dict[str, Any]:
        board, size = self.board, as_record(self.kind, self.fall.size)
        return {
            "stale": self.stale,
            "findings": list(self.findings()),
            "metric": self.kind.main_metric(),
            "fall": {
                "periods": self.name_of(self.fall.snapshots),
                "against": self.name_of(self.fall.reference),
                "size": self.fall.size.value,
                "standard_error": size["standard_error"],
            },
            "earlier": {"periods": self.name_of(self.earlier)} | board.record(self.before),
            "later": {"periods": self.name_of(self.later)} | board.record(self.after) | {"report": self.report},
            "snapshots": [record | {"part": self.role(record["snapshot"])} for record in board.records()],
            "moves": [move._asdict() for move in self.moves],
        }

    def write(self, out: Path) -> None:
        metrics = self.metrics
        write_page(out / REPORT, "evaluation.html", TITLE, evaluation=self, board=self.board)
        write_metrics(out, TITLE, metrics)
