"""Calls into the native module: the choice of backend, and kernels' arguments by name."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

try:
    import dyood._native as _native
except ImportError as error:
    raise ImportError(
        "dyood's native module is not built. Run `pip install .` and leave the source folder, which hides the "
        "installed package, or run `pip install -e .` to work inside it."
    ) from error

EMULATED_GPU = "emulated_gpu"
HAS_CUDA_KERNELS = "cuda" in _native.backends
CUDA_NOTE = _native.cuda_note  # which GPUs this build serves, or why it serves none
# The instruction sets of this CPU, widest first. An editable install adds the GPU kernels, played on the host.
CPU_BACKENDS = tuple(name for name in _native.backends if name != "cuda")

_HUGE_OUTPUT_BYTES = 4 << 20
_cpu_backend = CPU_BACKENDS[0]
_warned: set[str] = set()


@contextmanager
def cpu_backend(name: str) -> Iterator[None]:
    """Run CPU tensors on one of ``CPU_BACKENDS``. Build neighbourhoods and pair indices inside the block."""
    global _cpu_backend
    if name not in CPU_BACKENDS:
        raise ValueError(f"name must be one of {CPU_BACKENDS}, got {name!r}")
    previous, _cpu_backend = _cpu_backend, name
    try:
        yield
    finally:
        _cpu_backend = previous


def runs_gpu_kernels(tensor: Tensor) -> bool:
    return tensor.is_cuda or _cpu_backend == EMULATED_GPU


def has_kernels(tensor: Tensor) -> bool:
    """Whether the operators run natively on a tensor's device. Where they do not, this warns once."""
    if tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and HAS_CUDA_KERNELS):
        return True
    if not torch.compiler.is_compiling() and (kind := tensor.device.type) not in _warned:
        _warned.add(kind)
        advice = f" It was built {CUDA_NOTE}." if tensor.is_cuda else ""
        warnings.warn(f"dyood has no {kind} kernels and runs its slower references.{advice}", stacklevel=4)
    return False


def capturing(tensor: Tensor) -> bool:
    """Whether a CUDA graph is being captured, which forbids reading from the device."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def allocate(like: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """An uninitialised, contiguous tensor for a kernel to fill."""
    if shape is None and like.is_contiguous():
        out = torch.empty_like(like)  # takes half the time of new_empty
    else:
        out = like.new_empty(like.shape if shape is None else shape)
    if out.nbytes >= _HUGE_OUTPUT_BYTES and out.is_cpu:
        _native.prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out


def sort_in_place(keys: Tensor, first_bit: int) -> None:
    """Sort contiguous int64 keys on the CPU by their bits from ``first_bit`` up, keeping the order of equals."""
    fields: dict[str, Any] = dict(keys=keys, count=len(keys), first_bit=first_bit)
    _native.backends[CPU_BACKENDS[0]]["radix_sort", torch.int64].run(fields, torch.get_num_threads(), -1, 0)


def launch(kernel: str, like: Tensor, fields: dict[str, Any], /, **more: Tensor | int | None) -> None:
    """Run a kernel for the device and dtype of ``like``.

    The fields are those that its struct in csrc describes. A missing or unknown name, or a tensor of another dtype or
    device, raises a TypeError.
    """
    if more:
        fields = fields | more
    if not like.is_cuda:
        _native.backends[_cpu_backend][kernel, like.dtype].run(fields, torch.get_num_threads(), -1, 0)
    elif (device := like.get_device()) == torch.cuda.current_device():
        _native.backends["cuda"][kernel, like.dtype].run(fields, 1, device, torch._C._cuda_getCurrentRawStream(device))
    else:
        with torch.cuda.device(device):
            launch(kernel, like, fields)
