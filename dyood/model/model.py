"""Feature scaling, an encoder and a head: all that prediction needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dyood.data.graph import DynamicGraph
from dyood.model.memory import allowance, fitting_batch_size
from dyood.model.protocols import Batch, Encoder, Encoding, Plan, Samples, Task
from dyood.model.scaling import FeatureScaler
from dyood.model.swap import FeatureSwap
from dyood.nn import ranks
from dyood.ops.indexing import gather_rows
from dyood.ops.resident import resident
from dyood.ops.states import States

_MOST_FITTED_STATES = 200_000
_CPU = torch.device("cpu")


class Prediction(NamedTuple):
    """A batch's embeddings and logits, each sample's task loss, and the mean of the encoder's own penalty."""

    encoding: Encoding
    logits: Tensor
    losses: Tensor
    regulariser: Tensor | float

    @property
    def risk(self) -> Tensor:
        """The mean task loss plus the encoder's penalty."""
        mean = ranks.batch_mean(self.losses)
        return mean if self.encoding.penalty is None else mean + self.regulariser


class Head(nn.Module):
    """Scores samples from their embeddings. Subclasses take ``(problem, width, *, settings...)``."""

    facts_on_device = False  # True if ``features`` takes its samples on the model's device, and not on the CPU

    def prepare(self, model: Model, task: Task) -> None:
        """Fit any statistics of the training data into buffers, before training."""

    @property
    def reads_facts(self) -> bool:
        return type(self).features is not Head.features

    def features(self, samples: Samples) -> Tensor | None:
        """``[n, ...]`` inputs other than embeddings, from the graph up to each sample's time."""
        return None

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        """``[n]`` logits of links, or ``[n, C]`` of classes."""
        raise NotImplementedError


class Model(nn.Module):
    """``loss`` is the task's, and gives each sample's from the logits and targets."""

    def __init__(
        self, scaler: FeatureScaler, encoder: Encoder, head: Head, loss: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.scaler, self.encoder, self.head = scaler, encoder, head
        self.loss = loss
        self.swap: FeatureSwap | None = None

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    def fit_inputs(self, graph: DynamicGraph, states: States) -> None:
        """Fit the scaling on some training states."""
        stride = 1 + len(states.node) // _MOST_FITTED_STATES
        self.scaler.fit(graph.inputs(States(*(column[::stride].contiguous() for column in states))))

    def swap_features(self, task: Task) -> None:
        """In training, read each node's features from its other training snapshots.

        Each feature is also scaled by how well it survives that, or validation would pick an epoch that still leans on
        short-lived ones. It changes nothing where features are constant or absent.
        """
        if task.graph.features is not None:
            self.swap = FeatureSwap(task.graph.features, task.graph.num_nodes, task.steps.stop)
            self.scaler.scale.mul_(self.swap.persistence(task.draw(np.random.default_rng(0)).states).to(self.device))

    def inputs(self, graph: DynamicGraph, states: States) -> Tensor:
        """Scaled features of some states. A GPU keeps the graph's, or if they are too large, gets only these rows."""
        fits = (
            self.device.type == "cpu"
            or graph.features is None
            or graph.features.values.nbytes <= allowance(self.device)
        )
        states = states.to(self.device if fits else _CPU)
        x = graph.inputs(self.swap(states) if self.swap and self.training else states)
        return self.scaler(x if fits else x.pin_memory().to(self.device, non_blocking=True), overwrite=True)

    def fitting_batch_size(self, graph: DynamicGraph, states: States, samples: int = 0) -> int:
        """How many of some samples, or of the states themselves, to take at once; 0 for all."""
        return fitting_batch_size(len(self.scaler.mean), self.encoder.width, self.device, graph, states, samples)

    def plan(self, graph: DynamicGraph, states: States, view: DynamicGraph | None = None) -> tuple[Tensor, Plan]:
        """The encoder's two arguments. With a ``view``, it follows that graph's links and keeps this one's features."""
        plan = self.encoder.plan(graph if view is None else view, states, self.device)
        return self.inputs(graph, plan.inputs), plan

    def head_features(self, samples: Samples) -> Tensor | None:
        features = samples.facts
        if features is None and self.head.reads_facts:
            features = self.head.features(samples.to(self.device if self.head.facts_on_device else _CPU))
        return None if features is None else resident(features, self.device)

    def batch(self, samples: Samples) -> Batch:
        """Plan samples, and move them to the device."""
        x, plan = self.plan(samples.graph, samples.states)
        rows, target = resident(samples.rows, self.device), resident(samples.target, self.device)
        return Batch(samples, plan, x, rows, target, self.head_features(samples))

    def on_view(self, batch: Batch, view: DynamicGraph) -> Batch:
        """The same samples, with the encoder following the links of another graph on the same nodes."""
        x, plan = self.plan(batch.samples.graph, batch.samples.states, view)
        return replace(batch, x=x, plan=plan)

    def forward(self, batch: Batch) -> Prediction:
        encoding = self.encoder(batch.x, batch.plan)
        logits = self.head(encoding.z, batch.rows, batch.features)
        penalty = encoding.penalty
        regulariser = 0.0 if penalty is None else ranks.batch_mean(gather_rows(penalty, batch.rows.flatten()))
        return Prediction(encoding, logits, self.loss(logits, batch.target), regulariser)
