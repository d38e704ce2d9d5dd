"""A model's embeddings of one graph, each computed once, and the logits that they give."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.model import Model
from dyood.model.protocols import Samples
from dyood.model.scorer import Scorer
from dyood.ops.integers import contains, count_up, positions, search, sort_with_order, sorted_unique, take
from dyood.ops.states import States

_MOST_NUMBERS = 1 << 27  # that are kept from earlier calls: 512 MB
_SAMPLES_AT_ONCE = 1 << 16  # so that a head's arrays stay in the cache


class Embeddings:
    """Keeps the states that it has computed. That is sound because none depends on which others were asked for."""

    def __init__(self, model: Model, graph: DynamicGraph, batch_size: int = 0) -> None:
        self.model, self.graph, self.batch_size = model.eval(), graph, batch_size
        self._forget()

    def _forget(self) -> None:
        self._keys = self._rows = torch.empty(0, dtype=torch.int64)  # the states in order, and their rows of _z
        self._z = torch.empty(0, self.model.encoder.width, device=self.model.device)

    def inherit(self, earlier: Embeddings) -> Embeddings:
        """Take over the same model's states of the snapshots that its graph shares with this one."""
        valid = positions(States.of(earlier._keys).time < self.graph.shared_snapshots(earlier.graph))
        self._keys, self._rows = take(earlier._keys, valid), count_up(len(valid), valid)
        self._z = take(earlier._z, take(earlier._rows, valid).to(earlier._z.device))
        return self

    def on(self, graph: DynamicGraph) -> Embeddings:
        return self if graph is self.graph else Embeddings(self.model, graph, self.batch_size).inherit(self)

    def has(self, states: States) -> bool:
        return bool(contains(self._keys, states.keys()).all())

    def of(self, states: States) -> Tensor:
        """``[n, width]``, on the model's device."""
        keys = states.keys()
        if not (kept := contains(self._keys, keys)).all():
            if len(self._keys) * self._z.shape[1] > _MOST_NUMBERS:
                self._forget()
                kept.fill_(False)
            self._add(sorted_unique(keys[~kept]))
        return take(self._z, take(self._rows, search(self._keys, keys)).to(self._z.device))

    def _add(self, keys: Tensor) -> None:
        z = Scorer(self.model, self.graph, States.of(keys), self.batch_size).embed()
        start, end = len(self._keys), len(self._keys) + len(keys)
        if end > len(self._z):
            self._z, former = z.new_empty(end + start // 2, z.shape[1]), self._z
            self._z[:start] = former[:start]
        self._z[start:end] = z
        self._keys, order = sort_with_order(torch.cat([self._keys, keys]))
        self._rows = take(torch.cat([self._rows, torch.arange(start, end)]), order)

    def logits(self, samples: Samples) -> Tensor:
        return head_logits(self.model, samples, self.of(samples.states))


@torch.no_grad()
def head_logits(model: Model, samples: Samples, z: Tensor) -> Tensor:
    """The samples' logits, on the CPU, from the embeddings of their states."""

    def logits(part: Samples, z: Tensor) -> Tensor:
        return model.head(z, part.rows.to(z.device), model.head_features(part)).cpu()

    if len(samples) <= _SAMPLES_AT_ONCE and len(z) <= max(samples.rows.numel(), 1024):
        return logits(samples, z)
    # Pairs with the same first state share their walks, so they go into the same part.
    order, parts = sort_with_order(samples.rows.amin(0))[1], []
    row_of = torch.empty(len(z), dtype=torch.int64)
    columns = {name: each for name, each in vars(samples).items() if _has_a_row_each(name, each)}
    for index in order.split(_SAMPLES_AT_ONCE):
        rows = torch.stack([take(each, index) for each in samples.rows])
        used = positions(torch.zeros(len(z), dtype=torch.bool).index_fill_(0, rows.flatten(), True))
        rows = take(row_of.index_copy_(0, used, count_up(len(used), used)), rows.flatten()).view_as(rows)
        own: dict[str, Any] = {name: take(each, index) for name, each in columns.items()}
        part = replace(samples, states=States(*(take(each, used) for each in samples.states)), rows=rows, **own)
        parts.append(logits(part, take(z, used.to(z.device))))
    found = torch.cat(parts)
    return torch.empty_like(found).index_copy_(0, order, found)


def _has_a_row_each(name: str, column: object) -> bool:
    return name != "rows" and isinstance(column, Tensor) and len(column) > 0
