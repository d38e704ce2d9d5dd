"""The earlier states of a node, for encoders with a memory.

A state's history runs from its node's first link to its own snapshot, through any idle ones. Before that first link, it
is the state alone. So empty snapshots before a node appears cost nothing and change nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_heads
from dyood.data.graph import DynamicGraph, States
from dyood.methods.snapshots import state_keys, states_of
from dyood.nn.attention import time_encoding
from dyood.ops import CompactNeighborhood, EdgeHistory, disentangled_attention
from dyood.sorting import Integers, concatenated_ranges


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


def ages(graph: DynamicGraph, states: States) -> Integers:
    """The number of earlier states in each state's history."""
    return (states.time - graph.first_seen[states.node]).clamp_min(0).numpy()


def pack_histories(graph: DynamicGraph, states: States, device: torch.device) -> tuple[States, Packing]:
    """The states of the histories, in packed order.

    Example:
        >>> graph = DynamicGraph(torch.tensor([[0], [1]]), torch.tensor([1]), num_nodes=3, num_snapshots=4)
        >>> past, packing = pack_histories(graph, States(torch.tensor([2, 0]), torch.tensor([3, 3])), "cpu")
        >>> past.node.tolist(), past.time.tolist(), packing.sizes, packing.rows.tolist()
        ([0, 2, 0, 0], [1, 3, 2, 3], [2, 1, 1], [1, 3])
    """
    first, length, history, age = _distinct_histories(graph, states)
    order = np.argsort(-length, kind="stable")
    sizes = np.bincount(length, minlength=2)[:0:-1].cumsum()[::-1]
    keys = first[order][concatenated_ranges(np.zeros_like(sizes), sizes)] + np.repeat(np.arange(len(sizes)), sizes)
    rows = (sizes.cumsum() - sizes)[age] + np.argsort(order)[history]
    return states_of(keys), Packing(sizes.tolist(), torch.from_numpy(rows).to(device))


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
        owner = torch.from_numpy(np.repeat(np.arange(len(first)), length))
        step = torch.from_numpy(concatenated_ranges(np.zeros_like(length), length))
        loops = EdgeHistory(owner.expand(2, -1), step, len(first), int(length.max(initial=1)))
        hood = loops.select(torch.from_numpy(history), torch.from_numpy(age))
        past = states_of(first[hood.key_node.numpy()] + hood.key_time.numpy())
        return past, Recall(hood.to(device), time_code(past.time, self.width).to(device))

    def forward(self, h: Tensor, recall: Recall) -> Tensor:
        every = h + recall.code
        own = every[: recall.hood.query_shape[0]]
        q, k, v = (x.unflatten(1, (self.heads, -1)) for x in (self.query(own), self.key(every), self.value(every)))
        attended = disentangled_attention(q, k, v, recall.hood)[0].flatten(1)
        return own + attended + F.relu(self.output(attended))


def _distinct_histories(graph: DynamicGraph, states: States) -> tuple[Integers, Integers, Integers, Integers]:
    """Each distinct history's first key and length, then each state's history and place in it."""
    age = ages(graph, states)
    first, history = np.unique(state_keys(states) - age, return_inverse=True)
    length = np.zeros_like(first)
    np.maximum.at(length, history, age + 1)
    return first, length, history, age
