"""Whether a saved run still works on later data, and if not, what moved."""

from pathlib import Path
from typing import Any

import torch

from dyood.errors import InputError
from dyood.report.evaluation.results import MODEL, TITLE, Evaluation
from dyood.report.scoreboard import Scoreboard, results_folder
from dyood.training.devices import explained_memory_errors
from dyood.training.later import known_end, opened, split_of, task_on
from dyood.training.run import Run

_EARLIER_PERIODS = 8  # shown at least, from which the usual variation between periods is judged


def evaluate(
    run: Run | str | Path, *, out: str | Path | None = None, device: str | torch.device | None = None, **history: Any
) -> Evaluation:
    """Score a run on the periods after those that it has been scored on, and say whether it has gone stale.

    Without such periods, its test snapshots are judged against its validation. The run is not changed.

    Args:
        out: a folder for metrics.json and report.html.
        history: ``append``, ``edges``, ``nodes`` and ``replace_history``, as in :meth:`Run.with_history`.

    Example:
        >>> from dyood import load_dataset, train
        >>> run = train(load_dataset("demo"), settings={"epochs": 5}, progress=False)
        >>> evaluate(run).metrics["later"]["periods"]
        '9 to 11'
    """
    with results_folder(out, TITLE):
        loaded = opened(run, device).with_history(**history)
        with explained_memory_errors(int(loaded.settings["batch_size"])):
            evaluation = _evaluate(loaded, appended=history.get("append") is not None)
            if out is not None:
                evaluation.write(Path(out))
    return evaluation


def _evaluate(run: Run, appended: bool) -> Evaluation:
    split, end = split_of(run), known_end(run)
    task = task_on(run, split)
    if task.problem.classes != run.problem.classes:
        raise InputError("this history's training snapshots have other classes than the run learnt; train afresh")
    later = range(split.test.stop, end)
    if not (later and task.can_score(task.part(task.graph, later))):
        later = range(0) if appended else range(split.test.start, min(split.test.stop, end))
    if not (later and task.can_score(task.part(task.graph, later))):
        unfinished = f"{run.unfinished} is plainly unfinished, and " if run.unfinished and task.lag else ""
        raise InputError(
            f"nothing after {task.dataset.snapshot_names[split.test.stop - 1]} can be scored: {unfinished}{task.needs}"
            ". Give later periods with --append" + ", and their labels with --nodes" * task.reads_labels
        )
    first = max(task.lag, min(split.validation.start, later.start - _EARLIER_PERIODS))
    board = Scoreboard(run, task, range(first, later.stop))
    board.logits[MODEL] = board.scored(run.model, run.problem)
    return Evaluation(run, board, split, later)
