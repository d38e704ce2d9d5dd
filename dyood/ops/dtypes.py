"""The dtype rule that all operators follow."""

from functools import reduce

import torch
from torch import Tensor

from dyood.checks import check_floating, check_same_device

_COMPUTED = (torch.float32, torch.float64)


def to_kernel_dtype(narrow: bool = False, /, **tensors: Tensor) -> tuple[list[Tensor], torch.dtype]:
    """Check floating inputs, and return them as a kernel reads them, together with their own dtype.

    Half and bfloat16 become float32, unless the kernel reads ``narrow`` numbers. Dtypes may differ only under autocast.
    """
    values = list(tensors.values())
    dtype, device = values[0].dtype, values[0].device
    for tensor in values:
        if tensor.dtype is not dtype or tensor.device != device:
            break
    else:
        if dtype in _COMPUTED:
            return values, dtype
    check_floating(**tensors)
    check_same_device(**tensors)
    for name, tensor in tensors.items():
        if tensor.dtype != dtype and not autocasting(tensor):
            raise TypeError(f"{name} has dtype {tensor.dtype}, but {next(iter(tensors))} has {dtype}")
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in values])
    return [cast(tensor, dtype if narrow else widened(dtype)) for tensor in values], dtype


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def autocasting(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)
