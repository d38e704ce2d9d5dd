"""Gathers and grouped sums whose results and gradients are the same on every run.

``index_add`` is deterministic on the CPU and ``index_put`` on CUDA. Each uses atomics on the other device.
"""

from torch import Tensor


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """``x[index]`` for a one-dimensional index."""
    return x[index] if x.is_cuda else x.index_select(0, index)


def sum_by_group(values: Tensor, group: Tensor, count: int) -> Tensor:
    """``[count, ...]`` sums of the rows of ``values`` that have each ``group``."""
    sums = values.new_zeros(count, *values.shape[1:])
    return sums.index_put((group,), values, accumulate=True) if values.is_cuda else sums.index_add(0, group, values)
