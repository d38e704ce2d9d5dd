"""Calls into the native module: the choice of backend, and tensors as addresses."""

import ctypes
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
# The instruction sets of this CPU, widest first, and last the GPU kernels played on the host.
CPU_BACKENDS = tuple(name for name in _native.backends if name != "cuda")

_PARALLEL_FOR = ctypes.cast(ctypes.CDLL(torch._C.__file__).torch_parallel_for, ctypes.c_void_p).value or 0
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


def runs_gpu_kernels(device: torch.device) -> bool:
    return device.type == "cuda" or _cpu_backend == EMULATED_GPU


def has_kernels(device: torch.device) -> bool:
    """Whether the operators run natively on a device. Where they do not, this warns once."""
    if device.type in ("cpu", "meta") or (device.type == "cuda" and HAS_CUDA_KERNELS):
        return True
    if not torch.compiler.is_compiling() and device.type not in _warned:
        _warned.add(device.type)
        advice = " Reinstall dyood with nvcc on PATH to get them." if device.type == "cuda" else ""
        warnings.warn(f"dyood has no {device.type} kernels and runs its slower references.{advice}", stacklevel=3)
    return False


def fuses_dense(*tensors: Tensor) -> bool:
    """Whether the small dense operators run fused. They have CPU kernels only; elsewhere they are plain torch."""
    dtype = tensors[0].dtype
    same = all(tensor.is_cpu and tensor.dtype == dtype for tensor in tensors)
    return same and dtype in (torch.float32, torch.float64) and _cpu_backend != EMULATED_GPU


def capturing(device: torch.device) -> bool:
    """Whether a CUDA graph is being captured, which forbids reading from the device."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def dense(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if it is strided or not aligned for vector loads."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return allocate(tensor, tensor.shape).copy_(tensor)


def allocate(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised tensor for a kernel to fill."""
    out = like.new_empty(shape, dtype=dtype)
    if out.is_cpu and out.nbytes >= _HUGE_OUTPUT_BYTES:
        _native.prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out


def launch(kernel: str, like: Tensor, *fields: Tensor | int | None) -> None:
    """Run a kernel for the device and dtype of ``like``. The fields are those of its struct in csrc, in order."""
    words = [field.data_ptr() if isinstance(field, Tensor) else field or 0 for field in fields]
    float64 = like.dtype == torch.float64
    if like.is_cuda:
        with torch.cuda.device(like.device):
            stream = torch.cuda.current_stream().cuda_stream
            _native.backends["cuda"][kernel](float64, words, 0, 1, like.device.index, stream)
    else:
        _native.backends[_cpu_backend][kernel](float64, words, _PARALLEL_FOR, torch.get_num_threads(), 0, 0)
