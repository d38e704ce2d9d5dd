"""Feature scaling, an encoder and a head: all that prediction needs."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dyood.data.graph import DynamicGraph, States
from dyood.methods.protocols import Batch, Encoder, Encoding, Head, Plan, Samples
from dyood.methods.scaling import FeatureScaler
from dyood.nn import ranks
from dyood.nn.intervention import sample_losses
from dyood.ops.indexing import gather_rows


class Prediction(NamedTuple):
    """A batch's embeddings and logits, each sample's task loss, and the mean of the encoder's own penalty."""

    encoding: Encoding
    logits: Tensor
    losses: Tensor
    regulariser: Tensor | float

    @property
    def risk(self) -> Tensor:
        """The mean task loss plus the encoder's penalty."""
        return ranks.batch_mean(self.losses) + self.regulariser


class Model(nn.Module):
    def __init__(self, scaler: FeatureScaler, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.scaler, self.encoder, self.head = scaler, encoder, head

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    def inputs(self, graph: DynamicGraph, states: States) -> Tensor:
        """Scaled features of some states. Only these rows leave host memory."""
        return self.scaler(graph.inputs(states).to(self.device))

    def plan(self, graph: DynamicGraph, states: States, view: DynamicGraph | None = None) -> tuple[Tensor, Plan]:
        """The encoder's two arguments. With a ``view``, it follows that graph's links and keeps this one's features."""
        plan = self.encoder.plan(graph if view is None else view, states, self.device)
        return self.inputs(graph, plan.inputs), plan

    def head_features(self, samples: Samples) -> Tensor | None:
        features = self.head.features(samples)
        return None if features is None else features.to(self.device)

    def batch(self, samples: Samples, previous: Batch | None = None) -> Batch:
        """Move samples to the device. The plan of ``previous`` is kept if it has the very same states."""
        if previous is not None and previous.samples.states is samples.states:
            x, plan = previous.x, previous.plan
        else:
            x, plan = self.plan(samples.graph, samples.states)
        rows, target = samples.rows.to(self.device), samples.target.to(self.device)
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
        return Prediction(encoding, logits, sample_losses(logits, batch.target), regulariser)
