import baselines
import pytest
import torch

from dyood.ops import intervention_losses


@pytest.mark.parametrize("samples", [100_000, 2_000])
def test_links(samples, implementation, device, measure_operator):
    target = torch.randint(2, (samples,), device=device).float()
    functions = {
        "dyood": lambda *inputs: intervention_losses(*inputs, target),
        "eager": lambda *inputs: baselines.link_intervention(*inputs, target),
        "torch-scatter": lambda *inputs: baselines.scatter_link_intervention(*inputs, target),
    }
    inputs = [3 * torch.randn(samples, device=device), torch.randn(1000, device=device).sigmoid()]
    # At each of 64 anchors: an exponential, a logarithm and a sigmoid forward, and an exponential and sigmoid backward.
    facts = {"bytes": 4 * 5 * samples, "flops": 2 * 35 * 64 * samples}
    measure_operator(f"link intervention, n = {samples:,}", implementation, functions, inputs, **facts)


# There is nothing sparse in it for torch-scatter to do.
@pytest.mark.parametrize("implementation", ["dyood", "eager", "compiled"])
@pytest.mark.parametrize(("samples", "classes"), [(40_000, 40), (10_000, 5)])
def test_nodes(samples, classes, implementation, device, measure_operator):
    target = torch.randint(classes, (samples,), device=device)
    functions = {
        "dyood": lambda *inputs: intervention_losses(*inputs, target),
        "eager": lambda *inputs: baselines.node_intervention(*inputs, target),
    }
    inputs = [3 * torch.randn(samples, classes, device=device), torch.rand(100, classes, device=device)]
    facts = {"bytes": 4 * 3 * samples * classes, "flops": 2 * 25 * 100 * samples * classes}
    measure_operator(f"node intervention, n = {samples:,}, C = {classes}", implementation, functions, inputs, **facts)
