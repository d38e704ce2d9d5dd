"""How the attention kernels share out their work. csrc/attention describes each array."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.ops.integers import concatenated_ranges, count_up, offsets, positions, search, sort_with_order, take

_CPU_TILE_BITS = 8
_GPU_TILE_BITS, _HUB_EDGES = 5, 32  # kTile and kHubEdges in csrc/attention/gpu_rows.cuh
_LEAST_SCRATCH_ROWS = 1 << 20

CPU_FIELDS = ("query_row", "edge_span", "key_row", "bias_row", "tile", "idle_row")
GPU_FIELDS = ("tile", "query", "edge", "split", "hub_key", "key_ptr", "bias_row", "idle_row")


class Spans(NamedTuple):
    """Query ``i`` is row ``query_row[i]`` and attends to the rows ``key_row[begin[i]:end[i]]``.

    No span is empty, ``begin`` and ``end`` never decrease, and every edge lies in a span.
    """

    query_row: Tensor
    idle_row: Tensor
    begin: Tensor
    end: Tensor
    key_row: Tensor
    bias_row: Tensor

    def pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """The edge and the query row of each of the ``count`` attended pairs."""
        length = self.end - self.begin
        edge = concatenated_ranges(self.begin, length, total=count)
        return edge, self.query_row.repeat_interleave(length, output_size=count)


def _runs(spans: Spans) -> tuple[Tensor, Tensor, Tensor]:
    """Whether each query starts a run of overlapping spans, and each run's first edge and length.

    Both schedules cut a long run from its own start, so a query's rounding depends on no other run or later edge.
    """
    starts = spans.begin >= F.pad(spans.end, (1, 0))[:-1]
    first = take(spans.begin, positions(starts))
    return starts, first, F.pad(first, (0, 1), value=len(spans.key_row)).diff()


def _cuts(first: Tensor, length: Tensor, tile_bits: int) -> Tensor:
    return concatenated_ranges(first, (length + ((1 << tile_bits) - 1)) >> tile_bits, 1 << tile_bits)


def _records(*columns: Tensor) -> Tensor:
    return torch.stack([column.int() for column in columns], 1)


def cpu_schedule(spans: Spans) -> list[Tensor]:
    """``CPU_FIELDS``. Each run is padded to whole groups of four edges, and the edges are cut into tiles."""
    starts, first, length = _runs(spans)
    padded = (length + 3) & -4
    padded_first = offsets(padded)
    padded_first, edges = padded_first[:-1], int(padded_first[-1])
    shift = take(padded_first - first, starts.cumsum(0) - 1)
    begin, end, place = spans.begin + shift, spans.end + shift, concatenated_ranges(padded_first, length)
    key_row, bias_row = (
        place.new_full((edges,), blank, dtype=torch.int32).scatter_(0, place, rows.int())
        for rows, blank in ((spans.key_row, -1), (spans.bias_row, 0))
    )
    cuts = _cuts(padded_first, padded, _CPU_TILE_BITS)
    opens_tile = F.pad(cuts >> _CPU_TILE_BITS, (1, 0), value=-1).diff() > 0
    first_edge = F.pad(take(cuts, positions(opens_tile)), (0, 1), value=edges)
    first_query, first_continuing = search(begin, first_edge), search(end, first_edge, "right")
    tile = _records(first_edge, first_continuing, first_query, offsets(first_query - first_continuing)[:-1])
    return [spans.query_row.int(), _records(begin, end), key_row, bias_row, tile, spans.idle_row.int()]


def gpu_schedule(spans: Spans, keys: int) -> tuple[list[Tensor], list[int]]:
    """``GPU_FIELDS`` for each wave, end to end, and each wave's number of slots."""
    waves = [_schedule_wave(wave, keys) for wave in _waves(spans, keys)]
    return [array for arrays, _ in waves for array in arrays], [slots for _, slots in waves]


