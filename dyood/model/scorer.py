"""Runs a model on samples without gradients, in batches."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.model import Model
from dyood.model.protocols import Plan, Samples
from dyood.ops.states import States

_SAMPLES_AT_ONCE = 1 << 20


class Scorer:
    """Embeds some states of a graph, and scores samples on them.

    With a ``batch_size`` it plans that many states at a time and keeps no plan. Without, one plan serves every call,
    if that fits in memory.
    """

    def __init__(self, model: Model, graph: DynamicGraph, states: States, batch_size: int = 0) -> None:
        self.model, self.graph, self.states = model.eval(), graph, states
        self.batch_size = batch_size = batch_size or model.fitting_batch_size(graph, states)
        self._whole = None if 0 < batch_size < len(states.node) else model.plan(graph, states)

    def _plans(self) -> Iterator[tuple[Tensor, Plan]]:
        if self._whole is not None:
            yield self._whole
            return
        for part in zip(*(column.split(self.batch_size) for column in self.states), strict=True):
            yield self.model.plan(self.graph, States(*part))

    @torch.no_grad()
    def embed(self) -> Tensor:
        if self.model.training:
            self.model.eval()
        parts = [self.model.encoder(x, plan).z for x, plan in self._plans()]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    @torch.no_grad()
    def logits(self, samples: Samples, z: Tensor | None = None) -> Tensor:
        """The logits, on the CPU, of samples on these states. ``z`` is a result of :meth:`embed` to reuse."""
        z = self.embed() if z is None else z
        parts = []
        for rows in samples.rows.split(_SAMPLES_AT_ONCE, dim=1):
            features = self.model.head_features(replace(samples, rows=rows))
            parts.append(self.model.head(z, rows.to(z.device), features).cpu())
        return torch.cat(parts)


def score(model: Model, samples: Samples, batch_size: int = 0) -> Tensor:
    return Scorer(model, samples.graph, samples.states, batch_size).logits(samples)
