"""The one training loop."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from dyood.checks import check_count
from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.methods.registry import DEFAULT_METHOD, Recipe, choose_method, method_parts
from dyood.methods.settings import Parts, Setting
from dyood.model.model import Model
from dyood.model.objective import Objective, as_terms
from dyood.model.protocols import Batch
from dyood.model.scorer import Scorer
from dyood.nn import ranks
from dyood.tasks.task import Task
from dyood.training.devices import choose_device, seeded, world
from dyood.training.optimiser import Adam, running_average
from dyood.training.replay import ReplayedStep


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings that every method has. A ``batch_size`` of 0 means all samples at once."""

    epochs: int = 1000
    patience: int = 50
    lr: float = 0.01
    weight_decay: float = 5e-7
    batch_size: int = 0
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

    With ``start_from``, training goes on from that model's weights and scaling. They count as epoch 0, and are kept if no
    epoch validates better.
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
        check_count(1, epochs=schedule.epochs, patience=schedule.patience)
        self.method, self.seed, self.device = method, seed, choose_device(device)
        self.rank, self.world_size = world() if shared else (0, 1)
        self.task: Task = recipe.build("task", dataset)
        self._validation = self.task.validation_part()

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
        fixed_shapes = not schedule.batch_size and self.world_size == 1
        capturable = self.model.encoder.capturable and self.objective.capturable
        replays = self.device.type == "cuda" and schedule.cuda_graph and fixed_shapes and capturable
        self._step: Callable[[Batch], Tensor] = ReplayedStep(self.step, self.device) if replays else self.step

        self.trained = [weight for weight in self.learners.parameters() if weight.requires_grad]
        for weight in self.trained:
            weight.grad = torch.zeros_like(weight)
        lr = torch.tensor(schedule.lr, device=self.device) if replays else schedule.lr  # a replay reads it anew
        self.optimiser = Adam(
            [{"params": self.trained}], lr, weight_decay=schedule.weight_decay, fused=True, capturable=replays
        )
        # Mini-batches leave the last weights noisy, and that noise would choose the epoch.
        stepwise = schedule.batch_size and schedule.batch_size < len(self.task.draw(np.random.default_rng(0)))
        self._average = running_average(self.model) if stepwise and self.trained else None
        validated = self.model if self._average is None else cast(Model, self._average.module)
        self._scorer = Scorer(validated, self.task.graph, self._validation.samples.states, schedule.batch_size)

        self.log: list[Epoch] = []
        self.best_epoch, self._best_weights = 0, self._weights()
        self._batch: Batch | None = None
        self._terms: list[str] = []
        self._first_score = None if start_from is None else self._validate()

    @property
    def last_epoch(self) -> int:
        """Where training stops unless an epoch does better on validation first."""
        return min(self.schedule.epochs if self.trained else 1, self.best_epoch + self.schedule.patience)

    def fit(self, *listeners: Callable[[Trainer], None]) -> None:
        """Train to the end, calling the listeners after each epoch, and restore the best epoch's weights."""
        while len(self.log) < self.last_epoch:
            self.run_epoch()
            for listener in listeners:
                listener(self)
        self.model.load_state_dict(self._best_weights)

    def run_epoch(self) -> Epoch:
        """One pass over the training samples, then validation."""
        start, number, terms = time.perf_counter(), len(self.log) + 1, {}
        with ranks.shared_batch(self.world_size > 1):
            if self.trained:
                self.learners.train()
                with seeded(self.device, self.seed, number) as rng:
                    self.objective.start_epoch(number)
                    means = torch.stack([self._step(batch) for batch in self.batches(rng)]).mean(0)
                    self.objective.end_epoch()
                terms = dict(zip(self._terms, means.tolist(), strict=True))
            if not math.isfinite(loss := sum(terms.values(), 0.0)):
                raise InputError(f"the loss became {loss} in epoch {number}; try a lower rate with --set lr=...")
            score, sign = self._validate(), -1 if self.task.lower_is_better else 1
        best = self.log[self.best_epoch - 1].validation if self.best_epoch else self._first_score
        if best is None or sign * score > sign * best:
            self.best_epoch, self._best_weights = number, self._weights()
        self.log.append(Epoch(number, loss, score, time.perf_counter() - start, terms if len(terms) > 1 else {}))
        return self.log[-1]

    def _validate(self) -> float:
        score = self.task.mean_score(self._validation, self._scorer.logits(self._validation.samples))
        assert score is not None  # validation_part has checked it
        # Ranks on different hardware may round differently, but must stop together.
        return float(ranks.agreed(torch.tensor(score, dtype=torch.float64, device=self.device)))

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        """This rank's part of each batch of one epoch."""
        samples, size = self.task.draw(rng), self.schedule.batch_size
        count = math.ceil(len(samples) / size) if size else 1
        if count == 1 and self.world_size == 1:
            self._batch = self.model.batch(samples, self._batch)
            yield self._batch
            return
        order = torch.from_numpy(rng.permutation(len(samples)) if count > 1 else np.arange(len(samples)))
        for index in order.tensor_split(count):
            yield self.model.batch(samples.take(index.tensor_split(self.world_size)[self.rank]))

    def step(self, batch: Batch) -> Tensor:
        """One update. Returns the terms of the loss."""
        terms = as_terms(self.objective(self.model, batch))
        self._terms, values = list(terms), torch.stack([term.reshape(()) for term in terms.values()])
        self.optimiser.zero_grad(set_to_none=False)
        values.sum().backward()
        ranks.sum_gradients(self.trained)
        self.optimiser.step()
        if self._average is not None:
            self._average.update_parameters(self.model)
        return values.detach()

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self._scorer.model.state_dict().items()}

    def _resumable(self) -> nn.Module:
        return nn.ModuleDict({"learners": self.learners, "averaged": self._average or nn.Identity()})

    def state(self) -> dict[str, Tensor]:
        """All that is needed to go on from this epoch."""
        state = self._resumable().state_dict() | {f"best.{name}": each for name, each in self._best_weights.items()}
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
        self._best_weights, self.best_epoch, self.log = under("best."), int(state["best_epoch"]), []
        for row, (number, loss, score, seconds) in enumerate(state["log"].tolist()):
            terms = {name: float(column[row]) for name, column in under("terms.").items() if not column[row].isnan()}
            self.log.append(Epoch(int(number), loss, score, seconds, terms))
