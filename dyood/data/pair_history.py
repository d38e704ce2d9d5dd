"""What a graph's past says about pairs of nodes: their own earlier links, and the short walks between them."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dyood.checks import check_count, check_index, check_shape
from dyood.data.graph import DynamicGraph
from dyood.ops import native
from dyood.sorting import Integers, sort_with_order

_HALF_LIFE = 2  # in snapshots
_FADING = 0.5 ** (torch.arange(16 * _HALF_LIFE, dtype=torch.float32) / _HALF_LIFE)
_FOREVER = np.iinfo(np.int32).max


class EarlierLinks(NamedTuple):
    """In how many snapshots each pair was linked, and ``1 / (1 + snapshots since the last)``, or 0 if in none."""

    times: Tensor
    recency: Tensor


class PairHistory:
    """Answers for ``[2, n]`` pairs, each from the snapshots up to its own ``time``. Memory is O(links).

    A pair's answer does not depend on the other pairs. Degrees and walks ignore the direction of links.

    Example:
        >>> history = pair_history(DynamicGraph(torch.tensor([[0, 1, 0], [1, 2, 1]]), torch.tensor([0, 1, 2])))
        >>> pairs, time = torch.tensor([[0, 0, 0], [1, 2, 2]]), torch.tensor([1, 0, 1])
        >>> history.earlier_links(pairs, time).recency.tolist()
        [0.5, 0.0, 0.0]
        >>> history.walks(pairs, time)[:, 0, 0].tolist()  # common neighbours
        [0.0, 0.0, 1.0]
    """

    def __init__(self, graph: DynamicGraph) -> None:
        self._nodes, self._snapshots, self._directed = graph.num_nodes, graph.num_snapshots, graph.directed
        # A leading -1 stands for "no link".
        self._keys = np.append(-1, np.sort(self._pair_keys(*graph.edge_index.numpy()) + graph.edge_time.numpy()))
        position = np.arange(len(self._keys))
        first = np.diff(self._keys // self._snapshots, prepend=-2) != 0
        self._ordinal = (position + 1 - np.maximum.accumulate(position * first)).astype(np.float32)
        self._list_by_node(*(part.numpy() for part in graph.messages()))

    def _pair_keys(self, source: Integers, target: Integers) -> Integers:
        if not self._directed:
            source, target = np.minimum(source, target), np.maximum(source, target)
        return (source * self._nodes + target) * self._snapshots

    def _list_by_node(self, ends: Integers, time: Integers) -> None:
        """Each node's links in order of time, as rows of the kernel's ``PastLink``."""
        pair, time = np.divmod(np.sort((ends[0] * self._nodes + ends[1]) * self._snapshots + time), self._snapshots)
        node, partner = np.divmod(pair, max(1, self._nodes))
        repeat = np.diff(pair, prepend=-1) == 0
        until = np.where(np.roll(repeat, -1), np.roll(time, -1), _FOREVER)
        _, order = sort_with_order(node * self._snapshots + time)
        ptr = np.searchsorted(node, np.arange(self._nodes + 1))
        partners = np.append(0, np.cumsum(~repeat[order]))
        columns = partner[order], time[order], until[order], partners[1:] - partners[ptr[node]]
        self._links = torch.from_numpy(np.stack(columns, axis=1, dtype=np.int32, casting="unsafe"))
        self._ptr = torch.from_numpy(ptr)

    def _checked(self, pairs: Tensor, time: Tensor) -> tuple[Integers, Integers]:
        check_shape("pairs", pairs, 2, "n")
        check_shape("time", time, pairs.shape[1])
        check_index("pairs", pairs, self._nodes)
        check_index("time", time, self._snapshots)
        return pairs.cpu().long().numpy(), time.cpu().long().numpy()

    def earlier_links(self, pairs: Tensor, time: Tensor) -> EarlierLinks:
        """``[n]`` facts of each pair's own links; in a directed graph, of those from its source to its target."""
        ends, now = self._checked(pairs, time)
        origin = self._pair_keys(*ends)
        wanted, order = sort_with_order(origin + now)  # searches in order share their cache misses
        last = np.empty_like(order)
        last[order] = np.searchsorted(self._keys, wanted, side="right") - 1
        when = self._keys[last] - origin
        linked = when >= 0
        recency = (linked / (1 + now - when)).astype(np.float32)
        return EarlierLinks(torch.from_numpy(self._ordinal[last] * linked), torch.from_numpy(recency))

    def walks(self, pairs: Tensor, time: Tensor, most_links: int = 1024, most_steps: int = 1 << 17) -> Tensor:
        """``[n, 2, 3]`` sums over the walks of two links (common neighbours) and of three, in three weightings.

        Walks start at the pair's lower-numbered node and do not return to it. A walk counts 1, or 1 / the degree of the
        node after its start (resource allocation; Zhou, Lü and Zhang, 2009), or that share halved for every two
        snapshots of age of each of its links.

        Two limits bound the cost at hubs: each end follows its ``most_links`` latest links, and the middle links of the
        walks from one start are its partners' latest, ``most_steps`` in all.
        """
        check_count(1, most_links=most_links, most_steps=most_steps)
        ends, now = self._checked(pairs, time)
        source, target = np.minimum(*ends), np.maximum(*ends)
        _, order = sort_with_order(now * self._nodes + source)
        columns = {"source": source, "target": target, "time": now, "order": order}
        fields: dict[str, Tensor | int] = {name: torch.from_numpy(column) for name, column in columns.items()}
        fields |= dict(ptr=self._ptr, links=self._links, nodes=self._nodes, fading=_FADING, ages=len(_FADING))
        fields |= dict(pairs=len(now), most_links=most_links, most_steps=most_steps)
        walks = torch.empty(len(now), 2, 3, dtype=torch.float32)
        with native.cpu_backend(native.CPU_BACKENDS[0]):  # the emulated GPU has no such kernel
            native.launch("pair_walks", walks, fields, walks=walks)
        return walks


_histories: WeakKeyDictionary[DynamicGraph, PairHistory] = WeakKeyDictionary()


def pair_history(graph: DynamicGraph) -> PairHistory:
    """The graph's history, indexed on first use."""
    if graph not in _histories:
        _histories[graph] = PairHistory(graph)
    return _histories[graph]
