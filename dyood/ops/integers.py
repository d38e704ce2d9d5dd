"""Sorting and searching of non-negative integers on any device, which is most of the cost of building an index.

On the CPU the first few functions call NumPy on the same memory, where it takes a third to a thirtieth of torch's time.
"""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dyood.ops import native

_LEAST_RADIX_SORTED = 2048


def sort(keys: Tensor) -> Tensor:
    return torch.from_numpy(_sorted_in_place(keys.numpy().copy())) if keys.is_cpu else keys.sort().values


def _sorted_in_place(keys: NDArray[np.int64], first_bit: int = 0) -> NDArray[np.int64]:
    """The bits below ``first_bit`` are in order already. On some CPUs NumPy's sort takes five times as long."""
    if keys.ndim == 1 and len(keys) >= _LEAST_RADIX_SORTED and keys.dtype == np.int64:
        native.sort_in_place(torch.from_numpy(keys), first_bit)
    else:
        keys.sort()
    return keys


def search(ordered: Tensor, keys: Tensor, side: Literal["left", "right"] = "left") -> Tensor:
    """How many of ``ordered`` are below each key, or on the right side, not above it."""
    if ordered.is_cpu:
        return torch.from_numpy(np.searchsorted(ordered.numpy(), keys.numpy(), side))
    return torch.searchsorted(ordered.contiguous(), keys.contiguous(), side=side)


def positions(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]


def divide(keys: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Quotients and remainders."""
    quotient = torch.from_numpy(keys.numpy() // max(1, size)) if keys.is_cpu else keys // max(1, size)
    return quotient, keys.sub(quotient, alpha=size)


def sort_with_order(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted keys, and the stable order that sorts them."""
    bits = len(keys).bit_length()
    if not keys.is_cpu or int(keys.numpy().max(initial=0)) >> (63 - bits):
        return keys.sort(stable=True)
    # Values sort several times faster than positions, so each value carries its position in its low bits.
    packed = keys.numpy().astype(np.int64, copy=False) << bits
    packed |= np.arange(len(keys))
    _sorted_in_place(packed, bits)
    return torch.from_numpy(packed >> bits), torch.from_numpy(packed & ((1 << bits) - 1))


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]``, in a third of the time."""
    return values.index_select(0, index)


def count_up(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def offsets(counts: Tensor) -> Tensor:
    """0, and then the running sums."""
    return F.pad(counts.cumsum(0), (1, 0))


def starts_of_runs(values: Tensor) -> Tensor:
    """Whether each value differs from the one before it."""
    starts = torch.ones_like(values, dtype=torch.bool)
    torch.ne(values[1:], values[:-1], out=starts[1:])
    return starts


def sorted_unique(keys: Tensor) -> Tensor:
    ordered = sort(keys)
    return take(ordered, positions(starts_of_runs(ordered)))


def contains(ordered: Tensor, keys: Tensor) -> Tensor:
    """Whether each of ``keys`` is among ``ordered``."""
    if len(ordered) == 0:
        return torch.zeros_like(keys, dtype=torch.bool)
    return ordered[search(ordered, keys).clamp_max_(len(ordered) - 1)] == keys


def distinct(keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As ``np.unique`` with its first positions and its inverse."""
    ordered, order = sort_with_order(keys.flatten())
    starts = starts_of_runs(ordered)
    first = positions(starts)
    inverse = torch.empty_like(order).scatter_(0, order, starts.cumsum(0) - 1)
    return take(ordered, first), take(order, first), inverse.view(keys.shape)


def concatenated_ranges(start: Tensor, length: Tensor, step: int = 1, total: int | None = None) -> Tensor:
    """``range(start[i], start[i] + step * length[i], step)`` for each i, end to end. ``total`` spares a GPU a wait."""
    shifts = start.sub(length.cumsum(0) - length, alpha=step).repeat_interleave(length, output_size=total)
    return shifts.add_(count_up(len(shifts), start), alpha=step)


def rows_among(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of ``wanted`` in ``keys`` followed by the sorted missing ones, and those missing ones."""
    values, row, inverse = distinct(torch.cat([keys, wanted]))
    missing = positions(row >= len(keys))
    row.scatter_(0, missing, count_up(len(missing), keys) + len(keys))
    return take(row, inverse[len(keys) :]), take(values, missing)
