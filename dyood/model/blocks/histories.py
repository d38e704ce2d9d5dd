"""The earlier states of a node, for encoders with a memory.

A state's history runs from its node's first link to its own snapshot, through any idle ones. Before that first link, it
is the state alone. So empty snapshots before a node appears cost nothing and change nothing.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_heads
from dyood.data.graph import DynamicGraph
from dyood.nn.attention import time_encoding
from dyood.ops import CompactNeighborhood, EdgeHistory, disentangled_attention
from dyood.ops.integers import concatenated_ranges, distinct, offsets
from dyood.ops.states import States


class Packing(NamedTuple):
    """Histories packed step by step, longest first: step i holds the first ``sizes[i]`` of them.

    ``rows`` are the places of the states that were asked for.
    """

    sizes: list[int]
    rows: Tensor


class Recall(NamedTuple):
    """Each state's own history as an attention index, and the time code of every state in those histories."""

    hood: CompactNeighborhood
    code: Tensor


def ages(graph: DynamicGraph, states: States) -> Tensor:
    """The number of earlier states in each state's history."""
    return (states.time - graph.first_seen[states.node]).clamp_min(0)


def pack_histories(graph: DynamicGraph, states: States, device: torch.device) -> tuple[States, Packing]:
    """The states of the histories, in packed order.

    Example:
        >>> graph = DynamicGraph(torch.tensor([[0], [1]]), torch.tensor([1]), num_nodes=3, num_snapshots=4)
        >>> past, packing = pack_histories(graph, States(torch.tensor([2, 0]), torch.tensor([3, 3])), "cpu")
        >>> past.node.tolist(), past.time.tolist(), packing.sizes, packing.rows.tolist()
        ([0, 2, 0, 0], [1, 3, 2, 3], [2, 1, 1], [1, 3])
    """
    first, length, history, age = _distinct_histories(graph, states)
    order = length.argsort(descending=True, stable=True)
    sizes = length.bincount(minlength=2)[1:].flip(0).cumsum(0).flip(0)
    keys = first[order][concatenated_ranges(torch.zeros_like(sizes), sizes)] + torch.repeat_interleave(sizes)
    rows = offsets(sizes)[age] + order.argsort()[history]
    return States.of(keys), Packing(sizes.tolist(), rows.to(device))


def time_code(time: Tensor, width: int) -> Tensor:
    """``[n, width]`` sinusoids of some snapshots' indices."""
    return time_encoding(int(time.numpy().max(initial=0)) + 1, width, torch.empty(0))[time]


class TemporalAttention(nn.Module):
    """DySAT's temporal layer: ``e + o + relu(linear(o))``, where ``e = h + time code`` and ``o`` is multi-head
    self-attention over the state's history. It runs on dyood's fused attention, so it stores nothing per pair."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        check_heads(width, heads)
        self.width, self.heads = width, heads
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.output = nn.Linear(width, width)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> tuple[States, Recall]:
        """The states to supply, which begin with those asked for, and the index."""
        first, length, history, age = _distinct_histories(graph, states)
        # A graph in which each history is a node that links to itself at every step.
        owner, step = torch.repeat_interleave(length), concatenated_ranges(torch.zeros_like(length), length)
        hood = EdgeHistory(owner.expand(2, -1), step, len(first), graph.num_snapshots).select(history, age)
        past = States.of(first[hood.key_node] + hood.key_time)
        return past, Recall(hood.to(device), time_code(past.time, self.width).to(device))

    def forward(self, h: Tensor, recall: Recall) -> Tensor:
        every = h + recall.code
        own = every[: recall.hood.query_shape[0]]
        q, k, v = (x.unflatten(1, (self.heads, -1)) for x in (self.query(own), self.key(every), self.value(every)))
        attended = disentangled_attention(q, k, v, recall.hood)[0].flatten(1)
        return own + attended + F.relu(self.output(attended))


def _distinct_histories(graph: DynamicGraph, states: States) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each distinct history's first key and length, then each state's history and place in it."""
    age = ages(graph, states)
    first, _, history = distinct(states.keys() - age)
    return first, torch.zeros_like(first).scatter_reduce_(0, history, age + 1, "amax"), history, age
