"""Gathers and grouped sums whose results and gradients are the same on every run.

``index_add`` is deterministic on the CPU and ``index_put`` on CUDA. Each uses atomics on the other device.
"""

import torch
from torch import Tensor

from dyood.ops import native

# CUDA's index_put adds a group's members one after another, so a few large groups go through a dense mask instead.
_FEW_GROUPS = 64


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """``x[index]`` for a one-dimensional index."""
    return x[index] if x.is_cuda else x.index_select(0, index)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """:func:`gather_rows` for a finite matrix whose rows are each read many times."""
    if native.runs_gpu_kernels(table) and len(table) <= _FEW_GROUPS:
        return membership(index, len(table)).to(table.dtype).T @ table
    return gather_rows(table, index)


def sum_by_group(values: Tensor, group: Tensor, count: int) -> Tensor:
    """``[count, ...]`` sums of the rows of ``values`` that have each ``group``."""
    if native.runs_gpu_kernels(values) and count <= _FEW_GROUPS and values.dim() == 1:
        return torch.where(membership(group, count), values, 0).sum(1)
    sums = values.new_zeros(count, *values.shape[1:])
    return sums.index_put((group,), values, accumulate=True) if values.is_cuda else sums.index_add(0, group, values)


def membership(group: Tensor, count: int) -> Tensor:
    """``[count, n]``: whether each item is in each group."""
    return group == torch.arange(count, device=group.device)[:, None]
