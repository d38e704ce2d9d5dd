"""Argument checks shared by the operators and the graph. Each error names its argument."""

from collections.abc import Collection

import torch
from torch import Tensor

from dyood.errors import InputError

_INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def check_shape(name: str, tensor: Tensor, *expected: int | str) -> None:
    """Require a tensor of this shape. A string stands for any size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    shape = tensor.shape
    if len(shape) == len(expected):
        for want, size in zip(expected, shape):  # noqa: B905 (strict doubles the cost of this check)
            if not isinstance(want, str) and want != size:
                break
        else:
            return
    raise InputError(f"{name} must have shape [{', '.join(map(str, expected))}], got {list(shape)}")


def check_integer(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in _INDEX_DTYPES:
        raise TypeError(f"{name} must hold integers, got {tensor.dtype}")


def check_index(name: str, index: Tensor, size: int) -> None:
    """Require integers in [0, size). This reads once from the device."""
    check_integer(name, index)
    if index.numel():
        bounds = torch.aminmax(index)
        low, high = map(int, bounds) if index.is_cpu else torch.stack(bounds).tolist()
        if low < 0 or high >= size:
            raise InputError(f"{name} must lie in [0, {size}), got {low if low < 0 else high}")


def check_floating(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must hold floating-point numbers, got {tensor.dtype}")


def check_same_device(**tensors: Tensor) -> None:
    (first_name, first), *others = tensors.items()
    for name, tensor in others:
        if tensor.device != first.device:
            raise InputError(f"{name} is on device {tensor.device}, but {first_name} is on {first.device}")


def check_count(least: int, **counts: int | None) -> None:
    """Require whole numbers of at least ``least``, or None."""
    for name, count in counts.items():
        if count is not None and (not hasattr(count, "__index__") or count < least):
            raise InputError(f"{name} must be a whole number of at least {least}, got {count!r}")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_heads(width: int, heads: int, name: str = "heads") -> None:
    check_count(1, width=width, **{name: heads})
    if width % heads:
        raise InputError(f"width must be a multiple of {name}, got {width} and {heads}")


def check_share(**shares: float) -> None:
    for name, share in shares.items():
        if not 0 <= share < 1:
            raise InputError(f"{name} must lie in [0, 1), got {share}")


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise InputError(f"{name} must be above 0, got {value}")
