"""Registration of kernels as torch operators, and the dtype rule that all of them follow."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dyood.checks import check_floating, check_same_device

# torch.library.custom_op would import the compiler, which takes over a second.
_LIBRARY = torch.library.Library("dyood", "DEF")


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register ``torch.ops.dyood.<name>`` and return it."""
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, device)
    torch.library.register_fake(f"dyood::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.dyood, name).default


def differentiate(operator: Any, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    """Give an operator its first derivative. Asking for a second one raises."""
    torch.library.register_autograd(operator, once_differentiable(backward), setup_context=save, lib=_LIBRARY)


def to_kernel_dtype(**tensors: Tensor) -> tuple[list[Tensor], torch.dtype]:
    """Check floating inputs, and return them as float32 or float64 together with their own dtype.

    Half and bfloat16 inputs are computed in float32. Dtypes may differ only under autocast.
    """
    check_floating(**tensors)
    check_same_device(**tensors)
    (first_name, first), *others = tensors.items()
    for name, tensor in others:
        if tensor.dtype != first.dtype and not autocasting(first):
            raise TypeError(f"{name} has dtype {tensor.dtype}, but {first_name} has {first.dtype}")
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors.values()])
    working = torch.float64 if dtype == torch.float64 else torch.float32
    return [cast(tensor, working) for tensor in tensors.values()], dtype


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def autocasting(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def chunk_count(items: int, items_per_chunk: int, most: int) -> int:
    """How many partial sums a kernel keeps. It does not depend on the number of threads, so neither do results."""
    return max(1, min(most, items // items_per_chunk))
