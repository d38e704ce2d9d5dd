"""The one training loop."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from dyood.checks import check_count
from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.methods.registry import DEFAULT_METHOD, Recipe, choose_method, method_parts
from dyood.methods.settings import Parts, Setting
from dyood.model.memory import Room
from dyood.model.model import Model
from dyood.model.objective import Objective, as_terms
from dyood.model.protocols import Batch
from dyood.nn import ranks
from dyood.tasks.task import Task
from dyood.training.batches import Batches
from dyood.training.devices import choose_device, seeded, world
from dyood.training.optimiser import Adam, RunningAverage
from dyood.training.replay import Replayed
from dyood.training.validation import Validation

_SMALLEST_STEP = 512  # samples
_SHARE_OF_ERROR = 0.03  # a gain of this much counts, whatever min_gain is


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings that every method has. docs/reference.md describes them."""

    epochs: int = 1000
    patience: int = 50
    min_gain: float = 0.0
    lr: float = 0.01
    weight_decay: float = 5e-7
    batch_size: int = 0
    steps: int = 1
    draws: int = 0
    swap_features: bool = False
    cuda_graph: bool = True


class Epoch(NamedTuple):
    """``terms`` has the parts of the loss, where the objective names several."""

    epoch: int
    loss: float
    validation: float
    seconds: float
    terms: Mapping[str, float] = {}


def resolve(method: str, task: str, settings: Mapping[str, Setting] | None) -> Recipe:
    """A method by name, with every setting filled in and checked."""
    return choose_method(method, task, settings or {}, {"schedule": Schedule})


def parts_of(method: str, task: str, encoder: str) -> Parts:
    return {"schedule": Schedule, **method_parts(method, task, encoder)}


