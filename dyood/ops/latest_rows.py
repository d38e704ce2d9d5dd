"""Looks up what was last recorded of a node or a pair by some time. Activity, features and pair facts all do that."""

from typing import Any

import torch
from torch import Tensor

from dyood.ops import native
from dyood.ops.library import Operator, Tensors, in_float32
from dyood.ops.resident import resident

UNFADED = torch.ones(1, 1)


def latest_rows(keys: Tensor, rows: Tensor, fading: Tensor, origin: Tensor, time: Tensor, last: int) -> Tensors:
    """Each query's latest row up to its ``time``, faded by the gap since, and that gap; or zeros and -1.

    The answers are on the device of the ``[n]`` queries, where the first three arguments then stay.

    Args:
        keys: sorted. Each is its owner's ``origin`` plus a time from 0 to ``last``.
        rows: ``[len(keys), width]``.
        fading: ``[gaps, width]`` factors, of which the last serves all longer gaps.

    Example:
        >>> keys, rows, fading = torch.tensor([10, 12]), torch.tensor([[4.0], [6.0]]), torch.tensor([[1.0], [0.5]])
        >>> values, gap = latest_rows(keys, rows, fading, torch.tensor([10, 10, 20]), torch.tensor([1, 2, 2]), 9)
        >>> values.tolist(), gap.tolist()
        ([[2.0], [6.0], [0.0]], [1, 0, -1])
    """
    rows, keys, fading = (resident(each, origin.device) for each in (rows, keys, fading))
    return _latest_rows(rows, keys, fading.expand(-1, rows.shape[1]), origin, time.expand_as(origin), last)


def latest_rows_reference(rows: Tensor, keys: Tensor, fading: Tensor, origin: Tensor, time: Tensor, last: int) -> Any:
    if not len(keys):
        return rows.new_zeros(len(origin), rows.shape[1]), torch.full_like(origin, -1)
    row = torch.searchsorted(keys, origin + time.clamp_max(last), side="right") - 1
    gap = torch.where((row >= 0) & (keys[row] >= origin), time - (keys[row] - origin), -1)
    return torch.where(gap[:, None] < 0, 0, rows[row] * fading[gap.clamp(0, len(fading) - 1)]), gap


def _outputs(rows: Tensor, keys: Tensor, fading: Tensor, origin: Tensor, *_: Any) -> Tensors:
    return [rows.new_empty(origin.shape[0], rows.shape[1]), origin.new_empty(origin.shape)]


def _forward(rows: Tensor, keys: Tensor, fading: Tensor, origin: Tensor, time: Tensor, last: int) -> Tensors:
    values, gap = native.allocate(rows, (len(origin), rows.shape[1])), native.allocate(origin)
    fields = dict(keys=keys, rows=rows, fading=fading, origin=origin, time=time, values=values, gap=gap)
    native.launch("latest_rows", rows, fields, queries=len(gap), width=rows.shape[1], gaps=len(fading), last=last)
    return [values, gap]


_latest_rows = Operator(
    "latest_rows",
    "Tensor rows, Tensor keys, Tensor fading, Tensor origin, Tensor time, SymInt last",
    reference=latest_rows_reference,
    forward=_forward,
    fake=_outputs,
    results=2,
    serves_gpu=in_float32,
)
