"""How the attention kernels share out their work. csrc/attention describes each array."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dyood.sorting import Integers, concatenated_ranges, sort_with_order

Packed = tuple[NDArray[np.int32], list[int]]

_TILE_EDGES = 256
_WARP_WORK = 48


class Spans(NamedTuple):
    """Query ``i`` is row ``query_row[i]`` and attends to the rows ``key_row[begin[i]:end[i]]``.

    No span is empty, ``begin`` and ``end`` never decrease, and every edge lies in a span.
    """

    query_row: Integers
    idle_row: Integers
    begin: Integers
    end: Integers
    key_row: Integers
    keys: int


def cpu_schedule(spans: Spans) -> Packed:
    """Pad each run of overlapping spans to whole groups of four edges, and cut the edges into tiles.

    Cuts are counted from a run's start, so a query's rounding does not depend on the other runs or on later edges.
    """
    starts_run = spans.begin >= np.append(0, spans.end[:-1])
    run_start = spans.begin[starts_run]
    length = np.diff(run_start, append=len(spans.key_row))
    padded = (length + 3) & -4
    padded_start = np.cumsum(padded) - padded
    shift = (padded_start - run_start)[np.cumsum(starts_run) - 1]
    begin, end = spans.begin + shift, spans.end + shift
    key_row = np.full(padded.sum(), -1)
    key_row[concatenated_ranges(padded_start, length)] = spans.key_row

    cuts = concatenated_ranges(padded_start, -(-padded // _TILE_EDGES), _TILE_EDGES)
    first_edge = np.append(cuts[np.diff(cuts // _TILE_EDGES, prepend=-1) > 0], len(key_row))
    first_query = np.searchsorted(begin, first_edge)
    first_continuing = np.searchsorted(end, first_edge, side="right")
    slots = first_query - first_continuing
    tiles = np.stack([first_edge, first_continuing, first_query, np.cumsum(slots) - slots], axis=1)
    return _pack(spans._replace(begin=begin, end=end, key_row=key_row), [tiles], (len(tiles) - 1, 0))


def gpu_schedule(spans: Spans) -> Packed:
    """Order queries and keys by their work, and list each key's queries. The long ones get a warp each."""
    _, edges = sort_with_order(spans.key_row)
    first, last = (np.cumsum(np.bincount(bound, minlength=len(edges)))[edges] for bound in (spans.end, spans.begin))
    degree = np.bincount(spans.key_row, minlength=spans.keys)
    key_work = np.bincount(spans.key_row[edges], weights=last - first, minlength=spans.keys).astype(np.int64)
    # A warp shares out a key's edges, so it is wasted on a key that has few.
    long_key = (key_work > _WARP_WORK) & (degree > 4)
    long_query = spans.end - spans.begin > _WARP_WORK
    arrays = [
        _longest_first(spans.end - spans.begin, long_query),
        _longest_first(key_work, long_key),
        np.append(0, np.cumsum(degree)),
        np.stack([first, last], axis=1),
    ]
    return _pack(spans, arrays, (int(long_query.sum()), int(long_key.sum())))


def _pack(spans: Spans, schedule: list[Integers], counts: tuple[int, int]) -> Packed:
    """All arrays in one, and its layout: the queries, the idle rows, two counts, then each array's offset.

    One tensor passes through torch's dispatcher much faster than a list of them.
    """
    arrays = [spans.query_row, spans.idle_row, np.stack([spans.begin, spans.end], axis=1), spans.key_row, *schedule]
    offsets = np.cumsum([0, *(array.size + array.size % 2 for array in arrays)]).tolist()
    index = np.zeros(offsets.pop(), np.int32)
    for array, offset in zip(arrays, offsets, strict=True):
        index[offset : offset + array.size] = array.ravel()
    return index, [len(spans.query_row), len(spans.idle_row), *counts, *offsets]


def _longest_first(work: Integers, long: NDArray[np.bool_]) -> Integers:
    # Buckets by power of two keep neighbouring rows together.
    return np.argsort(-(np.frexp(work)[1] + 64 * long).astype(np.int8), kind="stable")
