"""Sorting of non-negative integers, which is most of the cost of building an index."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def sort_with_order(keys: Integers) -> tuple[Integers, Integers]:
    """The sorted keys, and the stable order that sorts them."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >> (63 - bits):
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    # NumPy sorts values several times faster than positions, so each value carries its position in its low bits.
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def distinct(keys: Integers) -> tuple[Integers, Integers, Integers]:
    """As ``np.unique`` with its first positions and its inverse."""
    ordered, order = sort_with_order(keys)
    starts = np.ones(len(keys), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(starts) - 1
    first = np.flatnonzero(starts)
    return ordered[first], order[first], inverse


def concatenated_ranges(start: Integers, length: Integers, step: int = 1) -> Integers:
    """``range(start[i], start[i] + step * length[i], step)`` for each i, end to end."""
    return np.repeat(start - step * (np.cumsum(length) - length), length) + np.arange(0, step * length.sum(), step)


def rows_among(keys: Integers, wanted: Integers) -> tuple[Integers, Integers]:
    """The rows of ``wanted`` in ``keys`` followed by the sorted missing ones, and those missing ones."""
    values, row, inverse = distinct(np.concatenate([keys, wanted]))
    missing = np.flatnonzero(row >= len(keys))
    row[missing] = np.arange(len(keys), len(keys) + len(missing))
    return row[inverse[len(keys) :]], values[missing]
