import pytest
import torch

from dyood.ops import native

CUDA = ["cuda"] if torch.cuda.is_available() else []


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[*native.CPU_BACKENDS, *CUDA])
def kernel_device(request):
    """A device, once for each set of kernels: every instruction set, the GPU kernels on the host, and a real GPU."""
    if request.param == "cuda":
        yield torch.device("cuda", 0)
    else:
        with native.cpu_backend(request.param):
            yield torch.device("cpu")


@pytest.fixture(params=["cpu", *CUDA])
def device(request):
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")