def keyed_by_edge(schedule: list[Tensor], edges: int, waves: int) -> list[Tensor]:
    """The schedule once each edge's key is its row of the bias. A CPU's has no waves. This one compiles."""
    if not waves:
        query_row, edge_span, key_row, bias_row, *rest = schedule
        return [query_row, edge_span, torch.where(key_row < 0, key_row, bias_row), bias_row, *rest]
    arrays = []
    for first in range(0, len(schedule), len(GPU_FIELDS)):
        tile, query, edge, split, hub_key, _, bias_row, idle_row = schedule[first : first + len(GPU_FIELDS)]
        key_ptr = offsets(bias_row.new_zeros(edges).scatter(0, bias_row.long(), 1)).int()
        edge = _records(bias_row, edge[:, 1], edge[:, 2], take(key_ptr, bias_row))
        arrays += [tile, query, edge, split, hub_key.new_empty(0), key_ptr, bias_row, idle_row]
    return arrays


def _waves(spans: Spans, keys: int) -> Iterator[Spans]:
    """Consecutive queries that are launched together. Their scratch is about as large as q, k and v at most.

    That is two rows for each edge and three for each slot. Small inputs, and a single query, may take more.
    """
    starts, first, _ = _runs(spans)
    run_first = take(first, starts.cumsum(0) - 1)
    first_tile, last_tile = ((bound - run_first) >> _GPU_TILE_BITS for bound in (spans.begin, spans.end - 1))
    scratch = 2 * spans.end + 3 * ((last_tile - first_tile + 1) * (last_tile > first_tile)).cumsum(0)
    wave = scratch // max(_LEAST_SCRATCH_ROWS, len(spans.query_row) + len(spans.idle_row) + 2 * keys)
    bounds = [0, *(positions(wave.diff() > 0) + 1).tolist(), len(wave)]
    if len(bounds) == 2:
        yield spans
        return
    for low, high in pairwise(bounds):
        # A wave that starts within a run starts at one of the run's cuts.
        edges = slice(int(run_first[low] + (first_tile[low] << _GPU_TILE_BITS)), int(spans.end[high - 1]))
        begin, end = spans.begin[low:high] - edges.start, spans.end[low:high] - edges.start
        idle_row = spans.idle_row[: None if low == 0 else 0]
        yield Spans(spans.query_row[low:high], idle_row, begin, end, spans.key_row[edges], spans.bias_row[edges])


def _gpu_tile_bounds(spans: Spans) -> Tensor:
    """Fill each tile with as many whole pieces of runs as fit."""
    _, first, length = _runs(spans)
    length[:1] += first[:1]
    first[:1] = 0  # a wave may have edges before its first span
    cuts = F.pad(_cuts(first, length, _GPU_TILE_BITS), (0, 1), value=len(spans.key_row))
    # From the cut that starts a tile, reach leads to the next tile's. Doubling it follows that chain in parallel.
    reach, chosen = search(cuts, cuts + (1 << _GPU_TILE_BITS), "right") - 1, cuts.new_zeros(1)
    while len(chosen) < len(cuts):
        chosen, reach = torch.cat([chosen, take(reach, chosen)]), take(reach, reach)
    return take(cuts, chosen.unique_consecutive())


def _schedule_wave(spans: Spans, keys: int) -> tuple[list[Tensor], int]:
    begin, end, bounds = spans.begin, spans.end, _gpu_tile_bounds(spans)
    tile = _records(bounds[:-1], bounds[1:], search(end, bounds[:-1], "right"), search(begin, bounds[1:]))
    first_tile = search(bounds, begin, "right") - 1
    slots = search(bounds, end) - first_tile
    slots *= slots > 1
    slot_ptr, crossing = offsets(slots), positions(slots > 0)
    query = _records(spans.query_row, begin, end, slot_ptr[:-1] - first_tile)
    split = _records(take(spans.query_row, crossing), crossing, take(slot_ptr, crossing), take(slot_ptr, crossing + 1))

    edges = count_up(len(spans.key_row), begin)
    by_key, order = sort_with_order(spans.key_row)
    place, key_ptr = torch.empty_like(order).scatter_(0, order, edges), search(by_key, count_up(keys + 1, begin))
    edge = _records(spans.key_row, search(end, edges, "right"), search(begin, edges, "right"), place)
    lists = positions(key_ptr.diff() > _HUB_EDGES), key_ptr, spans.bias_row, spans.idle_row
    return [tile, query, edge, split, *(each.int() for each in lists)], int(slot_ptr[-1])