class Trainer:
    """Trains a method on a data set, stops early on validation, and restores the best epoch.

    The seed fixes everything. Each epoch's draws depend only on the seed and the epoch's number, so a run that resumes
    from :meth:`state` ends as an unbroken one does. If torch.distributed is initialised, the ranks share each batch
    unless ``shared`` is False. ``optimiser`` is a ``torch.optim.Adam``, so schedulers and step hooks apply.

    With ``start_from``, training goes on from that model's weights and scaling. They count as epoch 0, and are kept if
    no epoch validates better.
    """

    def __init__(
        self,
        dataset: Dataset,
        method: str = DEFAULT_METHOD,
        settings: Mapping[str, Setting] | None = None,
        seed: int = 0,
        device: str | torch.device | None = None,
        shared: bool = True,
        start_from: Model | None = None,
    ) -> None:
        recipe = resolve(method, dataset.task, settings)
        schedule: Schedule = recipe.build("schedule")
        self.schedule, self.settings = schedule, recipe.settings
        check_count(0, seed=seed)
        check_count(1, epochs=schedule.epochs, patience=schedule.patience, steps=schedule.steps)
        self.method, self.seed, self.device = method, seed, choose_device(device)
        self.rank, self.world_size = world() if shared else (0, 1)
        self.task: Task = recipe.build("task", dataset)
        validation = self.task.validation_part()

        with seeded(self.device, seed, 0):
            self.model = recipe.build_model(self.task.problem)
            self.objective: Objective = recipe.build("objective", self.task.problem, self.model.encoder.width)
            self.model.fit_inputs(self.task.graph, self.task.seen_states())
            self.learners = nn.ModuleDict({"model": self.model, "objective": self.objective}).to(self.device)
            self.model.head.prepare(self.model, self.task)
            if schedule.swap_features:
                self.model.swap_features(self.task)
            self.objective.prepare(self.model, self.task)
        if start_from is not None and any(each.requires_grad for each in self.model.parameters()):
            self.model.load_state_dict(start_from.state_dict())
        else:
            start_from = None  # a rule has just been fitted afresh

        self.trained = [weight for weight in self.learners.parameters() if weight.requires_grad]
        capturable = self.model.encoder.capturable and self.objective.capturable and self.world_size == 1
        replays = self.device.type != "cpu" and schedule.cuda_graph and capturable
        lr = torch.tensor(schedule.lr, device=self.device) if replays else schedule.lr  # a replay reads it anew
        self.optimiser = Adam(
            [{"params": self.trained}], lr, weight_decay=schedule.weight_decay, fused=True, capturable=replays
        )
        count, place = self._count_batches(), (self.rank, self.world_size)
        room = Room(self.device, self.task.graph.num_links)
        if self.trained:
            self._batches = Batches(
                self.task, self.model, self.objective, count, schedule.draws, seed, place, capturable, room
            )
        self._passes = max(1, schedule.steps // count)  # samples too few to cut up are gone over several times
        # Mini-batches leave the last weights noisy, and that noise would choose the epoch.
        self._average = RunningAverage(self.model) if count > 1 else None
        self._validated = self.model if self._average is None else cast(Model, self._average.module)
        checker = Validation(self.task, validation, self._validated, schedule.batch_size, place, room)
        self._replayed: Callable[[Callable[..., Tensor]], Callable[..., Tensor]] = lambda work: work
        if replays:
            self._replayed = partial(Replayed, device=self.device, pool=torch.cuda.graph_pool_handle())
        self._score = self._replayed(checker) if checker.replayable else checker
        self._steps: dict[int | None, Callable[..., Tensor]] = {None: self.step}

        self.log: list[Epoch] = []
        self.best_epoch, self._best_weights = 0, _copied(self._validated)
        self.best_objective = _copied(self.objective)
        self._terms: list[str] = []
        with ranks.shared_batch(self.world_size > 1):
            self._first_score = None if start_from is None else float(ranks.agreed(self._score()))

    def _count_batches(self) -> int:
        """At least ``steps``, and as many as the batch size or else the memory asks for."""
        if not self.trained:
            return 1
        samples = self.task.draw(np.random.default_rng(0))
        size = self.schedule.batch_size or self.model.fitting_batch_size(samples.graph, samples.states, len(samples))
        return max(
            math.ceil(len(samples) / size) if size else 1, min(self.schedule.steps, len(samples) // _SMALLEST_STEP)
        )

    @property
    def last_epoch(self) -> int:
        """Where training stops, unless validation first gains ``min_gain`` over its last such gain."""
        sign = -1 if self.task.lower_is_better else 1
        level, since = -math.inf if self._first_score is None else sign * self._first_score, 0
        for epoch in self.log:
            left = abs(epoch.validation - (not self.task.lower_is_better))  # near a perfect score, small gains matter
            if sign * epoch.validation > level + min(self.schedule.min_gain, left * _SHARE_OF_ERROR):
                level, since = sign * epoch.validation, epoch.epoch
        return min(self.schedule.epochs if self.trained else 1, since + self.schedule.patience)

    def fit(self, *listeners: Callable[[Trainer], None]) -> None:
        """Train to the end, calling the listeners after each epoch, and restore the best epoch's weights."""
        while len(self.log) < self.last_epoch:
            self.run_epoch()
            for listener in listeners:
                listener(self)
        self.model.load_state_dict(self._best_weights)

    def run_epoch(self) -> Epoch:
        """A pass over the training samples, then validation."""
        start, number, means = time.perf_counter(), len(self.log) + 1, []
        with ranks.shared_batch(self.world_size > 1):
            if self.trained:
                self.learners.train()
                with seeded(self.device, self.seed, number) as rng:
                    self.objective.start_epoch(number)
                    passes = range((number - 1) * self._passes + 1, number * self._passes + 1)
                    steps = [self._take_step(*each) for turn in passes for each in self._batches.epoch(turn, rng)]
                    self.objective.end_epoch()
                if self._average is not None:
                    self._average.copy_buffers()
                means = [steps[0] if len(steps) == 1 else torch.stack(steps).mean(0)]
            # Ranks on different hardware may round differently, but must stop together.
            *values, score = torch.cat([*means, ranks.agreed(self._score())[None]]).tolist()
        terms, sign = dict(zip(self._terms, values, strict=True)), -1 if self.task.lower_is_better else 1
        if not math.isfinite((loss := sum(values, 0.0)) + score):
            raise InputError(
                f"the loss became {loss}, and validation {score}, in epoch {number}; try a lower rate with --set lr=..."
            )
        best = self.log[self.best_epoch - 1].validation if self.best_epoch else self._first_score
        # An easy validation part is perfect long before the model has settled, so the later of two equals wins.
        if best is None or sign * score > sign * best or (score == best and self.best_epoch):
            self.best_epoch, self.best_objective = number, _copied(self.objective)
            with torch.no_grad():
                torch._foreach_copy_(
                    list(self._best_weights.values()), list(self._validated.state_dict(keep_vars=True).values())
                )
        self.log.append(Epoch(number, loss, score, time.perf_counter() - start, terms if len(terms) > 1 else {}))
        return self.log[-1]

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        """This rank's part of each batch of the next epoch."""
        self.learners.train()
        return (batch for _, batch in self._batches.epoch(len(self.log) + 1, rng))

    def _take_step(self, block: int | None, batch: Batch) -> Tensor:
        if block not in self._steps:
            self._steps[block] = self._replayed(self.step)
        terms = self._steps[block](batch)
        if self._average is not None:
            self._average.follow_step()
        return terms

    def step(self, batch: Batch) -> Tensor:
        """One update. Returns the terms of the loss."""
        terms = as_terms(self.objective(self.model, batch))
        self._terms, values = list(terms), torch.stack([term.reshape(()) for term in terms.values()])
        for weight in self.trained:
            weight.grad = None
        values.sum().backward()
        for weight in self.trained:
            if weight.grad is None:  # it still decays, and every rank sums the same list
                weight.grad = torch.zeros_like(weight)
        ranks.sum_gradients(self.trained)
        self.optimiser.step()
        return values.detach()

    def _resumable(self) -> nn.Module:
        return nn.ModuleDict({"learners": self.learners, "averaged": self._average or nn.Identity()})

    def state(self) -> dict[str, Tensor]:
        """All that is needed to go on from this epoch."""
        state = self._resumable().state_dict() | {f"best.{name}": each for name, each in self._best_weights.items()}
        state |= {f"best_objective.{name}": each for name, each in self.best_objective.items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            state |= {f"optimiser.{index}.{name}": value for name, value in moments.items()}
        for name in self._terms:
            column = [epoch.terms.get(name, math.nan) for epoch in self.log]
            state[f"terms.{name}"] = torch.tensor(column, dtype=torch.float64)
        log = torch.tensor([epoch[:4] for epoch in self.log], dtype=torch.float64)
        return state | {"log": log, "best_epoch": torch.tensor(self.best_epoch)}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

        resumable, moments = self._resumable(), {i: under(f"optimiser.{i}.") for i in range(len(self.trained))}
        resumable.load_state_dict({name: state[name] for name in resumable.state_dict()})
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": copy.deepcopy(moments)})
        self._best_weights = {name: state[f"best.{name}"].to(self.device, copy=True) for name in self._best_weights}
        self.best_epoch, self.log = int(state["best_epoch"]), []
        self.best_objective = under("best_objective.")
        for row, (number, loss, score, seconds) in enumerate(state["log"].tolist()):
            terms = {name: float(column[row]) for name, column in under("terms.").items() if not column[row].isnan()}
            self.log.append(Epoch(int(number), loss, score, seconds, terms))


def _copied(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
