import pytest
import torch
from operator_checks import TOLERANCE, assert_matches

from dyood.ops import intervention_losses, intervention_losses_reference


def check(logits, gates, target, **options):
    wide_target = target.double() if logits.dim() == 1 else target
    assert_matches(
        lambda *inputs: intervention_losses(*inputs, target),
        lambda *inputs: intervention_losses_reference(*inputs, wide_target),
        [logits, gates],
        **options,
    )


def link_targets(count, device):
    return torch.randint(2, (count,), device=device).float()


@pytest.mark.parametrize("dtype", list(TOLERANCE))
@pytest.mark.parametrize(("samples", "count"), [(1, 1), (37, 5), (2500, 64), (2500, 200), (0, 100), (9, 0)])
def test_links(kernel_device, samples, count, dtype):
    logits, gates = 3 * torch.randn(samples), torch.rand(count)
    check(logits.to(kernel_device, dtype), gates.to(kernel_device, dtype), link_targets(samples, kernel_device))


@pytest.mark.parametrize("scale", [1e-3, 1, 300, 1e4])
def test_each_interpolated_gate_is_right_on_its_own(kernel_device, scale):
    gates = torch.cat([torch.logspace(-12, 0, 150), torch.tensor([0, 1e-7, 1, 1.5, -0.3])]).to(kernel_device)
    logits, target = scale * torch.randn(500, device=kernel_device), link_targets(500, kernel_device)
    logits[:3] = 0
    check(logits, gates, target)
    logits, wide = logits.requires_grad_(), logits.detach().double().requires_grad_()
    got = intervention_losses(logits, gates, target)
    want = intervention_losses_reference(wide, gates.double(), target.double())
    torch.testing.assert_close(got.double(), want, rtol=2e-6, atol=0)
    for s in range(0, len(gates), 11):
        (got_grad,) = torch.autograd.grad(got[s], logits, retain_graph=True)
        (want_grad,) = torch.autograd.grad(want[s], wide, retain_graph=True)
        assert (got_grad - want_grad).abs().max() <= 1e-5 * want_grad.abs().max()


@pytest.mark.parametrize("gate_logits", [(0, 3), (5, 0.5)])
def test_the_gradient_of_the_variance_survives_cancellation(kernel_device, gate_logits):
    target = link_targets(3000, kernel_device)
    logits = 2 * torch.randn(3000, device=kernel_device) + 2 * target
    gates = (gate_logits[0] + gate_logits[1] * torch.randn(1000, device=kernel_device)).sigmoid()
    assert_matches(
        lambda *inputs: intervention_losses(*inputs, target).double().var().float(),
        lambda *inputs: intervention_losses_reference(*inputs, target.double()).var(),
        [logits, gates],
        tolerance=1e-4 if gate_logits[0] == 0 else 3e-3,
    )


@pytest.mark.parametrize("dtype", list(TOLERANCE))
@pytest.mark.parametrize(
    ("samples", "classes", "count"), [(1, 2, 1), (70, 5, 9), (700, 47, 12), (90, 7, 300), (0, 3, 4), (9, 3, 0)]
)
def test_nodes(kernel_device, samples, classes, count, dtype):
    logits, gates = 3 * torch.randn(samples, classes), torch.rand(count, classes)
    target = torch.randint(classes, (samples,), device=kernel_device)
    check(logits.to(kernel_device, dtype), gates.to(kernel_device, dtype), target)


@pytest.mark.parametrize("classes", [1, 12, 13, 20, 21, 40, 41, 65, 90, 150, 161, 300, 349, 640, 641])
def test_each_block_shape_for_classes(gpu, classes):
    logits, gates = torch.randn(43, classes, device=gpu), torch.rand(5, classes, device=gpu)
    check(logits, gates, torch.randint(classes, (43,), device=gpu))


def test_huge_node_logits_and_fixed_gates(kernel_device):
    logits, gates = 1e4 * torch.randn(100, 6, device=kernel_device), torch.rand(7, 6, device=kernel_device)
    target = torch.randint(6, (100,), device=kernel_device)
    assert_matches(
        lambda logits: intervention_losses(logits, gates, target),
        lambda logits: intervention_losses_reference(logits, gates.double(), target),
        [logits],
    )


@pytest.mark.parametrize("shape", [(), (4,)])
def test_a_nan_logit_gives_nan_losses(kernel_device, shape):
    logits, gates = torch.randn(50, *shape, device=kernel_device), torch.rand(80, *shape, device=kernel_device)
    logits.view(-1)[17] = torch.nan
    assert intervention_losses(logits, gates, torch.zeros(50, dtype=torch.long, device=kernel_device)).isnan().all()


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("logits", torch.zeros(4, 3, 1)),
        ("gates", torch.zeros(2)),
        ("gates", torch.zeros(2, 3, device="meta")),
        ("target", torch.tensor([0, 1, 2, 3])),
        ("target", torch.tensor([0, 1, 2, -1])),
        ("target", torch.zeros(4)),
        ("target", torch.tensor([0])),
    ],
)
def test_bad_input_is_named(name, bad):
    good = {"logits": torch.zeros(4, 3), "gates": torch.zeros(2, 3), "target": torch.zeros(4, dtype=torch.long)}
    with pytest.raises((ValueError, TypeError), match=f"^{name} "):
        intervention_losses(**good | {name: bad})
