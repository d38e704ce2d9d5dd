"""Pairs that are not linked, to contrast with a snapshot's links."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.checks import check_choice
from dyood.data.graph import DynamicGraph
from dyood.ops.integers import contains, distinct, sort_with_order, sorted_unique

Integers = NDArray[np.int64]
NEGATIVE_KINDS = ("active", "uniform", "historical")
# With fewer free pairs per link than this, listing them beats drawing and rejecting.
_CROWDED = 4
_HISTORICAL_PER_LINK = 10
_SOURCES_AT_ONCE = 4096


class _Pool(NamedTuple):
    """One snapshot's candidates: sorted nodes, of which the first ``sources`` can be sources, and perhaps a list."""

    nodes: Tensor
    sources: int
    listed: Tensor | None


class NegativeSampler:
    """Draws one non-link for each link of some snapshots, without repeats; fewer where fewer exist.

    Its draws are the negatives of evaluation, which must stay the same for every run. Training draws among the same
    candidates on its own device.

    ``"active"`` draws among the nodes that have a link in the snapshot, or among all seen so far if those are all
    linked to each other. ``"uniform"`` draws among all nodes seen so far. ``"historical"`` draws earlier links that
    the snapshot lacks. Nothing after a snapshot affects its negatives.

    Attributes:
        node, time: the candidate nodes of each snapshot, end to end. Pairs are given as positions in these.
        positives: ``[2, links]``.
        listed: ``[2, n]`` the candidate pairs of the snapshots where they are few, or historical.
    """

    def __init__(self, graph: DynamicGraph, snapshots: range, kind: str = "active") -> None:
        check_choice("negatives", kind, NEGATIVE_KINDS)
        times = [time for time in snapshots if graph.ptr[time] < graph.ptr[time + 1]]
        pools = [_pool(graph, time, kind) for time in times]
        self._graph, self.kind = graph, kind
        self._size = np.array([len(pool.nodes) for pool in pools], np.int64)
        self._sources = np.array([pool.sources for pool in pools], np.int64)
        self._first = np.cumsum(self._size) - self._size
        self.node = torch.cat([torch.empty(0, dtype=torch.int64), *(pool.nodes for pool in pools)])
        self.time = torch.from_numpy(np.repeat(np.array(times, np.int64), self._size))

        def positions(pairs: list[Tensor | None]) -> Integers:
            parts = zip(pools, self._first, pairs, strict=True)
            found = [
                np.searchsorted(pool.nodes.numpy(), part.numpy()) + first
                for pool, first, part in parts
                if part is not None
            ]
            return np.concatenate([np.empty((2, 0), np.int64), *found], axis=1)

        self.positives = torch.from_numpy(positions([graph.links(time) for time in times]))
        self._linked = self._keys(*self.positives.numpy())
        links = np.diff(graph.ptr)[times]
        self._drawn = np.where([pool.listed is None for pool in pools], links, 0)
        self.listed = torch.from_numpy(positions([pool.listed for pool in pools]))
        self._listed = self._keys(*self.listed.numpy())
        lengths = np.array([0 if pool.listed is None else pool.listed.shape[1] for pool in pools], np.int64)
        self._listed_pool = np.repeat(np.arange(len(pools)), lengths)
        place_in_pool = np.arange(lengths.sum()) - (np.cumsum(lengths) - lengths)[self._listed_pool]
        self._listed_kept = place_in_pool < links[self._listed_pool]

    def _keys(self, source: Integers, target: Integers) -> Integers:
        if not self._graph.directed:
            source, target = np.minimum(source, target), np.maximum(source, target)
        return source << 32 | target

    def draw(self, rng: np.random.Generator) -> Tensor:
        """``[2, negatives]`` positions, ordered by snapshot. Their number is the same for every draw."""
        shuffled = np.argsort(self._listed_pool + rng.random(len(self._listed)) / 2)
        taken = [self._linked, np.sort(self._listed[shuffled[self._listed_kept]])]
        missing = self._drawn
        while missing.any():
            keys = np.sort(self._random_keys(missing, rng))
            fresh = np.append(True, keys[1:] != keys[:-1])
            for earlier in taken:
                if len(earlier):
                    fresh &= earlier.take(np.searchsorted(earlier, keys), mode="clip") != keys
            taken.append(keys[fresh])
            missing = missing - np.diff(np.searchsorted(taken[-1], self._first << 32), append=len(taken[-1]))
        keys = np.sort(np.concatenate(taken[1:]), kind="stable")
        return torch.from_numpy(np.stack([keys >> 32, keys & 0xFFFFFFFF]))

    def _random_keys(self, counts: Integers, rng: np.random.Generator) -> Integers:
        first, sources = np.repeat(self._first, counts), np.repeat(self._sources, counts)
        source = first + (rng.random(len(first)) * sources).astype(np.int64)
        if self._graph.bipartite:
            targets = np.repeat(self._size - self._sources, counts)
            return self._keys(source, first + sources + (rng.random(len(first)) * targets).astype(np.int64))
        other = first + (rng.random(len(first)) * (sources - 1)).astype(np.int64)
        return self._keys(source, other + (other >= source))


