"""What the links strictly before a time say about pairs of nodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_count, check_index, check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.integers import (
    concatenated_ranges,
    count_up,
    distinct,
    divide,
    offsets,
    positions,
    search,
    sort_with_order,
    starts_of_runs,
    take,
)
from dyood.ops.library import Operator, Tensors

TIME_SCALES = 6
ANY, COUNT, LAST_AGE, DECAYED, SERIES_FACTS = 0, 1, 2, 4, 4 + TIME_SCALES  # the columns of a series
END_FACTS, WALK_WEIGHTS = 4, 4
_MOST_PARTNERS, _MOST_EVENTS = 64, 2**29
_WALK_SCALES = [2, 3, 5]


class EventIndex(NamedTuple):
    """Series of links, each in order of time. Its size is linear, and it lives on the device of its links.

    The series are each node's links; if ``directed``, those out of each node, and those into it; then each pair's.

    Attributes:
        counts: ``[entries, 6]`` decayed counts of the series, up to and with each entry.
        time: ``[entries]``.
        rates, walk_rates: the inverses of the time scales, for series and for walks.
        ptr: where each series starts.
        entries: for the nodes' own series: the partner, the entry of their next link, and the partners so far.
        pair_ptr, pair_target: the pairs, by source.
        link: ``[entries]`` each entry's position among the given links.
    """

    counts: Tensor
    time: Tensor
    rates: Tensor
    walk_rates: Tensor
    ptr: Tensor
    entries: Tensor
    pair_ptr: Tensor
    pair_target: Tensor
    link: Tensor
    directed: bool

    @classmethod
    def of(cls, edge_index: Tensor, time: Tensor, num_nodes: int, scales: Tensor, directed: bool = False) -> EventIndex:
        """Index ``[2, E]`` links at ``[E]`` times, in any order. A count fades by 1/e in each of six ``scales``."""
        check_shape("edge_index", edge_index, 2, "E")
        check_shape("time", time, edge_index.shape[1])
        check_shape("scales", scales, TIME_SCALES)
        check_same_device(edge_index=edge_index, time=time)
        check_index("edge_index", edge_index, num_nodes)
        if len(time) >= _MOST_EVENTS:
            raise InputError(f"edge_index has {len(time):,} links, over the limit of {_MOST_EVENTS:,}")
        if not (time.isfinite().all() and (scales > 0).all()):
            raise InputError("time must be finite, and scales positive")
        ends, time = edge_index.long(), time.double()
        ends = ends if directed else ends.sort(0).values
        keys, _, pair = distinct(ends[0] * num_nodes + ends[1])
        link = sort_with_order(pair)[1]  # so that the order of rows has no say among links of one time
        link = take(link, take(time, link).argsort(stable=True))
        (source, target), pair = ends[:, link], take(pair, link)

        node, order = sort_with_order(torch.stack([source, target], 1).flatten())
        partner = take(torch.stack([target, source], 1).flatten(), order)
        series, members = [node], [order // 2]
        for key in (source, target, pair) if directed else (pair,):
            ordered, order = sort_with_order(key)
            series, members = [*series, ordered + len(series) * num_nodes], [*members, order]
        ptr = search(torch.cat(series), count_up((len(series) - 1) * num_nodes + len(keys) + 1, keys))
        link = take(link, torch.cat(members))

        same, order = sort_with_order(node * num_nodes + partner)
        again = positions(~starts_of_runs(same))
        later, earlier = take(order, again), take(order, again - 1)
        following = torch.full_like(node, len(node)).scatter_(0, earlier, later)
        met = offsets(torch.ones_like(node).index_fill_(0, later, 0))
        entries = torch.stack([partner, following, met[1:] - take(take(met, ptr[:num_nodes]), node)], 1).int()

        time, rates = take(time, link), 1 / scales.to(time)
        (counts,) = decayed_sums(time.new_ones(len(time), TIME_SCALES, dtype=torch.float32), time, rates, ptr)
        pair_source, pair_target = divide(keys, num_nodes)
        pair_ptr, walk_rates = search(pair_source, count_up(num_nodes + 1, keys)), F.pad(rates[_WALK_SCALES], (0, 1))
        return cls(counts, time, rates, walk_rates, ptr, entries, pair_ptr, pair_target, link, directed)

    def decayed_means(self, values: Tensor, scale: int) -> Tensor:
        """``[entries, V]`` means of the links' ``[E, V]`` values, weighted as the counts at one scale are."""
        rates = self.rates[scale].repeat(values.shape[1])
        return decayed_sums(take(values.float(), self.link), self.time, rates, self.ptr)[0] / self.counts[:, [scale]]


