"""Training links in blocks whose states never change, with fresh negatives from tensor code on any device.

A block holds a few *pieces*, each some links of one snapshot. Every candidate node of the snapshot is at home in one of
its pieces, and a piece's negatives join two of its own nodes. So a block is planned once, and each node is as likely to
be in a negative as if the snapshot were whole.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.negatives import NegativeSampler
from dyood.model.protocols import Samples
from dyood.ops.integers import concatenated_ranges, distinct, offsets, search, sort, sort_with_order, take
from dyood.ops.states import States

_PIECES = 4  # in a block, so that a step sees several snapshots
_SMALLEST_PIECE = 256


class _FreePairs(NamedTuple):
    """Numbers the unlinked pairs of all pieces. A cell is a node with one of the run of nodes that it may link to."""

    first_cell: Tensor  # of each node
    first_target: Tensor
    free_before: Tensor  # for each linked cell, the free ones before it
    row: Tensor  # each node's row in its block

    def at(self, number: Tensor) -> Tensor:
        cell = number + search(self.free_before, number, "right")
        source = search(self.first_cell, cell, "right") - 1
        return self.row[torch.stack([source, cell + take(self.first_target, source)])]


class _ListedPairs(NamedTuple):
    rows: Tensor

    def at(self, number: Tensor) -> Tensor:
        return self.rows[:, number]


@dataclass(frozen=True, eq=False)
class LinkBlock:
    """Each negative has a stretch of its piece's free pairs to itself, which a draw rotates. So none repeats."""

    graph: DynamicGraph
    states: States
    positives: Tensor
    target: Tensor
    free: _FreePairs | _ListedPairs
    stretches: Tensor  # for each negative: its piece, and that one's first pair and size; its own start and length
    environment: Tensor | None
    donors: Tensor  # for each negative: where the links of its piece start, and their number

    varies = True

    @property
    def fixed(self) -> int:
        return self.positives.shape[1]

    def draw(self, rng: np.random.Generator) -> Samples:
        generator = torch.Generator(self.target.device).manual_seed(int(rng.integers(2**62)))
        piece, first, size, start, length = self.stretches
        own, turn, donor = torch.randint(2**62, (3, len(piece)), generator=generator, device=piece.device)
        negatives = self.free.at((own % length + start + take(turn, piece)) % size + first)
        environment = self.environment
        if environment is not None:  # a negative takes the group of a random link
            environment = torch.cat([environment, take(environment, self.donors[0] + donor % self.donors[1])])
        return Samples(self.graph, self.states, torch.cat([self.positives, negatives], 1), self.target, environment)


