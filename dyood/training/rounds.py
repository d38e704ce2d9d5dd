"""How an update trains: two rounds, on the whole history or on what came after a turn.

The first round holds the latest snapshots out, which gives an honest score. The second trains through them. Older
snapshots usually help, but after a turn they teach what no longer holds. So where the old weights' score has clearly
fallen, the snapshots since then are also tried alone, and kept if that is clearly better.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from dyood.data.dataset import Split
from dyood.errors import InputError
from dyood.methods.settings import Setting
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.model.scorer import score
from dyood.tasks.intervals import Estimate, as_record, clearly_better, estimates, gain
from dyood.tasks.task import Task
from dyood.training.devices import explained_memory_errors, seeded
from dyood.training.later import dataset_of, split_of, task_on
from dyood.training.listeners import Callback
from dyood.training.pipeline import about_training
from dyood.training.run import Run
from dyood.training.trainer import Trainer, resolve

_FEWEST_HELD_OUT = 500  # samples
_FEWEST_AFTER_A_TURN = 32  # epochs: what held before has to be unlearnt
_PATIENCE_SHARE, _RATE_SHARE = 0.25, 0.5  # weights that start near their best need less waiting, and smaller steps


def has_news(run: Run, end: int) -> bool:
    """Whether anything before ``end`` can be learnt from that the weights have not seen."""
    split = split_of(run)
    return end > split.train.stop and _can_score(task_on(run, split), range(split.train.stop, end))


def train_on(run: Run, end: int, changes: Mapping[str, Setting], listeners: Sequence[Callback] = ()) -> Run:
    """The run after an update on the snapshots before ``end``, with some ``changes`` to its schedule."""
    split = split_of(run)
    task = task_on(run, split)
    held_out = _held_out(task, split, end)
    rounds, (cut, end) = _Rounds(run, changes, listeners), (held_out.start, held_out.stop)
    with explained_memory_errors(int(run.settings["batch_size"])):
        turn, start = _turn(run, task, range(split.validation.stop, end)), min(split.train.start, cut - 1)
        first = rounds.fitted(range(start, cut), held_out, run.model, run.problem)
        if turn is not None and turn < cut:
            first = rounds.better(first, range(turn, cut), held_out, run.model, run.problem)
        start, origin = first.task.dataset.split.train.start, (first.model, first.task.problem)
        news = range(max(start + 1, min(split.train.stop, cut)), end)
        second = rounds.fitted(range(start, end), news, *origin, after=first)
        if turn is not None and turn >= cut:
            second = rounds.better(second, range(turn, end), range(turn, end), *origin, after=first)
        part = task.part(task.graph, held_out)
        before = task.main_score(part, score(run.model, part.samples, first.schedule.batch_size))
        validation = {**as_record(type(task), _score(first, held_out)), "before": before}
    log = [*first.log, *(epoch._replace(epoch=len(first.log) + epoch.epoch) for epoch in second.log)]
    metrics = about_training(second)
    metrics["epochs"] = len(log)
    metrics["validation"] = validation | {"periods": task.dataset.name_of(held_out)}
    metrics["split"]["validation"] = [cut, end]
    metrics["best_epoch"] = len(first.log) + second.best_epoch if second.best_epoch else first.best_epoch
    metrics["afresh"] = not _fits(run, run.model, run.problem, second.task.problem)
    learnt: dict[str, Any] = {"model": second.model.eval(), "objective_state": second.best_objective}
    return replace(run, problem=second.task.problem, metrics=metrics, log=log, **learnt)


@dataclass(frozen=True)
class _Rounds:
    run: Run
    changes: Mapping[str, Setting]
    listeners: Sequence[Callback]

    def fitted(
        self,
        train: range,
        validation: range,
        model: Model,
        problem: Problem,
        after: Trainer | None = None,
        turned: bool = False,
    ) -> Trainer:
        """From the model's weights, if they fit. A second round comes ``after`` a first."""
        run, split = self.run, Split(train, validation, validation[len(validation) :])
        fits = _fits(run, model, problem, task_on(run, split).problem)
        usual = run.settings["patience"]
        settings: dict[str, Any] = {**run.settings, "patience": math.ceil(_PATIENCE_SHARE * usual) if fits else usual}
        settings["lr"] *= _RATE_SHARE if fits and not turned else 1
        settings |= self.changes
        if after is not None:  # it validates on what it learns from, which never says stop
            length = max(usual, _FEWEST_AFTER_A_TURN) if turned else after.schedule.patience
            length = length if fits else max(usual, run.metrics["best_epoch"], after.best_epoch)
            settings |= {"epochs": min(length, after.schedule.epochs), "patience": length}
        seed, start = run.metrics["seed"], model if fits else None
        trainer = Trainer(dataset_of(run, split), run.method, settings, seed, model.device, False, start_from=start)
        trainer.fit(*self.listeners)
        return trainer

    def better(
        self, whole: Trainer, train: range, judged: range, model: Model, problem: Problem, after: Trainer | None = None
    ) -> Trainer:
        """A round on these snapshots alone, if it clearly beats the one on the whole history, and else that one."""
        try:
            classes = task_on(self.run, Split(train, judged, judged[len(judged) :])).problem.classes
        except ValueError:  # the task finds them too few to train on
            return whole
        if classes != whole.task.problem.classes:
            return whole
        recent = self.fitted(train, judged, model, problem, after, turned=True)
        task, scores = type(whole.task), (_score(recent, judged), _score(whole, judged))
        if after is not None:  # judged on what it has learnt from, which flatters it
            return recent if clearly_better(task, *scores) else whole
        return recent if (lead := gain(task, *scores)).value > lead.margin else whole


