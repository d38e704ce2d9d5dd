"""Second and forward derivatives of the modules, by their inputs and by their parameters."""

import pytest
import torch
from operator_checks import random_edges
from torch.func import functional_call

from dyood import nn
from dyood.ops import DynamicNeighborhood


def on_states(module, width):
    hood = DynamicNeighborhood(*random_edges(5, 3, 30), 5, 3)
    return module, torch.randn(3, 5, width), lambda x: (x, hood)


def intervention(*classes):
    gates, target = torch.rand(9, *classes).double(), torch.randint(2, (9,))
    return nn.InterventionLoss(70), torch.randn(9, *classes), lambda logits: (logits, gates, target)


def spectral_distance():
    candidates = nn.candidate_pairs(random_edges(40, 1, 90)[0])
    return nn.SpectralDistance(candidates, 8, dtype=torch.float64), torch.rand(2, len(candidates)) / 2, lambda p: (p,)


CASES = {
    "layer": lambda: on_states(nn.DisentangledAttentionLayer(8, 2), 8),
    "encoder": lambda: on_states(nn.DisentangledEncoder(3, 8, 2), 3),
    "link intervention": intervention,
    "node intervention": lambda: intervention(3),
    "environment loss": lambda: (nn.EnvironmentLoss(3), torch.rand(9), lambda losses: (losses, torch.arange(9) % 3)),
    "contrastive loss": lambda: (nn.ContrastiveLoss(block_size=4), torch.randn(3, 9, 4), lambda z: (z[0], z[1:])),
    "spectral distance": spectral_distance,
}


@pytest.fixture(params=CASES)
def case(request):
    """A scalar function, and its inputs."""
    module, x, arguments = CASES[request.param]()
    parameters = dict(module.double().named_parameters())

    def loss(x, *values):
        torch.manual_seed(1)
        outputs = functional_call(module, dict(zip(parameters, values, strict=True)), arguments(x))
        return sum(out.sin().sum() for out in (outputs if isinstance(outputs, tuple) else [outputs]))

    return loss, (x.double().requires_grad_(), *parameters.values())


def test_second_and_forward_derivatives(case):
    assert torch.autograd.gradgradcheck(*case, fast_mode=True, check_fwd_over_rev=True)
    assert torch.autograd.gradcheck(*case, fast_mode=True, check_forward_ad=True)


def test_torch_func_gives_the_kernels_gradients(case):
    loss, inputs = case
    gradients = torch.func.grad(loss, tuple(range(len(inputs))))(*inputs)
    torch.testing.assert_close(gradients, torch.autograd.grad(loss(*inputs), inputs))
    slope = torch.func.jvp(loss, inputs, gradients)[1]
    torch.testing.assert_close(slope, sum(each.square().sum() for each in gradients))