def fact_count(directed: bool) -> int:
    return (6 if directed else 3) * SERIES_FACTS + 2 * END_FACTS + 2 * WALK_WEIGHTS


def pair_facts(
    index: EventIndex, pairs: Tensor, now: Tensor, most_partners: int = 32, most_links: int = 128
) -> tuple[Tensor, Tensor]:
    """``[n, F]`` facts of ``[2, n]`` pairs from the links before ``now``, and each series' last entry, or -1.

    The series are the pair's, the source's and the target's. If directed they are the pair's, those out of the source
    and into the target, and the same three for the reversed pair. Each gives whether it has a link, how many, the ages
    of the last two, and six decayed counts. Ages are in units of the first scale, and what does not exist is 0.

    Each end then gives its age, its distinct partners, its links since the two last met (that one included), and
    whether the other is its latest partner.

    Last come sums over the walks of two links and of three that do not return to the source. A node leads to the
    ``most_partners`` latest partners among its ``most_links`` latest links. A walk's weight is the product, over its
    links, of ``(1 + age / scale) ** -2`` at three scales, or of ``1 / (1 + rank)`` among those partners.

    Example:
        >>> links, time = torch.tensor([[0, 0, 0], [1, 1, 1]]), torch.tensor([1.0, 4.0, 6.0])
        >>> index = EventIndex.of(links, time, 2, torch.logspace(0, 5, 6))
        >>> pair_facts(index, torch.tensor([[0], [1]]), torch.tensor([6.0]))[0][0, :4].tolist()
        [1.0, 2.0, 2.0, 5.0]
    """
    check_shape("pairs", pairs, 2, "n")
    check_shape("now", now, pairs.shape[1])
    check_same_device(index=index.time, pairs=pairs, now=now)
    check_index("pairs", pairs, len(index.pair_ptr) - 1)
    check_count(1, most_partners=most_partners, most_links=most_links)
    if most_partners > _MOST_PARTNERS:
        raise InputError(f"most_partners must be at most {_MOST_PARTNERS}, got {most_partners}")
    facts, last = _pair_facts(*index[:-2], pairs.long(), now.double(), index.directed, most_partners, most_links)
    return facts, last


def decayed_sums_reference(values: Tensor, time: Tensor, rates: Tensor, ptr: Tensor) -> Tensor:
    """Each entry's sum of its series' values so far, where column c fades as ``exp(-rates[c] * age)``."""
    place, sums, step = count_up(len(time), ptr) - ptr[:-1].repeat_interleave(ptr.diff()), values, 1
    while len(at := positions(place >= step)):
        kept = ((time[at - step] - time[at])[:, None] * rates).exp().to(values)
        sums, step = sums.index_add(0, at, sums[at - step] * kept), 2 * step
    return sums


