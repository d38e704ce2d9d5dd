"""The one training loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dyood.checks import check_count
from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.methods.method import Method, Setting, Settings, construct, declared_settings
from dyood.methods.protocols import Batch
from dyood.methods.registry import DEFAULT_METHOD, choose_method
from dyood.nn import ranks
from dyood.training.adam import FlatAdam
from dyood.training.devices import choose_device, seeded, world
from dyood.training.link_task import LinkTask
from dyood.training.node_task import NodeTask
from dyood.training.replay import ReplayedStep
from dyood.training.scorer import Scorer
from dyood.training.task import SnapshotTask


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings that every method has. A ``batch_size`` of 0 means all samples at once."""

    epochs: int = 1000
    patience: int = 50
    lr: float = 0.01
    weight_decay: float = 5e-7
    batch_size: int = 0
    negatives: str = "active"
    balance: bool = True
    cuda_graph: bool = True


TASKS: dict[str, type[SnapshotTask]] = {"link": LinkTask, "node": NodeTask}


class Epoch(NamedTuple):
    epoch: int
    loss: float
    validation: float
    seconds: float


def resolve(method: str, task: str, settings: Mapping[str, Setting] | None) -> tuple[Method, Settings]:
    """A method by name, with every setting filled in and checked."""
    return choose_method(method, task, settings or {}, declared_settings(Schedule))


class Trainer:
    """Trains a method on a data set, stops early on validation, and restores the best epoch.

    The seed fixes everything. Each epoch's draws depend only on the seed and the epoch's number, so a run that resumes
    from :meth:`state` ends as an unbroken one does. If torch.distributed is initialised, the ranks share each batch
    unless ``shared`` is False.
    """

    def __init__(
        self,
        dataset: Dataset,
        method: str = DEFAULT_METHOD,
        settings: Mapping[str, Setting] | None = None,
        seed: int = 0,
        device: str | torch.device | None = None,
        shared: bool = True,
    ) -> None:
        parts, self.settings = resolve(method, dataset.task, settings)
        self.schedule = schedule = construct(Schedule, self.settings)
        check_count(0, seed=seed)
        check_count(1, epochs=schedule.epochs, patience=schedule.patience)
        self.method, self.seed, self.device = method, seed, choose_device(device)
        self.rank, self.world_size = world() if shared else (0, 1)
        self.task = construct(TASKS[dataset.task], self.settings, dataset)
        self._validation = self.task.validation_part()

        with seeded(self.device, seed, 0):
            self.model = parts.build_model(self.task.problem, self.settings)
            self.objective = construct(parts.objective, self.settings, self.task.problem, self.model.encoder.width)
            self.task.fit_scaler(self.model)
            self._learners = nn.ModuleDict({"model": self.model, "objective": self.objective}).to(self.device)
            self.model.head.prepare(self.model, self.task)
            self.objective.prepare(self.model, self.task)
        self.optimiser = FlatAdam(self._learners.parameters(), schedule.lr, schedule.weight_decay, self.device)
        self._scorer = Scorer(self.model, dataset.graph, self._validation.samples.states, schedule.batch_size)

        self.log: list[Epoch] = []
        self.best_epoch, self._best_weights = 0, self._weights()
        self._batch: Batch | None = None
        self._step: Callable[[Batch], Tensor] = self.step
        fixed_shapes = not schedule.batch_size and self.world_size == 1
        capturable = self.model.encoder.capturable and self.objective.capturable
        if self.device.type == "cuda" and schedule.cuda_graph and fixed_shapes and capturable:
            self._step = ReplayedStep(self.step, self.device)

    @property
    def last_epoch(self) -> int:
        """Where training stops unless an epoch does better on validation first."""
        return min(self.schedule.epochs if self.optimiser.trained else 1, self.best_epoch + self.schedule.patience)

    def fit(self, *listeners: Callable[[Trainer], None]) -> None:
        """Train to the end, calling the listeners after each epoch, and restore the best epoch's weights."""
        while len(self.log) < self.last_epoch:
            self.run_epoch()
            for listener in listeners:
                listener(self)
        self.model.load_state_dict(self._best_weights)

    def run_epoch(self) -> Epoch:
        """One pass over the training samples, then validation."""
        start, number, losses = time.perf_counter(), len(self.log) + 1, []
        with ranks.shared_batch(self.world_size > 1):
            if self.optimiser.trained:
                self._learners.train()
                with seeded(self.device, self.seed, number) as rng:
                    losses = [self._step(batch) for batch in self.batches(rng)]
            loss = float(torch.stack(losses).mean()) if losses else 0.0
            if not math.isfinite(loss):
                raise InputError(f"the loss became {loss} in epoch {number}; try a lower rate with --set lr=...")
            # Mini-batches leave the last weights noisy, and that noise would choose the epoch.
            with self.optimiser.averaged() if len(losses) > 1 else nullcontext():
                score = self._validate()
                if not self.log or score > self.log[self.best_epoch - 1].validation:
                    self.best_epoch, self._best_weights = number, self._weights()
        self.log.append(Epoch(number, loss, score, time.perf_counter() - start))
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
        loss = self.objective(self.model, batch)
        self.optimiser.step(self.optimiser.gradient(loss))
        return loss.detach()

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def _resumable(self) -> nn.Module:
        return nn.ModuleDict({"learners": self._learners, "optimiser": self.optimiser})

    def state(self) -> dict[str, Tensor]:
        """All that is needed to go on from this epoch."""
        best = {f"best.{name}": tensor for name, tensor in self._best_weights.items()}
        log = torch.tensor(self.log, dtype=torch.float64)
        return self._resumable().state_dict() | best | {"log": log, "best_epoch": torch.tensor(self.best_epoch)}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        resumable = self._resumable()
        resumable.load_state_dict({name: state[name] for name in resumable.state_dict()})
        self._best_weights = {name: state[f"best.{name}"] for name in self._best_weights}
        self.log = [Epoch(int(number), *rest) for number, *rest in state["log"].tolist()]
        self.best_epoch = int(state["best_epoch"])