def link_blocks(
    graph: DynamicGraph, sampler: NegativeSampler, environment: Tensor | None, count: int, device: torch.device
) -> list[LinkBlock]:
    """The sampler's links, with their ``environment``, in ``count`` even blocks, or one for each link."""
    generator = torch.Generator().manual_seed(0)
    piece, block_of = _cut(sampler, min(count, sampler.positives.shape[1]), generator)
    piece, order = sort_with_order(piece)
    positives, links = sampler.positives[:, order], piece.bincount()
    environment = None if environment is None else environment[order]
    home = _homes(sampler.time, positives, piece, generator)
    if sampler.kind == "historical":
        listed = sampler.listed[:, sort_with_order(home[sampler.listed[0]])[1]]
        pairs_ptr, candidates = offsets(home[listed[0]].bincount(minlength=len(links))), listed.T
        candidate_ptr = pairs_ptr
    else:
        _, candidates = sort_with_order(home)
        candidate_ptr = offsets(home.bincount(minlength=len(links)))
        first_cell, first_target, free_before, pairs_ptr = _number_cells(
            graph, sampler, home, candidates, candidate_ptr
        )

    link_ptr, pieces = offsets(links), offsets(block_of.bincount()).tolist()
    rows, parts = torch.empty_like(candidates), []
    for low, high in pairwise(pieces):
        own, at_home = slice(*link_ptr[[low, high]].tolist()), slice(*candidate_ptr[[low, high]].tolist())
        used, _, row = distinct(torch.cat([positives[:, own].flatten(), candidates[at_home].flatten()]))
        ends = 2 * (own.stop - own.start)
        rows[at_home] = row[ends:].view_as(rows[at_home])
        parts.append((used, row[:ends].view(2, -1), own, low, high))
    free: _FreePairs | _ListedPairs
    if sampler.kind == "historical":
        free = _ListedPairs(rows.T.to(device))
    else:
        free = _FreePairs(*(each.to(device) for each in (first_cell, first_target, free_before, rows)))

    def block(used: Tensor, linked: Tensor, own: slice, low: int, high: int) -> LinkBlock:
        sizes = pairs_ptr[low : high + 1].diff()
        counts = links[low:high].minimum(sizes)
        of, place = torch.repeat_interleave(counts), concatenated_ranges(torch.zeros_like(counts), counts)
        size, whole, rest = sizes[of], sizes[of] // counts[of], sizes[of] % counts[of]
        start, end = (each * whole + each * rest // counts[of] for each in (place, place + 1))
        stretches = torch.stack([offsets(counts)[of], pairs_ptr[low + of], size, start, end - start])
        donors = torch.stack([link_ptr[low + of] - own.start, links[low + of]])[:, : 0 if environment is None else None]
        target = (torch.arange(linked.shape[1] + len(of)) < linked.shape[1]).float()
        states = States(take(sampler.node, used), take(sampler.time, used) - 1)
        groups = None if environment is None else environment[own].to(device)
        linked, target, stretches, donors = (each.to(device) for each in (linked, target, stretches, donors))
        return LinkBlock(graph, states, linked, target, free, stretches, groups, donors)

    return [block(*part) for part in parts]


def _cut(sampler: NegativeSampler, blocks: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each link's piece, and each piece's block. A source's links stay together, since they share its neighbours."""
    source, total = sampler.positives[0], sampler.positives.shape[1]
    time, place = take(sampler.time, source), torch.arange(total)
    if blocks == 1:
        piece = distinct(time)[2]
        return piece, torch.zeros(int(piece.max()) + 1, dtype=torch.int64)
    nodes = len(sampler.node)
    _, order = sort_with_order(time * nodes + take(torch.randperm(nodes, generator=generator), source))
    size = max(_SMALLEST_PIECE, total // (blocks * _PIECES))
    _, counts = time.unique_consecutive(return_counts=True)
    first, count = (each.repeat_interleave(counts) for each in (offsets(counts)[:-1], counts))
    part = distinct(first + (place - first) * ((count + size - 1) // size) // count)[2]
    part, dealt = sort_with_order(take(torch.randperm(int(part.max()) + 1, generator=generator), part))
    block = place * blocks // total
    _, start, piece = distinct(part * blocks + block)
    return torch.empty_like(piece).scatter_(0, take(order, dealt), piece), take(block, start)


def _homes(time: Tensor, positives: Tensor, piece: Tensor, generator: torch.Generator) -> Tensor:
    """Each candidate's piece: that of a random one of its links, or without any, of its snapshot's."""
    when, by_time = sort_with_order(take(time, positives[0]))
    first, end = search(when, time), search(when, time, "right")
    link = take(by_time, first + torch.randint(2**62, time.shape, generator=generator) % (end - first))
    lots = torch.randint(2**30, (positives.numel(),), generator=generator) << 32 | torch.arange(len(piece)).repeat(2)
    return take(piece, link.scatter_reduce_(0, positives.flatten(), lots, "amax", include_self=False) & 0xFFFFFFFF)


def _number_cells(
    graph: DynamicGraph, sampler: NegativeSampler, home: Tensor, members: Tensor, ptr: Tensor
) -> tuple[Tensor, ...]:
    """The first three columns of ``_FreePairs``, for the candidates in order of home, and each piece's first pair."""
    place, piece = torch.arange(len(members)), take(home, members)
    first, end = take(ptr, piece), take(ptr, piece + 1)
    if graph.num_sources is not None:
        is_source = take(sampler.node, members) < graph.num_sources
        sources = offsets(is_source.long())
        first = torch.where(is_source, first + take(sources, end) - take(sources, first), end)
    elif not graph.directed:
        first = place + 1
    first_cell = offsets(end - first)
    shift = first_cell[:-1] - first
    ends = sampler.positives[:, take(home, sampler.positives[0]) == take(home, sampler.positives[1])]
    source, target = torch.empty_like(place).scatter_(0, members, place)[ends]
    linked = sort(torch.cat([take(shift, source) + target, (shift + place)[: None if graph.directed else 0]]))
    piece_cells = take(first_cell, ptr)
    return first_cell, -shift, linked - torch.arange(len(linked)), piece_cells - search(linked, piece_cells)
