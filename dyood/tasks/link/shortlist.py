"""Top links for many nodes of a large graph: each node's shortlist is scored, in place of all its candidates.

A shortlist has the nodes that short walks reach, and the best by a bilinear imitation of the model. Both lengths are
chosen on a sample of nodes that is ranked in full, so this suits any method. docs/serving.md has the measurements.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.ops.integers import (
    concatenated_ranges,
    contains,
    divide,
    positions,
    search,
    sorted_unique,
    take,
)
from dyood.ops.states import States
from dyood.tasks.link.chances import Chances, Suggestions

_PROBES, _FITTED = 128, 1024  # nodes that are ranked in full, and the side of the grid that the imitation is fitted on
_RECALL = 0.98  # of the probes' lists, which leaves room for the luck of the sample
_LONGEST = 0.25  # of the candidates; ranking them all is quicker than a longer shortlist
_STEPS = (0, 16, 64, 256, 1024)
_GAINS = (1.0, 1.4, 2.0, 3.0)  # the likeliest pairs can lie where the model is steeper than it is on average
_IMITATIONS_PER_PAIR = 400  # that take as long as the model does for one
_PAIRS_AT_ONCE, _IMITATIONS_AT_ONCE, _GROUP = 1 << 22, 1 << 22, 16
_SEED = 5


class _Lengths(NamedTuple):
    """The steps of a node's walks, and how many it takes by imitation from how many of the most popular candidates."""

    pairs: float  # about how many that comes to
    steps: int
    taken: int
    pool: int
    gain: float


