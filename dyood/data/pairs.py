"""What a graph's past says about pairs of nodes: their own earlier links, and the short walks between them."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_count, check_index, check_shape
from dyood.data.links import Events, Links
from dyood.data.splice import Splice
from dyood.ops import EdgeHistory
from dyood.ops.integers import (
    concatenated_ranges,
    count_up,
    divide,
    offsets,
    positions,
    search,
    sort_with_order,
    sorted_unique,
    starts_of_runs,
    take,
)
from dyood.ops.latest_rows import UNFADED, latest_rows
from dyood.ops.pair_walks import pair_walks
from dyood.ops.resident import resident
from dyood.ops.states import MAX_SNAPSHOTS, States

_HALF_LIFE = 2  # in snapshots
_FADING = 0.5 ** (torch.arange(16 * _HALF_LIFE, dtype=torch.float32) / _HALF_LIFE)


class EarlierLinks(NamedTuple):
    """In how many snapshots each pair was linked, and ``1 / (1 + snapshots since the last)``, or 0 if in none."""

    times: Tensor
    recency: Tensor


class PairHistory:
    """Answers for ``[2, n]`` pairs, each from the snapshots up to its own ``time``. Memory is O(links).

    A pair's answer is on its device, and does not depend on the other pairs.
    Degrees and walks ignore the direction of links.

    Example:
        >>> from dyood.data import DynamicGraph
        >>> history = DynamicGraph(torch.tensor([[0, 1, 0], [1, 2, 1]]), torch.tensor([0, 1, 2])).pairs
        >>> pairs, time = torch.tensor([[0, 0, 0], [1, 2, 2]]), torch.tensor([1, 0, 1])
        >>> history.earlier_links(pairs, time).recency.tolist()
        [0.5, 0.0, 0.0]
        >>> history.walks(pairs, time)[:, 0, 0].tolist()  # common neighbours
        [0.0, 0.0, 1.0]
    """

    def __init__(self, links: Links) -> None:
        self._nodes, self._snapshots, self._directed = links.num_nodes, links.num_snapshots, links.directed
        self._history = links.history
        pair, order = sort_with_order(links.link_keys(links.edge_index[0], links.edge_index[1], 0))
        # A leading -1 stands for "no link".
        self._keys = torch.cat([pair.new_tensor([-1]), pair * self._snapshots + take(links.edge_time, order)])
        place = count_up(len(pair), pair)
        self._ordinal = F.pad(place + 1 - (place * starts_of_runs(pair)).cummax(0).values, (1, 0)).float()[:, None]
        self._repeats = torch.empty_like(order, dtype=torch.bool).scatter_(0, order, self._ordinal[1:, 0] > 1)

    def extended(self, links: Links, fresh: Events) -> PairHistory:
        """The same for ``links``, which are these and the ``fresh`` ones. Only their pairs and ends are redone."""
        new, keys = copy.copy(self), self._keys
        new._nodes, new._snapshots, new._history = links.num_nodes, links.num_snapshots, links.history
        if (new._nodes, new._snapshots) != (self._nodes, self._snapshots):
            pair = keys.numpy() // self._snapshots
            moved = pair + pair // max(1, self._nodes) * (new._nodes - self._nodes)
            keys = torch.from_numpy(keys.numpy() - pair * self._snapshots + moved * new._snapshots)
            keys[0] = -1
        pair = links.keys_of(fresh) % new._nodes**2
        splice, added = Splice.of(keys, pair * new._snapshots + fresh.edge_time)
        new._keys = splice(keys, added)
        if not len(added):
            return new
        pair = sorted_unique(pair)
        first, last = (search(new._keys, (pair + step) * new._snapshots) for step in (0, 1))
        rows, ordinal = (concatenated_ranges(start, last - first) for start in (first, torch.ones_like(first)))
        new._ordinal = splice(self._ordinal).index_copy_(0, rows, ordinal.float()[:, None])
        pair, time = divide(new._keys[rows], new._snapshots)
        landed = search(links.keys, links.keys_of(fresh))
        new._repeats = Splice(landed - count_up(len(landed), landed), len(self._repeats))(self._repeats)
        new._repeats[search(links.keys, time * new._nodes**2 + pair)] = ordinal > 1
        if "_past_links" in vars(self):
            ends, ptr = sorted_unique(fresh.edge_index.flatten()), new._history.ptr
            edges = concatenated_ranges(ptr[ends], ptr[ends + 1] - ptr[ends])
            # Any place among a node's edges will do for its new ones, since all of them are written again.
            start, stop = (self._history.ptr[(ends + step).clamp_max(self._nodes)] for step in (0, 1))
            gained = start.repeat_interleave(ptr[ends + 1] - ptr[ends] - (stop - start))
            new._past_links = Splice(gained, len(self._past_links))(self._past_links)
            if len(gained):
                new._past_links[edges] = _past_links(new._history.subset(edges))
        return new

    def repeats(self) -> Tensor:
        """``[E]`` whether each link's pair was also linked in an earlier snapshot."""
        return self._repeats

    @cached_property
    def _past_links(self) -> Tensor:
        return _past_links(self._history)

    def first_links(self) -> Tensor:
        """The positions in the history of each pair's first edges."""
        (node, _), (_, _, _, degree) = States.of(self._history.target), self._past_links.T
        return positions(starts_of_runs(node) | starts_of_runs(degree))

    def _checked(self, pairs: Tensor, time: Tensor, ordered: bool) -> tuple[Tensor, Tensor]:
        check_shape("pairs", pairs, 2, "n")
        check_shape("time", time, pairs.shape[1])
        if pairs.is_cpu:  # the GPU's kernels check for themselves
            check_index("pairs", pairs, self._nodes)
            check_index("time", time, self._snapshots)
        source, target = pairs = pairs.long()
        return pairs if ordered else torch.stack([source.minimum(target), source.maximum(target)]), time.long()

    def earlier_links(self, pairs: Tensor, time: Tensor) -> EarlierLinks:
        """``[n]`` facts of each pair's own links; in a directed graph, of those from its source to its target."""
        (source, target), now = self._checked(pairs, time, self._directed)
        origin = (source * self._nodes + target) * self._snapshots
        times, gap = latest_rows(self._keys, self._ordinal, UNFADED, origin, now, self._snapshots - 1)
        return EarlierLinks(times[:, 0], (gap >= 0) / (1 + gap.clamp_min(0)))

    def walks(self, pairs: Tensor, time: Tensor, most_links: int = 1024, most_steps: int = 1 << 17) -> Tensor:
        """``[n, 2, 3]`` sums over the walks of two links (common neighbours) and of three, in three weightings.

        Walks start at the pair's lower-numbered node and do not return to it. A walk counts 1, or 1 / the degree of the
        node after its start (resource allocation; Zhou, Lü and Zhang, 2009), or that share halved for every two
        snapshots of age of each of its links.

        Two limits bound the cost at hubs: each end follows its ``most_links`` latest links, and the middle links of the
        walks from one start are its partners' latest, ``most_steps`` in all.
        """
        check_count(1, most_links=most_links, most_steps=most_steps)
        index = (resident(each, pairs.device) for each in (_FADING, self._history.ptr, self._past_links))
        return pair_walks(*index, *self._checked(pairs, time, False), most_links, most_steps)[0]


def _past_links(history: EdgeHistory) -> Tensor:
    """For each edge of the history: its partner, its snapshot, its pair's next one, and the partners so far."""
    (node, time), partner = States.of(history.target), States.of(history.source).node
    pair, order = sort_with_order(node * history.num_nodes + partner)
    again = positions(~starts_of_runs(pair))
    later, earlier = take(order, again), take(order, again - 1)
    until = torch.full_like(time, MAX_SNAPSHOTS).scatter_(0, earlier, take(time, later))
    partners = offsets(torch.ones_like(time).index_fill_(0, later, 0))
    degree = partners[1:] - take(take(partners, history.ptr), node)
    return torch.stack([column.int() for column in (partner, time, until, degree)], 1)
