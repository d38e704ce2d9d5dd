"""Ranking a node's partners among all known nodes, for suggestions and for their metrics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.model import Model
from dyood.ops.integers import contains, search
from dyood.tasks import metrics
from dyood.tasks.embeddings import Embeddings
from dyood.tasks.link.calibration import Calibration, Calibrator
from dyood.tasks.link.chances import Chances, Suggestions
from dyood.tasks.link.shortlist import Shortlists

_NODES_AT_ONCE = 256
_MOST_EXACT_NODES, _MOST_EXACT_PAIRS = 256, 1 << 25  # a request within either is ranked in full
_ROUNDING = 1e-4  # of a log-chance, between two calls
# What the metrics of one part of the split may cost: pairs scored, and states embedded.
_MOST_PAIRS, _MOST_STATES = 1 << 21, 1 << 17
_MOST_SNAPSHOTS, _FEWEST_SOURCES = 32, 32
_SEED = 4


def known_partners(graph: DynamicGraph, time: int, from_targets: bool = False) -> Tensor:
    """The nodes with a link up to a snapshot; in a bipartite graph, those of the other side."""
    known = (graph.first_seen <= time).nonzero().flatten()
    return known if graph.num_sources is None else known[(known < graph.num_sources) == from_targets]


@dataclass(frozen=True)
class Ranker:
    """``embeddings`` are those that the caller has already, if any."""

    model: Model
    graph: DynamicGraph
    calibration: Calibration
    batch_size: int = 0
    embeddings: Embeddings | None = None

    def chances(
        self, nodes: Tensor, candidates: Tensor, time: int, new_at: int | None, from_targets: bool = False
    ) -> Chances:
        embeddings = self.embeddings or Embeddings(self.model, self.graph, self.batch_size)
        return Chances(embeddings, self.calibration, nodes, candidates, time, new_at, from_targets)

    def best(
        self, nodes: Tensor, candidates: Tensor, time: int, k: int, new_at: int | None, from_targets: bool = False
    ) -> Iterator[tuple[int, Suggestions]]:
        """Each node's ``k`` likeliest partners among the sorted ``candidates``, from the states of snapshot ``time``.

        Yields a few nodes at a time, with their number. Pairs with a link before snapshot ``new_at`` are left out.
        Past ``_MOST_EXACT_PAIRS``, each node is ranked on a shortlist.
        """
        chances = self.chances(nodes, candidates, time, new_at, from_targets)
        large = len(nodes) > _MOST_EXACT_NODES and len(nodes) * len(candidates) > _MOST_EXACT_PAIRS
        if large and (shortlists := Shortlists.fit(chances, nodes, k)):
            yield from shortlists.best(k)
            return
        for rows in torch.arange(len(nodes)).split(_NODES_AT_ONCE):
            found = chances.best(nodes[rows], k)
            yield len(rows), found._replace(row=rows[found.row])


def new_links(graph: DynamicGraph, time: int) -> Tensor:
    """A snapshot's first links between nodes that had links before. An undirected one is given from both ends."""
    links = graph.links(time)
    links = links[:, (graph.first_seen[links] < time).all(0)]
    links = links[:, graph.pairs.earlier_links(links, torch.full_like(links[0], time - 1)).times == 0]
    return links if graph.directed or graph.bipartite else torch.cat([links, links.flip(0)], dim=1)


def new_partner_metrics(calibrator: Calibrator, snapshots: range) -> list[dict[str, Any]]:
    """For each snapshot, how well ten suggestions find the new partners of the sources that gain any.

    The calibration is fitted before the first snapshot. The sample of snapshots and sources that bounds the cost
    depends on the graph alone, so every method and seed meets the same one.
    """
    graph, calibration = calibrator.graph, calibrator.before(snapshots.start)
    gained = {time: links for time in snapshots if (links := new_links(graph, time)).numel()}
    size = max(1, len(known_partners(graph, snapshots.stop - 1)))
    count = min(len(gained), _MOST_SNAPSHOTS, max(1, _MOST_STATES // size))
    sources_each = max(_FEWEST_SOURCES, _MOST_PAIRS // size) // max(1, count)
    rows = {time: metrics.top_metrics(np.empty((0, metrics.TOP)), np.empty(0)) for time in snapshots}
    for time in np.random.default_rng(_SEED).choice(list(gained), count, replace=False).tolist():
        sources, wanted = gained[time][0].unique(return_counts=True)
        chosen = np.sort(np.random.default_rng((_SEED, time)).permutation(len(sources))[:sources_each])
        sources, candidates = sources[chosen], known_partners(graph, time - 1)
        chances = Chances(calibrator.embeddings, calibration, sources, candidates, time - 1, new_at=time)
        links = gained[time][:, contains(sources, gained[time][0])]
        # A list that its source's likeliest true link cannot enter has no hits, whatever else is on it.
        likeliest = torch.full((len(sources),), -torch.inf, dtype=torch.float64)
        likeliest.scatter_reduce_(0, search(sources, links[0]), chances.of(*links)[0], "amax")
        found = chances.best(sources, metrics.TOP, give_up_above=likeliest + _ROUNDING)
        hits = torch.zeros(len(sources), metrics.TOP, dtype=torch.bool)
        hits[found.row, found.rank] = graph.has_links(sources[found.row], found.partner, time)
        rows[time] = metrics.top_metrics(hits.numpy(), wanted[chosen].numpy())
    return list(rows.values())