@dataclass(frozen=True)
class Shortlists:
    """``source @ target.T`` imitates the log-chances, for the nodes and for the ``popular`` candidates in turn."""

    chances: Chances
    nodes: Tensor
    popular: Tensor
    source: Tensor
    target: Tensor
    lengths: _Lengths

    @classmethod
    def fit(cls, chances: Chances, nodes: Tensor, k: int) -> Shortlists | None:
        """None if no shortlists are both good enough and cheaper than ranking in full."""
        rng = np.random.default_rng(_SEED)
        probes = _some(len(nodes), _PROBES, rng)
        popularity, row, column = _rank_in_full(chances, nodes[probes], max(k, 10))
        popularity, order = popularity.sort(descending=True, stable=True)
        popular, column = chances.candidates[order], order.argsort()[column]
        source, target = _imitation(chances, nodes, popular, rng)
        wanted = row * chances.graph.num_nodes + popular[column]
        walks = {steps: sorted_unique(_walked(chances, nodes[probes], steps)) for steps in _STEPS}
        options = []
        for gain in _GAINS:
            imitated = (popularity + gain * (target @ each) for each in source[probes])
            place = torch.cat([(each > each[column[row == i], None]).sum(1) for i, each in enumerate(imitated)])
            for (steps, walked), pool in product(walks.items(), _halvings(len(popular))):
                needed = place.where(column < pool, len(popular)).masked_fill(contains(walked, wanted), 0)
                taken = k + 1 + int(needed.double().quantile(_RECALL)) if len(needed) else k
                pairs = len(walked) / len(probes) + taken + pool / _IMITATIONS_PER_PAIR
                options.append(_Lengths(pairs, steps, min(taken, pool), pool, gain))
        if (best := min(options)).pairs > _LONGEST * len(popular):
            return None
        target = torch.cat([target, popularity[:, None]], dim=1)[: best.pool]
        return cls(chances, nodes, popular, F.pad(best.gain * source, (0, 1), value=1.0), target, best)

    def best(self, k: int) -> Iterator[tuple[int, Suggestions]]:
        """Each node's ``k`` likeliest of its shortlist. Yields some nodes at a time, with their number."""
        chances, size = self.chances, self.chances.graph.num_nodes
        for rows in torch.arange(len(self.nodes)).split(max(1, int(_PAIRS_AT_ONCE / self.lengths.pairs))):
            nodes = self.nodes[rows]
            imitated = torch.arange(len(rows))[:, None] * size + self.popular[self._imitated(rows)]
            listed = torch.cat([imitated.flatten(), _walked(chances, nodes, self.lengths.steps)])
            found = _likeliest(chances, nodes, *divide(sorted_unique(listed), size), k)
            # Where earlier partners have filled a shortlist, only the full ranking can tell whether there are more.
            short = torch.bincount(found.row, minlength=len(rows)) < k
            parts = [Suggestions(*(each[~short[found.row]] for each in found))]
            for some in positions(short).split(_PROBES):
                again = chances.best(nodes[some], k)
                parts.append(again._replace(row=some[again.row]))
            found = Suggestions.joined(parts)
            yield len(rows), found._replace(row=rows[found.row])

    def _imitated(self, rows: Tensor) -> Tensor:
        """``[rows, taken]`` positions in ``popular``."""
        parts = rows.split(max(32, _IMITATIONS_AT_ONCE // len(self.target)))
        return torch.cat([_largest(self.source[part] @ self.target.T, self.lengths.taken) for part in parts])


def _some(count: int, most: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(np.sort(rng.choice(count, min(count, most), replace=False)))


def _halvings(count: int) -> list[int]:
    return [count >> times for times in range(max(1, count.bit_length() - 8))]


def _rank_in_full(chances: Chances, probes: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each candidate's median log-chance, and the row and column of each entry of the probes' lists."""
    medians, values, columns = [], [], []
    for tried in torch.arange(len(chances.candidates)).split(512):
        log_chance = chances.of(probes[:, None], chances.candidates[tried])[0].float()
        medians.append(_known(log_chance).nanmedian(0).values)
        best = log_chance.topk(min(k, len(tried)))
        values.append(best.values)
        columns.append(tried[best.indices])
    best = torch.cat(values, dim=1).topk(min(k, len(chances.candidates)))
    row, rank = best.values.isfinite().nonzero().T
    return torch.cat(medians).nan_to_num(), row, torch.cat(columns, dim=1).gather(1, best.indices)[row, rank]


def _known(log_chance: Tensor) -> Tensor:
    return log_chance.where(log_chance.isfinite(), torch.nan)


def _imitation(chances: Chances, nodes: Tensor, candidates: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Vectors whose inner products are the least-squares fit of how far log-chances are from their nodes' means."""
    sides, features = [], len(chances.model.scaler.mean)
    for each in (nodes, candidates):
        z = chances.embeddings(each).cpu()
        # Some encoders begin with the node's own features, whose cosine their heads take.
        z = torch.cat([z, F.normalize(z[:, :features])], dim=1)
        chosen = _some(len(each), max(_FITTED, 2 * z.shape[1]), rng)
        z -= z[chosen].mean(0)
        sides.append((z, each[chosen], torch.linalg.pinv(z[chosen], rtol=1e-3)))
    (source, rows, from_rows), (target, columns, from_columns) = sides
    grid = _known(chances.of(rows[:, None], columns)[0].float())
    grid = grid - grid.nanmean(0)
    grid = (grid - grid.nanmean(1, keepdim=True)).nan_to_num()
    source = source @ (from_rows @ grid @ from_columns.T)
    # Only the directions that matter are kept, since every pair pays for each.
    spread = torch.linalg.qr(target[:: 1 + len(target) // (8 * _FITTED)], mode="r").R
    _, size, axes = torch.linalg.svd(source[:: 1 + len(source) // (8 * _FITTED)] @ spread.T, full_matrices=False)
    axes = axes[size > size[0] / 50]
    return source @ (spread.T @ axes.T), target @ (torch.linalg.pinv(spread, rtol=1e-4) @ axes.T)


def _largest(values: Tensor, count: int) -> Tensor:
    """The columns of each row's largest. Those lie in the groups with the largest maxima, which are quicker to find."""
    groups = values.shape[1] // _GROUP
    if groups < 4 * count:
        return values.topk(count, sorted=False).indices
    best = values[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1).topk(count, sorted=False).indices
    members = (best[:, None] + groups * torch.arange(_GROUP)[:, None]).flatten(1)
    members = torch.cat([members, torch.arange(groups * _GROUP, values.shape[1]).expand(len(values), -1)], dim=1)
    return members.gather(1, values.gather(1, members).topk(count, sorted=False).indices)


def _walked(chances: Chances, nodes: Tensor, steps: int) -> Tensor:
    """``row * N + candidate`` of where walks along the latest links lead. Each length of walk has ``steps`` at most."""
    graph, row, found = chances.graph, torch.arange(len(nodes)), []
    is_candidate = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill_(0, chances.candidates, True)
    for _ in range(3):
        begin, end = graph.history.bounds(States(nodes, torch.full_like(nodes, chances.time)).keys())
        count = (end - begin).minimum(take(steps // torch.bincount(row).clamp_min(1), row))
        nodes = States.of(take(graph.history.source, concatenated_ranges(end - count, count))).node
        row = row.repeat_interleave(count)
        found.append(take(nodes.add(row, alpha=graph.num_nodes), positions(take(is_candidate, nodes))))
    return torch.cat(found if graph.bipartite else found[:2])


def _likeliest(chances: Chances, nodes: Tensor, row: Tensor, partner: Tensor, k: int) -> Suggestions:
    """The best ``k`` of each row's listed partners. The rows are sorted."""
    log_chance, logit = chances.of(take(nodes, row), partner)
    start = search(row, torch.arange(len(nodes) + 1))
    table = log_chance.new_full((len(nodes), max(k, int(start.diff().max()))), -torch.inf)
    table[row, torch.arange(len(row)) - take(start, row)] = log_chance
    best = table.topk(k)
    at, rank = best.values.isfinite().nonzero().T
    chosen = start[at] + best.indices[at, rank]
    return Suggestions(at, rank, partner[chosen], log_chance[chosen].exp(), logit[chosen])
