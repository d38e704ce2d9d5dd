import time

import pytest
import torch

from dyood.report.memory import memory_growth

_SECONDS_PER_CASE = 1.5


@pytest.fixture(params=["cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """A GPU if there is one. Hide it with CUDA_VISIBLE_DEVICES= to time the CPU."""
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch.device(request.param)


@pytest.fixture(params=["dyood", "eager", "compiled", "torch-scatter"])
def implementation(request):
    if request.param == "torch-scatter":
        pytest.importorskip("torch_scatter")
    return request.param


@pytest.fixture
def measure(benchmark, device):
    """Times a step after warming it up, and records its peak memory. Keyword arguments go into the record."""

    def run(case, implementation, step, **facts):
        def synchronised():
            step()
            if device.type == "cuda":
                torch.cuda.synchronize()

        synchronised()
        with memory_growth(device, interval=0.0005) as growth:
            seconds = time.perf_counter()
            synchronised()
            seconds = time.perf_counter() - seconds
        benchmark.group = f"{case} ({device.type})"
        benchmark.extra_info.update(case=case, implementation=implementation, peak_mb=growth[0] / 1e6, **facts)
        rounds = max(3, min(300, int(_SECONDS_PER_CASE / seconds)))
        benchmark.pedantic(synchronised, rounds=rounds, warmup_rounds=rounds // 5)

    return run


@pytest.fixture
def measure_operator(measure):
    """Checks a function's outputs and gradients against dyood's, then times its forward and backward pass."""

    def run(case, implementation, functions, inputs, **facts):
        function = torch.compile(functions["eager"]) if implementation == "compiled" else functions[implementation]
        leaves = [tensor.requires_grad_() for tensor in inputs]
        grads = []

        def step(function=function):
            outputs = function(*leaves)
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            grads[:] = grads or [torch.rand_like(output) for output in outputs]
            return *(output.detach() for output in outputs), *torch.autograd.grad(outputs, leaves, grads)

        for got, expected in zip(step(), step(functions["dyood"]), strict=True):
            assert (got - expected).abs().max() <= 2e-3 * expected.abs().max()
        del got, expected
        measure(case, implementation, step, **facts)

    return run
