"""Weighted counts of the short walks between the ends of pairs."""

import torch
from torch import Tensor

from dyood.ops import native
from dyood.ops.integers import concatenated_ranges, count_up, search, sort_with_order
from dyood.ops.library import Operator, Tensors
from dyood.ops.states import States

_MOST_GPU_LINKS = 4096  # they are sorted in shared memory


def pair_walks_reference(
    fading: Tensor, ptr: Tensor, links: Tensor, pairs: Tensor, time: Tensor, most_links: int, most_steps: int
) -> Tensor:
    """``[n, 2, 3]``, with a row for every walk. :meth:`dyood.data.pairs.PairHistory.walks` defines the sums.

    ``links`` has each node's links in order of time, from ``ptr[node]`` on: the partner, the snapshot, the pair's next
    one, and the node's partners so far. ``fading`` has a weight for each age.
    """
    (partner, since, until, degree), nodes = links.long().T, len(ptr) - 1
    keys = States(count_up(nodes, ptr).repeat_interleave(ptr.diff()), since).keys()

    def follow(node: Tensor, now: Tensor, most: Tensor | int) -> tuple[Tensor, ...]:
        """The row, partner and weight of the latest links, without repeats; and each row's count and end."""
        end = search(keys, States(node, now).keys(), "right")
        count = (end - ptr[node]).clamp_max(most)
        link, row = concatenated_ranges(end - count, count), torch.repeat_interleave(count)
        link, row = (each[until[link] > now[row]] for each in (link, row))
        return row, partner[link], fading[(now[row] - since[link]).clamp_max(len(fading) - 1)], count, end

    pair, middle, fade, count, _ = follow(pairs[0], time, most_links)
    step, further, next_fade, _, end = follow(middle, time[pair], (most_steps // count[pair]).clamp_min(1))
    share, one = 1 / degree[end - 1].to(fading), torch.ones_like
    first = torch.stack([one(share), share, share * fade], 1)
    second = first[step] * torch.stack([one(next_fade), one(next_fade), next_fade], 1)
    second *= (further != pairs[0, pair[step]])[:, None]

    closing, last, last_fade, *_ = follow(pairs[1], time, most_links)
    closings, order = sort_with_order(closing * nodes + last)
    walks = fading.new_zeros(len(time), 2, 3)
    for length, (owner, node, weight) in enumerate([(pair, middle, first), (pair[step], further, second)]):
        place = search(closings, owner * nodes + node)
        closed = place < search(closings, owner * nodes + node, "right")
        weight = weight[closed]
        weight[:, 2] *= last_fade[order[place[closed]]]
        walks[:, length].index_add_(0, owner[closed], weight)
    return walks


def _forward(
    fading: Tensor, ptr: Tensor, links: Tensor, pairs: Tensor, time: Tensor, most_links: int, most_steps: int
) -> Tensors:
    walks, nodes = fading.new_empty(len(time), 2, 3), len(ptr) - 1
    fields = dict(ptr=ptr, links=links, nodes=nodes, fading=fading, ages=len(fading), source=pairs[0], target=pairs[1])
    fields |= dict(time=time, order=sort_with_order(time * nodes + pairs[0])[1], pairs=len(time), walks=walks)
    native.launch("pair_walks", fading, fields, most_links=most_links, most_steps=most_steps)
    return [walks]


pair_walks = Operator(
    "pair_walks",
    "Tensor fading, Tensor ptr, Tensor links, Tensor pairs, Tensor time, SymInt most_links, SymInt most_steps",
    reference=pair_walks_reference,
    forward=_forward,
    fake=lambda fading, ptr, links, pairs, *_: [fading.new_empty(pairs.shape[1], 2, 3)],
    serves_gpu=lambda *args: args[5] <= _MOST_GPU_LINKS,
)
