"""Ranking a node's partners among all known nodes, for suggestions and for their metrics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.model import Model
from dyood.model.protocols import Samples
from dyood.model.scorer import Scorer
from dyood.ops.integers import concatenated_ranges, sorted_unique
from dyood.tasks import metrics
from dyood.tasks.link.calibration import Calibration, Calibrator

_PAIRS_AT_ONCE = 1 << 18
# What the metrics of one part of the split may cost: pairs scored, and states embedded.
_MOST_PAIRS, _MOST_STATES = 1 << 21, 1 << 17
_MOST_SNAPSHOTS, _FEWEST_SOURCES = 32, 32
_SEED = 4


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


def known_partners(graph: DynamicGraph, time: int, from_targets: bool = False) -> Tensor:
    """The nodes with a link up to a snapshot; in a bipartite graph, those of the other side."""
    known = (graph.first_seen <= time).nonzero().flatten()
    return known if graph.num_sources is None else known[(known < graph.num_sources) == from_targets]


@dataclass(frozen=True)
class Ranker:
    model: Model
    graph: DynamicGraph
    calibration: Calibration
    batch_size: int = 0

    def best(
        self, nodes: Tensor, candidates: Tensor, time: int, k: int, new_at: int | None, from_targets: bool = False
    ) -> Iterator[tuple[int, Suggestions]]:
        """Each node's ``k`` likeliest partners among the sorted ``candidates``, from the states of snapshot ``time``.

        Yields a few nodes at a time, with their number. Pairs with a link before snapshot ``new_at`` are left out.
        """
        graph, calibration, both = self.graph, self.calibration, torch.cat([candidates, nodes])
        samples = Samples.at(graph, both[None], torch.full_like(both, time))
        candidate_rows, node_rows = samples.rows[0].split([len(candidates), len(nodes)])
        scorer = Scorer(self.model, graph, samples.states, self.batch_size)
        z, log_active = scorer.embed(), calibration.log_active(graph, samples.states)
        past = graph.edge_index[:, : graph.ptr[time + 1 if new_at is None else new_at]]
        past = past if graph.directed else torch.cat([past, past.flip(0)], dim=1)
        past = past[:, torch.isin(past[0], nodes) & torch.isin(past[1], candidates)]
        owner, partner = np.divmod(sorted_unique(past[0] * graph.num_nodes + past[1]).numpy(), graph.num_nodes)
        first, last = (np.searchsorted(owner, nodes.numpy(), side=side) for side in ("left", "right"))
        column = np.searchsorted(candidates.numpy(), partner)

        for chunk in torch.arange(len(nodes)).split(max(1, _PAIRS_AT_ONCE // max(1, len(candidates)))):
            pairs = torch.stack(torch.meshgrid(node_rows[chunk], candidate_rows, indexing="ij")).flatten(1)
            logits = scorer.logits(replace(samples, rows=pairs.flip(0) if from_targets else pairs), z)
            metrics.check_scores(logits.numpy())
            logits = logits.view(len(chunk), len(candidates))
            repeat, start = np.zeros(logits.shape, bool), first[chunk.numpy()]
            count = last[chunk.numpy()] - start
            repeat[
                np.repeat(np.arange(len(chunk)), count),
                column[concatenated_ranges(torch.from_numpy(start), torch.from_numpy(count)).numpy()],
            ] = True
            ends = log_active[node_rows[chunk], None] + log_active[candidate_rows]
            log_chance = calibration.log_chance(logits, torch.from_numpy(repeat), ends)
            barred = (nodes[chunk, None] == candidates) | torch.from_numpy(repeat & (new_at is not None))
            best, position = log_chance.masked_fill_(barred, -torch.inf).topk(min(k, len(candidates)))
            at, rank = best.isfinite().nonzero().T
            chosen = position[at, rank]
            yield len(chunk), Suggestions(chunk[at], rank, candidates[chosen], best[at, rank].exp(), logits[at, chosen])


def new_links(graph: DynamicGraph, time: int) -> Tensor:
    """A snapshot's first links between nodes that had links before. An undirected one is given from both ends."""
    links = graph.links(time)
    links = links[:, (graph.first_seen[links] < time).all(0)]
    links = links[:, graph.pairs.earlier_links(links, torch.full_like(links[0], time - 1)).times == 0]
    return links if graph.directed or graph.bipartite else torch.cat([links, links.flip(0)], dim=1)


def new_partner_metrics(model: Model, graph: DynamicGraph, snapshots: range, batch_size: int) -> list[dict[str, Any]]:
    """For each snapshot, how well ten suggestions find the new partners of the sources that gain any.

    The calibration is fitted before the first snapshot. The sample of snapshots and sources that bounds the cost
    depends on the graph alone, so every method and seed meets the same one.
    """
    ranker = Ranker(model, graph, Calibrator(model, graph, batch_size).before(snapshots.start), batch_size)
    gained = {time: links for time in snapshots if (links := new_links(graph, time)).numel()}
    size = max(1, len(known_partners(graph, snapshots.stop - 1)))
    count = min(len(gained), _MOST_SNAPSHOTS, max(1, _MOST_STATES // size))
    sources_each = max(_FEWEST_SOURCES, _MOST_PAIRS // size) // max(1, count)
    rows = {time: metrics.top_metrics(np.empty((0, metrics.TOP)), np.empty(0)) for time in snapshots}
    for time in np.random.default_rng(_SEED).choice(list(gained), count, replace=False).tolist():
        sources, wanted = gained[time][0].unique(return_counts=True)
        chosen = np.sort(np.random.default_rng((_SEED, time)).permutation(len(sources))[:sources_each])
        sources, candidates = sources[chosen], known_partners(graph, time - 1)
        found = Suggestions.joined([part for _, part in ranker.best(sources, candidates, time - 1, metrics.TOP, time)])
        hits = torch.zeros(len(sources), metrics.TOP, dtype=torch.bool)
        hits[found.row, found.rank] = graph.has_links(sources[found.row], found.partner, time)
        rows[time] = metrics.top_metrics(hits.numpy(), wanted[chosen].numpy())
    return list(rows.values())
