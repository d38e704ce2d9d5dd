"""A graph's links at their exact times, and the negatives that they are contrasted with."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.graph import DynamicGraph

Integers = NDArray[np.int64]
Times = NDArray[np.float64]
BATCH = 200  # links that share their historical negatives, and an AP, in DyGLib's protocol


def exact_times(graph: DynamicGraph) -> Tensor:
    """The time of each of ``graph.events``: its snapshot, where the graph was given none."""
    events = graph.events
    return events.edge_time.double() if events.exact_time is None else events.exact_time


def usual_gap(time: Times) -> float:
    """The median gap between different times."""
    gaps = np.diff(np.unique(time))
    return float(np.median(gaps)) if len(gaps) else 1.0


class Stream:
    """The links in order of time, repeats included. Those of one time keep their order, as DyGLib's batches do.

    Attributes:
        ends, time, snapshot: ``[2, E]``, ``[E]`` and ``[E]``. An undirected link keeps the source that it was given.
        first_time: ``[N]`` the time of each node's first link; infinite if it has none.
    """

    def __init__(self, graph: DynamicGraph) -> None:
        self.num_nodes, self.num_sources = graph.num_nodes, graph.num_sources
        self.ordered = graph.directed or graph.bipartite
        ends, time = graph.events.edge_index.numpy(), exact_times(graph).numpy()
        order = np.argsort(time, kind="stable")
        self.ends, self.time, self.snapshot = ends[:, order], time[order], graph.events.edge_time.numpy()[order]
        first = torch.full((self.num_nodes,), torch.inf, dtype=torch.float64)
        first.scatter_reduce_(0, graph.events.edge_index.flatten(), exact_times(graph).repeat(2), "amin")
        self.first_time = first.numpy()

    def keys(self, pairs: Integers) -> Integers:
        source, target = pairs if self.ordered else (np.minimum(*pairs), np.maximum(*pairs))
        return source * self.num_nodes + target

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers, Integers]:
        """The sorted keys of the distinct pairs, the first link of each, and each link's pair."""
        return np.unique(self.keys(self.ends), return_index=True, return_inverse=True)

    @cached_property
    def _debuts(self) -> Integers:
        """The links that are their pair's first."""
        return np.sort(self._pairs[1])

    def first_met(self, pairs: Integers) -> Times:
        """The time of each pair's first link; infinite if it has none."""
        (known, first, _), keys = self._pairs, self.keys(pairs)
        if not len(known):
            return np.full(keys.shape, np.inf)
        at = np.searchsorted(known, keys).clip(max=len(known) - 1)
        return np.where(known[at] == keys, self.time[first[at]], np.inf)

    def before(self, time: Any) -> Any:
        """The number of links strictly before each time."""
        return np.searchsorted(self.time, time)

    def within(self, snapshots: range) -> Integers:
        return np.arange(*np.searchsorted(self.snapshot, [snapshots.start, snapshots.stop]))

    def known(self, time: float, targets: bool) -> Integers:
        """The nodes with a link before a time; in a bipartite graph, those of one side."""
        nodes = np.flatnonzero(self.first_time < time)
        return nodes if self.num_sources is None else nodes[(nodes >= self.num_sources) == targets]

    def seen_as(self, end: int, stop: int | None = None) -> Integers:
        """The nodes that are a source (0) or a target (1) of the first ``stop`` links. Undirected, either counts."""
        return np.flatnonzero(np.bincount((self.ends[end] if self.ordered else self.ends)[..., :stop].ravel()))

    def random_negatives(self, links: Integers, rng: np.random.Generator) -> Integers:
        """Each link's source with any target. As in DyGLib, the pair may happen to be linked."""
        return np.stack([self.ends[0, links], rng.choice(self.seen_as(1), len(links))])

    def earlier_negatives(self, links: Integers, since: int, rng: np.random.Generator) -> Integers:
        """For each batch, as many pairs that were linked before it and are not during it (Poursafaei et al., 2022).

        Only pairs whose first link is number ``since`` or later count. Random pairs make up for any that are lacking.
        """
        (_, _, pair), sides = self._pairs, [self.seen_as(0), self.seen_as(1)]
        found = [self.ends[:, :0]]
        for start in range(0, len(links), BATCH):
            batch = links[start : start + BATCH]
            begin, end = self.before(self.time[batch[0]]), np.searchsorted(self.time, self.time[batch[-1]], "right")
            pool, busy = self._debuts[slice(*np.searchsorted(self._debuts, [since, begin]))], np.unique(pair[begin:end])
            drawn = pool[rng.choice(len(pool), min(len(pool), len(batch) + len(busy)), replace=False)]
            drawn = self.ends[:, drawn[~np.isin(pair[drawn], busy)][: len(batch)]]
            if drawn.shape[1] < len(batch):
                spare = np.stack([rng.choice(side, 4 * len(batch)) for side in sides])
                taken = np.isin(self.keys(spare), self.keys(self.ends[:, batch])) | (spare[0] == spare[1])
                drawn = np.concatenate(
                    [spare[:, np.argsort(taken, kind="stable")[: len(batch) - drawn.shape[1]]], drawn], 1
                )
            found.append(drawn)
        return np.concatenate(found, axis=1)

    def contrasts(
        self, links: Integers, random: int, partners: int, earlier: int, rng: np.random.Generator
    ) -> tuple[Integers, NDArray[np.float32]]:
        """``[2, n, 1 + negatives]`` each link and then its negatives for training, from no link after the last.

        ``random`` have any target, ``partners`` have an earlier partner of the source, and ``earlier`` are any earlier
        pair. Also returns the log of how much likelier the first two kinds make each pair than a random target would.
        """
        ends, time, targets = self.ends[:, links], self.time[links], self.seen_as(1, links[-1] + 1)
        ends = ends if self.ordered else np.where(rng.random(len(links)) < 0.5, ends, ends[::-1])
        pairs = np.repeat(ends[:, :, None], 1 + random + partners + earlier, axis=2)
        pairs[1, :, 1:] = rng.choice(targets, pairs[1, :, 1:].shape)
        past, excess = self.before(time), np.zeros(pairs.shape[1:], np.float32)
        if partners:
            first, debut = self.ends[:, self._debuts], self._debuts
            first, debut = (first, debut) if self.ordered else (np.hstack([first, first[::-1]]), np.tile(debut, 2))
            order = np.argsort(keys := first[0] * len(self.time) + debut)
            begin, end = (np.searchsorted(keys[order], ends[0] * len(self.time) + each)[:, None] for each in (0, past))
            chosen = order.take(rng.integers(begin, np.maximum(end, begin + 1), (len(links), partners)), mode="clip")
            np.copyto(pairs[1, :, 1 : 1 + partners], first[1, chosen], where=end > begin)
            share = (self.first_met(pairs) < time[:, None]) / np.maximum(end - begin, 1)
            excess += np.log((random + partners * share * len(targets)) / (random + partners)) * (end > begin)
        if earlier:
            count = np.searchsorted(self._debuts, past)[:, None]
            chosen = self._debuts[rng.integers(np.maximum(count, 1), size=(len(links), earlier))]
            pair, size = self._pairs[2], len(self._debuts)
            idle = ~np.isin(past[:, None] * size + pair[chosen], self.before(self.time) * size + pair)
            np.copyto(pairs[:, :, -earlier:], self.ends[:, chosen], where=idle & (count > 0))
        return pairs, excess
