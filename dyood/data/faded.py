"""Sums of dated values whose weights fade, and a cache for what is built of them."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.ops.integers import sort_with_order
from dyood.ops.latest_rows import latest_rows

HALF_LIVES = (1, 4, 16, np.inf)  # in snapshots
Index = NDArray[np.int64]
Floats = NDArray[np.float32]
_Built = TypeVar("_Built")
_BUILT: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()


def once_per_graph(build: Callable[..., _Built], graph: Any, *options: Hashable) -> _Built:
    """``build(graph, *options)``, kept as long as the graph lives. It must hold no reference to the graph."""
    built = _BUILT.setdefault(graph, {})
    if (build, *options) not in built:
        built[build, *options] = build(graph, *options)
    return cast(_Built, built[build, *options])


def ordered(keys: Index) -> tuple[Index, Index]:
    values, order = sort_with_order(torch.from_numpy(keys))
    return values.numpy(), order.numpy()


def totals(keys: Index, values: Floats) -> tuple[Index, Floats]:
    """The distinct keys, and for each the sums of its rows, then their number."""
    keys, order = ordered(keys)
    first = np.flatnonzero(np.diff(keys, prepend=-1))
    sums = np.add.reduceat(values[order], first, dtype=np.float64) if len(first) else values
    return keys[first], np.column_stack([sums, np.diff(first, append=len(keys))]).astype(np.float32)


def fading(snapshots: int) -> Floats:
    """``[gap, half-life]`` share of a weight that is left."""
    shares = 0.5 ** (np.arange(snapshots)[:, None] / np.array(HALF_LIVES))
    return np.where(shares < 1e-9, 0, shares).astype(np.float32)  # Denormal products are slow.


def shrunk(sums: Tensor) -> Tensor:
    """Sums that end in their weight, as means that one more value of 0 has joined, then the weight's logarithm."""
    weight = sums[..., -1].contiguous()  # so that an element's bits do not depend on where it stands
    means = sums / (1 + weight[..., None])
    means[..., -1] = weight.log1p_().div_(2)
    return means


class FadedSums:
    """For each owner, such as a node or a pair, the sums of its ``[n, V]`` values up to any snapshot.

    A row is computed from its owner's previous row alone, so later values cannot change a bit of it.

    Example:
        >>> sums = FadedSums(np.array([7, 7]), np.array([0, 1]), np.float32([[4], [1]]), snapshots=3)
        >>> sums.at(torch.tensor([7, 7, 8]), torch.tensor([0, 1, 1]))[:, 0].tolist()  # a half-life of 1; the weight
        [[4.0, 1.0], [3.0, 1.5], [0.0, 0.0]]
    """

    def __init__(self, owner: Index, time: Index, values: Floats, snapshots: int) -> None:
        shares, (keys, sums) = fading(snapshots)[:, :, None], totals(owner * snapshots + time, values)
        faded = np.repeat(sums[:, None], len(HALF_LIVES), 1)
        follows = np.append(np.diff(keys // snapshots, prepend=-1) == 0, False)
        rows = np.flatnonzero(~follows[:-1])
        while len(rows := rows[follows[rows + 1]] + 1):
            faded[rows] += faded[rows - 1] * shares[keys[rows] - keys[rows - 1]]
        self._snapshots, self._keys, self._rows = snapshots, torch.from_numpy(keys), torch.from_numpy(faded).flatten(1)
        self._fading = torch.from_numpy(shares.repeat(sums.shape[1], 2)).flatten(1)

    def at(self, owner: Tensor, time: Tensor) -> Tensor:
        """``[n, half-lives, V + 1]`` on the queries' device, and zeros for a negative time."""
        last, index = self._snapshots - 1, (self._keys, self._rows, self._fading)
        sums, _ = latest_rows(*index, owner * self._snapshots, time.clamp_max(last), last)
        return sums.unflatten(1, (len(HALF_LIVES), -1))