def ranking_candidates(
    graph: DynamicGraph, time: int, count: int, rng: np.random.Generator
) -> Iterator[tuple[Tensor, ...]]:
    """A snapshot's links with ``count`` active nodes that their source is not linked to, for some sources at a time.

    Yields ``(links [2, n], each link's position in sources, sources [m], targets [m, count])``. Both ends of an
    undirected link are sources. Targets repeat only if too few are free, and a source with none is left out.
    """
    links, nodes = graph.links(time).numpy(), graph.active_nodes(time).numpy()
    targets = nodes if graph.num_sources is None else nodes[nodes >= graph.num_sources]
    if not (graph.directed or graph.bipartite):
        links = np.concatenate([links, links[::-1]], axis=1)
        links = links[:, sort_with_order(torch.from_numpy(links[0]))[1].numpy()]
    all_sources, first_link, owner = (each.numpy() for each in distinct(torch.from_numpy(links[0])))
    first_link = np.append(first_link, len(owner))
    for start in range(0, len(all_sources), _SOURCES_AT_ONCE):
        sources = all_sources[start : start + _SOURCES_AT_ONCE]
        span = slice(first_link[start], first_link[start + len(sources)])
        own = owner[span] - start
        blocked = own * len(targets) + np.searchsorted(targets, links[1, span])
        if not graph.bipartite:
            blocked = np.append(blocked, np.arange(len(sources)) * len(targets) + np.searchsorted(targets, sources))
        cells, usable = _free_cells(np.sort(blocked), len(sources), len(targets), count, rng)
        kept = usable[own]
        parts = links[:, span][:, kept], (np.cumsum(usable) - 1)[own[kept]], sources[usable], targets[cells]
        yield tuple(map(torch.from_numpy, parts))


def _free_cells(
    blocked: Integers, rows: int, columns: int, count: int, rng: np.random.Generator
) -> tuple[Integers, NDArray[np.bool_]]:
    """``count`` columns that are not blocked in each row of a grid that has any, and which rows those are."""
    free = columns - np.bincount(blocked // columns, minlength=rows)
    # Evenly spaced from a random start, so that each free cell is equally likely and none repeats needlessly.
    spacing = (np.arange(count) + rng.random((rows, 1))) / count
    ordinal = np.minimum((spacing * free[:, None]).astype(np.int64), free[:, None] - 1)
    ordinal = (ordinal + (np.cumsum(free) - free)[:, None])[free > 0]
    cells = ordinal + np.searchsorted(blocked - np.arange(len(blocked)), ordinal, side="right")
    return cells - columns * np.flatnonzero(free)[:, None], free > 0


def _pool(graph: DynamicGraph, time: int, kind: str) -> _Pool:
    links = graph.links(time)
    if kind == "historical":
        listed = _earlier_links(graph, time, _HISTORICAL_PER_LINK * links.shape[1])
        return _Pool(sorted_unique(torch.cat([links, listed], dim=1).flatten()), 0, listed)
    nodes = graph.active_nodes(time)
    if kind == "uniform" or sides(graph, nodes)[1] == links.shape[1]:
        nodes = (graph.first_seen <= time).nonzero().flatten()
    sources, possible = sides(graph, nodes)
    if possible > (_CROWDED + 1) * links.shape[1]:
        return _Pool(nodes, sources, None)
    pairs = torch.cartesian_prod(nodes[:sources], nodes[sources:] if graph.bipartite else nodes).T
    proper = pairs[0] != pairs[1] if graph.directed else pairs[0] < pairs[1]
    return _Pool(nodes, sources, pairs[:, proper & ~graph.has_links(pairs[0], pairs[1], time)])


def sides(graph: DynamicGraph, nodes: Tensor) -> tuple[int, int]:
    """How many of the nodes can be sources, and how many links they could form."""
    if graph.num_sources is None:
        return len(nodes), len(nodes) * (len(nodes) - 1) // (1 if graph.directed else 2)
    sources = int((nodes < graph.num_sources).sum())
    return sources, sources * (len(nodes) - sources)


def _earlier_links(graph: DynamicGraph, time: int, most: int) -> Tensor:
    per_snapshot = graph.num_nodes**2
    earlier = sorted_unique(graph.keys[: graph.ptr[time]] % per_snapshot)
    absent = earlier[~contains(graph.keys, earlier + time * per_snapshot)]
    if len(absent) > most:
        absent = absent[np.sort(np.random.default_rng(time).choice(len(absent), most, replace=False))]
    return torch.stack([absent // graph.num_nodes, absent % graph.num_nodes])
