import os

import pytest
import torch

from dyood import InputError
from dyood.ops import native

# torch.compile's caches would outlive a change to an operator's fake kernel.
os.environ.update(TORCHINDUCTOR_FX_GRAPH_CACHE="0", TORCHINDUCTOR_AUTOGRAD_CACHE="0")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already use the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

CUDA = ["cuda"] if torch.cuda.is_available() else []
GPUS = [native.EMULATED_GPU] * (native.EMULATED_GPU in native.CPU_BACKENDS) + CUDA


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def command_line_wording(monkeypatch):
    """Errors name their options as the command line prints them."""
    monkeypatch.setattr(InputError, "__str__", ValueError.__str__)


def running(backend):
    if backend == "cuda":
        yield torch.device("cuda", 0)
    else:
        with native.cpu_backend(backend):
            yield torch.device("cpu")


@pytest.fixture(params=[*native.CPU_BACKENDS, *CUDA])
def kernel_device(request):
    """A device, once for each set of kernels: every instruction set, the GPU kernels on the host, and a real GPU."""
    yield from running(request.param)


@pytest.fixture(params=[native.CPU_BACKENDS[0], *GPUS[-1:]])
def device_kind(request):
    """The CPU, and a GPU or its emulator."""
    yield from running(request.param)


@pytest.fixture(params=GPUS)
def gpu(request):
    yield from running(request.param)


@pytest.fixture(params=["cpu", *CUDA])
def device(request):
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")