def pair_facts_reference(*arguments: Any) -> Tensors:
    """With a row for every walk."""
    counts, time, rates, walk_rates, ptr, entries, pair_ptr, pair_target, pairs, now, directed, most, span = arguments
    nodes, (source, target) = len(pair_ptr) - 1, pairs
    moments, rank = time.unique(return_inverse=True)
    keys = count_up(len(ptr) - 1, ptr).repeat_interleave(ptr.diff()) * (len(moments) + 1) + rank
    pair_keys = count_up(nodes, ptr).repeat_interleave(pair_ptr.diff()) * nodes + pair_target
    # Two more rows, so that entries -1 and -2 exist even without links.
    time, counts = F.pad(time, (0, 2)), F.pad(counts, (0, 0, 0, 2))
    partner, following, partners = F.pad(entries.long(), (0, 0, 0, 2)).T

    def before(series: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return ptr[series], search(keys, series * (len(moments) + 1) + search(moments, t))

    def of_pair(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        at, beyond = (search(pair_keys, u * nodes + v + each) for each in (0, 1))
        begin, end = before((3 if directed else 1) * nodes + at, now)
        return begin, torch.where(beyond > at, end, begin)

    def latest(node: Tensor, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        begin, end = before(node, t)
        count = (end - begin).clamp_max(span)
        entry, row = concatenated_ranges(end - 1, count, -1), torch.repeat_interleave(count)
        entry, row = (each[following[entry] >= end[row]] for each in (entry, row))
        place = count_up(len(row), row) - search(row, row)
        entry, row, place = (each[place < most] for each in (entry, row, place))
        by_age = (1 + (t[row] - time[entry])[:, None] * walk_rates[:-1]) ** -2
        return row, partner[entry], torch.cat([by_age, 1 / (1 + place[:, None])], 1)

    own = [before(source, now), before(target, now)]
    if directed:
        series = [
            each
            for u, v, sides in ((source, target, (1, 2)), (target, source, (2, 1)))
            for each in (of_pair(u, v), before(sides[0] * nodes + source, now), before(sides[1] * nodes + target, now))
        ]
    else:
        series = [of_pair(source.minimum(target), source.maximum(target)), *own]
    columns, last = [], torch.stack([torch.where(end > begin, end - 1, -1) for begin, end in series], 1)
    for begin, end in series:
        count, ages = end - begin, [(now - time[end - back]) * (end - begin >= back) for back in (1, 2)]
        faded = (counts[end - 1] * (-ages[0][:, None] * rates).exp()).T * (count > 0)
        columns += [count > 0, count, ages[0] * rates[0], ages[1] * rates[0], *faded]
    met = torch.where(last[:, ::3] >= 0, time[last[:, ::3]], -torch.inf).amax(1)
    for node, other, (begin, end) in zip(pairs, pairs.flip(0), own, strict=True):
        seen, at, since = end > begin, torch.where(end > begin, end - 1, -1), end - before(node, met)[1]
        columns += [(now - time[begin]) * rates[0] * seen, partners[at], since * met.isfinite()]
        columns.append((partner[at] == other) & seen)

    pair, middle, first = latest(source, now)
    step, further, second = latest(middle, now[pair])
    second = second * first[step] * (further != source[pair[step]])[:, None]
    closing, closer, weight = latest(target, now)
    closings, order = sort_with_order(closing * nodes + closer)
    for owner, node, opened in ((pair, middle, first), (pair[step], further, second)):
        at, beyond = (search(closings, owner * nodes + node + each) for each in (0, 1))
        walks = opened[beyond > at] * weight[order[at[beyond > at]]]
        columns += list(time.new_zeros(len(now), WALK_WEIGHTS).index_add_(0, owner[beyond > at], walks).T)
    return torch.stack([column.to(counts) for column in columns], 1), last


def _sum_decayed(values: Tensor, time: Tensor, rates: Tensor, ptr: Tensor) -> Tensors:
    sums, fields = native.allocate(values), dict(values=values, time=time, rates=rates, ptr=ptr)
    native.launch("decayed_sums", values, fields, series=len(ptr) - 1, columns=values.shape[1], sums=sums)
    return [sums]


def _allocate(counts: Tensor, *arguments: Any) -> Tensors:
    now, directed = arguments[-4:-2]
    last = now.new_empty((len(now), 6 if directed else 3), dtype=torch.int64)
    return [counts.new_empty(len(now), fact_count(directed)), last]


def _describe_pairs(*arguments: Any) -> Tensors:
    *index, (source, target), now, directed, most_partners, most_links = arguments
    (facts, last), fields = _allocate(*arguments), dict[str, Any](zip(EventIndex._fields, index, strict=False))
    fields |= dict(source=source, target=target, order=sort_with_order(source)[1], now=now, facts=facts, last=last)
    fields |= dict(nodes=len(fields["pair_ptr"]) - 1, pairs=len(now), directed=int(directed))
    native.launch("pair_facts", facts, fields, most_partners=most_partners, most_links=most_links)
    return facts, last


decayed_sums = Operator(
    "decayed_sums",
    "Tensor values, Tensor time, Tensor rates, Tensor ptr",
    reference=decayed_sums_reference,
    forward=_sum_decayed,
    fake=lambda values, *_: [values.new_empty(values.shape)],
    serves_gpu=lambda *_: True,
)
_pair_facts = Operator(
    "pair_facts",
    ", ".join(f"Tensor {name}" for name in (*EventIndex._fields[:-2], "pairs", "now"))
    + ", bool directed, SymInt most_partners, SymInt most_links",
    reference=pair_facts_reference,
    forward=_describe_pairs,
    fake=_allocate,
    results=2,
    serves_gpu=lambda *_: True,
)
