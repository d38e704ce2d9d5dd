"""The chances of the links between some nodes and their candidates, and the likeliest of them."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from dyood.model.protocols import Samples
from dyood.ops.integers import contains, positions, sorted_unique, take
from dyood.ops.states import States
from dyood.tasks.embeddings import Embeddings, head_logits
from dyood.tasks.link.calibration import Calibration
from dyood.tasks.metrics import check_scores

_PAIRS_AT_ONCE, _FIRST_TRIED = 1 << 16, 512


class Suggestions(NamedTuple):
    """One entry for each suggested link. ``row`` is its node's position in the request, and ``rank`` starts at 0."""

    row: Tensor
    rank: Tensor
    partner: Tensor
    chance: Tensor
    logit: Tensor

    @classmethod
    def joined(cls, parts: list[Suggestions]) -> Suggestions:
        none = torch.empty(0, dtype=torch.int64)
        nothing = cls(none, none, none, none.double(), none.float())
        return cls(*map(torch.cat, zip(nothing, *parts, strict=True)))


class Chances:
    """From the states of snapshot ``time``. A pair with a link before snapshot ``new_at`` has no chance."""

    def __init__(
        self,
        embeddings: Embeddings,
        calibration: Calibration,
        nodes: Tensor,
        candidates: Tensor,
        time: int,
        new_at: int | None,
        from_targets: bool = False,
    ) -> None:
        self.graph = graph = embeddings.graph
        self.model, self.candidates, self.time = embeddings.model, candidates, time
        self._calibration, self._only_new, self._from_targets = calibration, new_at is not None, from_targets
        both = sorted_unique(torch.cat([nodes, candidates]))
        self._states = States(both, torch.full_like(both, time))
        self._row = torch.zeros(graph.num_nodes, dtype=torch.int64).index_copy_(0, both, torch.arange(len(both)))
        self._z, self._log_active = embeddings.of(self._states), calibration.log_active(graph, self._states)
        asked = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(0, nodes, True)
        past = graph.edge_index[:, : graph.ptr[time + 1 if new_at is None else new_at]]
        ends = [past] if graph.directed else [past, past.flip(0)]
        self._linked = sorted_unique(torch.cat([self._keys(*each[:, take(asked, each[0])]) for each in ends]))

    def _keys(self, node: Tensor, candidate: Tensor) -> Tensor:
        return candidate.add(node, alpha=self.graph.num_nodes)

    def embeddings(self, nodes: Tensor) -> Tensor:
        return take(self._z, take(self._row, nodes).to(self._z.device))

    def of(self, node: Tensor, candidate: Tensor) -> tuple[Tensor, Tensor]:
        """The log-chances and the logits of the pairs that two tensors broadcast to."""
        rows = [self._row[node], self._row[candidate]]
        pairs = torch.stack(torch.broadcast_tensors(*(rows[::-1] if self._from_targets else rows)))
        logits = head_logits(self.model, Samples(self.graph, self._states, pairs.flatten(1), torch.empty(0)), self._z)
        check_scores(logits.numpy())
        logits, repeat = logits.view(pairs.shape[1:]), contains(self._linked, self._keys(node, candidate))
        log_chance = self._calibration.log_chance(logits, repeat, self._log_active[rows[0]] + self._log_active[rows[1]])
        barred = (node == candidate) | repeat if self._only_new else node == candidate
        return log_chance.masked_fill_(barred, -torch.inf), logits

    def best(self, nodes: Tensor, k: int, give_up_above: Tensor | None = None) -> Suggestions:
        """Each node's ``k`` likeliest of all the candidates.

        A node gets no list if ``k`` of its log-chances exceed its ``give_up_above``. The candidates are tried from the
        most active on, so that this mostly shows early.
        """
        k = min(k, len(self.candidates))
        waiting = self.candidates[self._log_active[self._row[self.candidates]].argsort(descending=True, stable=True)]
        row = torch.arange(len(nodes))
        kept = [torch.empty(len(nodes), 0, dtype=dtype) for dtype in (torch.float64, torch.float32, torch.int64)]
        while len(waiting) and len(row):
            done = len(self.candidates) - len(waiting)
            count = max(k, min(_PAIRS_AT_ONCE // len(row), _FIRST_TRIED + 8 * done))
            tried, waiting = waiting[:count].sort().values, waiting[count:]
            columns = *self.of(nodes[row, None], tried), tried.expand(len(row), -1)
            kept = [torch.cat(each, dim=1) for each in zip(kept, columns, strict=True)]
            position = kept[0].topk(k).indices
            kept = [each.gather(1, position) for each in kept]
            if give_up_above is not None:
                hopeful = positions(kept[0][:, -1] <= give_up_above[row])
                row, kept = row[hopeful], [each[hopeful] for each in kept]
        log_chance, logit, partner = kept
        at, rank = log_chance.isfinite().nonzero().T
        return Suggestions(row[at], rank, partner[at, rank], log_chance[at, rank].exp(), logit[at, rank])
