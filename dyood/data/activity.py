"""Inductive features for a graph that has none, from each node's past links only."""

from __future__ import annotations

import copy

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.links import Events, Links
from dyood.data.splice import Splice
from dyood.ops.integers import take
from dyood.ops.latest_rows import latest_rows
from dyood.ops.resident import resident
from dyood.ops.states import MAX_SNAPSHOTS, TIME_BITS, States

# Half-lives are in snapshots; 0 counts the current snapshot alone. Fading keeps a count bounded as time passes.
_LINK_HALF_LIVES = (0, 1, 4, 32)
_OTHER_COUNTS = (("active", 4), ("active", 32), ("new_partners", 4), ("new_partners", 32), ("repeats", 4))
_PARTNER_MEANS = ("partner_links", "partner_youth")
_PARTNER_HALF_LIFE = 4
_RECENCY = ("recency", "youth", "seen")
MOST_FEATURES = 2 * len(_LINK_HALF_LIVES) + len(_OTHER_COUNTS + _PARTNER_MEANS + _RECENCY)  # a directed graph has them
_LONGEST_GAP = 1024
_QUERY_BLOCK = 1 << 15  # so that the temporaries stay in a CPU's cache


class ActivityFeatures:
    """What the links of snapshots ``<= time`` say about the state (node, time).

    A column ``NAME_H`` is ``log(1 + count)``, where an event's weight halves every H snapshots:

    - ``links`` (``out_links`` and ``in_links`` when directed): the node's links;
    - ``active``: snapshots in which it had a link;
    - ``new_partners`` and ``repeats``: links of a pair for the first time, and for a later time.

    ``partner_links`` and ``partner_youth`` are the partners' ``log(1 + links)`` and ``youth`` at the time of linking,
    averaged with more weight on recent links. ``recency`` and ``youth`` are ``1 / (1 + snapshots)`` since the node's
    last and first link, ``seen`` says whether it has had one, and ``side`` is 1 for a bipartite graph's targets.
    A node without history has zeros but for ``side``. Snapshots past the graph's last count as empty.

    One row is stored for each snapshot in which a node has a link, so memory is O(links).

    Example:
        >>> from dyood.data.graph import DynamicGraph
        >>> activity = DynamicGraph(torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1])).activity
        >>> x = activity.at(torch.tensor([0, 1, 2]), torch.tensor([1, 1, 0]))
        >>> x[:, activity.names.index("recency")].tolist()
        [0.5, 1.0, 0.0]
    """

    def __init__(self, graph: Links, repeated: Tensor) -> None:
        kinds = ("out_links", "in_links") if graph.directed else ("links",)
        self._counts = (*((kind, life) for kind in kinds for life in _LINK_HALF_LIVES), *_OTHER_COUNTS)
        self._first_seen, self._num_sources = graph.first_seen, graph.num_sources
        self.names: tuple[str, ...] = (
            *(f"{kind}_{life}" for kind, life in self._counts),
            *_PARTNER_MEANS,
            *_RECENCY,
            *(("side",) if graph.bipartite else ()),
        )
        self._fading = _fading_table([*(life for _, life in self._counts), *[np.inf] * len(_PARTNER_MEANS)])
        self._keys = F.pad(graph.history.target.unique_consecutive(), (1, 0), value=-1)  # the row of no history
        self._rows = torch.zeros(len(self._keys), self._fading.shape[1], dtype=torch.float32)
        self._accumulate(graph, repeated.numpy())

    def extended(self, graph: Links, fresh: Events, repeated: Tensor) -> ActivityFeatures:
        """The same for ``graph``, which has these links and the ``fresh`` ones. Earlier snapshots are not redone."""
        new = copy.copy(self)
        new._first_seen = graph.first_seen
        if len(fresh.edge_time):
            splice, added = Splice.of(self._keys, States(fresh.edge_index, fresh.edge_time).keys().flatten())
            new._keys, new._rows = splice(self._keys, added), splice(self._rows) if len(added) else self._rows.clone()
            new._accumulate(graph, repeated.numpy(), int(fresh.edge_time.min()))
        return new

    def _accumulate(self, graph: Links, repeated: NDArray[np.bool_], since: int = 0) -> None:
        """Fill the rows in order of time, each from its node's previous row and the snapshot's links."""
        keys, rows, fading, first_seen = (
            each.numpy() for each in (self._keys, self._rows, self._fading, self._first_seen)
        )
        next_row = np.searchsorted(keys, np.arange(graph.num_nodes) << TIME_BITS | since)
        position = np.zeros_like(next_row)
        last_active = np.where(first_seen < since, keys[next_row - 1] & ((1 << TIME_BITS) - 1), 0)
        link_columns = [
            column
            for column, (kind, life) in enumerate(self._counts)
            if kind.endswith("links") and life == _PARTNER_HALF_LIFE
        ]
        for time in (since + np.flatnonzero(np.diff(graph.ptr[since:]))).tolist():
            nodes = graph.active_nodes(time).numpy()
            position[nodes] = np.arange(len(nodes))
            ends = position[graph.links(time).numpy()]
            events = _count_events(ends, repeated[graph.ptr[time] : graph.ptr[time + 1]], len(nodes))
            age, row = time - first_seen[nodes], next_row[nodes]
            values = rows.take(np.where(age > 0, row - 1, 0), axis=0)
            values *= fading.take(time - last_active[nodes], axis=0, mode="clip")
            for column, (kind, _) in enumerate(self._counts):
                values[:, column] += events[kind]

            weight = values[:, link_columns].sum(axis=1)
            for column, trait in enumerate((np.log1p(weight), 1 / (1 + age)), start=len(self._counts)):
                total = np.bincount(ends.ravel(), trait[ends[::-1]].ravel())
                values[:, column] += (total - events["links"] * values[:, column]) / weight
            rows[row] = values
            next_row[nodes], last_active[nodes] = row + 1, time

    def at(self, node: Tensor, time: Tensor) -> Tensor:
        """``[n, len(names)]`` float32 features of the states (node, time), on their device."""
        node, time, counts = node.long(), time.long(), len(self._counts)
        x = torch.empty(len(node), len(self.names), device=node.device, dtype=torch.float32)
        size = _QUERY_BLOCK if node.is_cpu else len(node) + 1
        for who, when, out in zip(node.split(size), time.split(size), x.split(size), strict=True):
            values, gap = latest_rows(self._keys, self._rows, self._fading, who << TIME_BITS, when, MAX_SNAPSHOTS - 1)
            seen, age = gap >= 0, (when - take(resident(self._first_seen, node.device), who)).clamp_min_(0)
            last = [seen / (1 + gap.clamp_min_(0)), seen / (1 + age), seen]
            last += [] if self._num_sources is None else [who >= self._num_sources]
            torch.cat([values.log1p()[:, :counts], values[:, counts:], torch.stack(last).T], 1, out=out)
        return x


def _count_events(ends: NDArray[np.int64], repeated: NDArray[np.bool_], size: int) -> dict[str, NDArray[np.int64]]:
    """What happened to each of the ``size`` nodes of one snapshot, whose links are ``ends``."""
    outgoing, incoming = (np.bincount(end, minlength=size) for end in ends)
    links, repeats = outgoing + incoming, np.bincount(ends[:, repeated].ravel(), minlength=size)
    return {
        "out_links": outgoing,
        "in_links": incoming,
        "links": links,
        "active": np.ones_like(links),
        "new_partners": links - repeats,
        "repeats": repeats,
    }


def _fading_table(half_lives: list[float]) -> Tensor:
    """``[gap, column]`` share of a value that is left after ``gap`` snapshots."""
    rates = np.array([0.5 ** (1 / life) if life else 0.0 for life in half_lives])
    table = rates ** np.arange(_LONGEST_GAP + 1)[:, None]
    return torch.from_numpy(np.where(table < 1e-9, 0, table)).float()  # Denormal products are slow.