def _fits(run: Run, model: Model, old: Problem, new: Problem) -> bool:
    """Whether a model's weights can go on in another problem, which may have other classes or inputs."""
    if old == new or old.classes != new.classes:
        return old == new
    try:
        with seeded(torch.device("cpu"), 0):
            resolve(run.method, new.task, run.settings).build_model(new).load_state_dict(model.state_dict())
    except RuntimeError:
        return False
    return True


def _held_out(task: Task, split: Split, end: int) -> range:
    """The latest snapshots that have enough samples, among the last eighth and those that are new to the weights."""
    least = 1 + task.lag
    while end > least and not _can_score(task, range(end - 1, end)):
        end -= 1
    if end <= least:
        raise InputError(f"the history is too short for an update: it needs {least + 1} snapshots, and {task.needs}")
    earliest, count = max(least, end - 1 - end // 8, min(split.train.stop, end - 1)), 0
    for start in reversed(range(earliest, end)):
        if (count := count + len(task.part(task.graph, range(start, start + 1)).samples)) >= _FEWEST_HELD_OUT:
            break
    return range(start, end)


def _turn(run: Run, task: Task, new: range) -> int | None:
    """The snapshot from which the run's score has clearly fallen below its validation's, if there is one."""
    usual = run.metrics["validation"][task.main_metric()]
    if not new or usual is None or not len((part := task.part(task.graph, new)).samples):
        return None
    logits, counts = score(run.model, part.samples, int(run.settings["batch_size"])), np.diff(part.ptr)
    each = (part.during(range(time, time + 1)) for time in new)
    scores = np.array([task.main_score(one, logits[span]) if len(one.samples) else None for one, span in each], float)
    falls = np.nan_to_num(scores - usual) * counts * (1 if task.lower_is_better else -1)
    # The likeliest change point: where the mean fall from there on is the most standard errors.
    turn = new[::-1][int((falls[::-1].cumsum() / np.sqrt(counts[::-1].cumsum().clip(1))).argmax())]
    since, span = part.during(range(turn, new.stop))
    now = estimates(task, since, {"": logits[span]}).get("")
    return turn if now and clearly_better(type(task), Estimate(usual), now) else None


def _can_score(task: Task, snapshots: range) -> bool:
    return task.can_score(task.part(task.graph, snapshots))


def _score(trainer: Trainer, snapshots: range) -> Estimate:
    part = trainer.task.part(trainer.task.graph, snapshots)
    return estimates(trainer.task, part, {"": score(trainer.model, part.samples, trainer.schedule.batch_size)})[""]
