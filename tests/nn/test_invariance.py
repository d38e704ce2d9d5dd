import pytest
import torch
import torch.nn.functional as F

from dyood.nn import EnvironmentInference, EnvironmentLoss, InterventionLoss
from dyood.nn.intervention import sample_losses


@pytest.fixture(params=["link", "node"])
def batch(request, device):
    shape = (200,) if request.param == "link" else (200, 3)
    target = torch.randint(2, (200,), device=device)
    return 3 * torch.randn(shape, device=device), target.float() if request.param == "link" else target


def two_point_variance(first, second):
    """The variance of a fair choice between two losses."""
    return ((first.mean() - second.mean()) / 2).square()


def test_spatiotemporal_sampling_applies_each_drawn_gate_to_every_sample(batch):
    logits, target = batch
    gates = torch.full_like(logits, 0.1)
    gates[100:] = 0.9
    expected = two_point_variance(sample_losses(0.1 * logits, target), sample_losses(0.9 * logits, target))
    torch.testing.assert_close(InterventionLoss(4000)(logits, gates, target), expected, rtol=0.02, atol=0)


def test_spatial_sampling_never_crosses_snapshots(batch):
    logits, target = batch
    time = torch.arange(200, device=logits.device) // 100 * 3
    gates = torch.full_like(logits, 0.1)
    gates[100:] = 0.9
    loss = InterventionLoss(4000, "spatial")
    assert loss(logits, gates, target, time) < 1e-12
    gates[:50] = 0.9
    later = two_point_variance(*(sample_losses(gate * logits[:100], target[:100]) for gate in (0.1, 0.9)))
    torch.testing.assert_close(loss(logits, gates, target, time), later / 4, rtol=0.02, atol=0)


def test_temporal_sampling_keeps_each_samples_own_nodes(batch):
    logits, target = batch
    gates = torch.rand(2, *logits.shape, device=logits.device)
    gates[1] /= 4
    loss = InterventionLoss(4000, "temporal")
    assert loss(logits, gates[[0, 0]], target) < 1e-12
    expected = two_point_variance(*(sample_losses(gate * logits, target) for gate in gates))
    torch.testing.assert_close(loss(logits, gates, target), expected, rtol=0.02, atol=0)


def test_the_penalty_trains_the_logits_and_not_the_gates(batch):
    logits, target = batch
    gates = torch.rand_like(logits).requires_grad_()
    InterventionLoss()(logits.requires_grad_(), gates, target).backward()
    assert gates.grad is None
    assert logits.grad.abs().sum() > 0


def test_environments_follow_direction_and_not_length(device):
    truth = torch.arange(300, device=device) % 3
    z_var = (torch.eye(3, 8, device=device)[truth] + 0.05 * torch.randn(300, 8, device=device)) * torch.randn(
        300, 1, device=device
    ).exp()
    inference = EnvironmentInference(8, environments=3).to(device)
    inference.centroids.copy_(
        F.normalize(z_var[:3] + 0.3 * z_var[:3].norm(dim=1, keepdim=True) * torch.rand(3, 8, device=device))
    )
    assert torch.equal(inference(z_var), truth)
    torch.testing.assert_close(inference.centroids, torch.eye(3, 8, device=device), atol=0.03, rtol=0)
    fitted = inference.centroids.clone()
    assert torch.equal(inference.eval()(z_var.flip(0), torch.arange(5, device=device)), truth.flip(0)[:5])
    assert torch.equal(inference.centroids, fitted)


def test_clustering_survives_zero_and_identical_patterns():
    for z_var in (torch.zeros(10, 4), torch.ones(10, 4), torch.ones(0, 4)):
        inference = EnvironmentInference(4)
        assert len(inference(z_var).unique()) <= 1
        assert inference.centroids.isfinite().all()


def test_the_environment_loss_is_the_variance_of_the_groups_that_occur(device):
    losses = torch.rand(50, device=device, requires_grad=True)
    environment = torch.arange(50, device=device) % 3 * 2
    expected = torch.stack([losses[environment == group].mean() for group in (0, 2, 4)]).var()
    got = EnvironmentLoss(6)(losses, environment)
    torch.testing.assert_close(
        (got, *torch.autograd.grad(got, losses)), (expected, *torch.autograd.grad(expected, losses))
    )
    assert EnvironmentLoss(6)(losses, environment * 0) == 0


def penalty(*args, **options):
    torch.manual_seed(1)
    return InterventionLoss(3000, **options)(*args)


def test_a_column_of_logits_is_binary_and_equal_labels_count_as_one():
    logits, gates, target = 3 * torch.randn(50, 1), torch.rand(50, 1), torch.randint(2, (50, 1))
    expected = penalty(logits[:, 0], gates[:, 0], target[:, 0])
    assert expected > 0
    assert penalty(logits, gates, target) == penalty(logits, gates[:, 0], target[:, 0]) == expected
    torch.testing.assert_close(penalty(*(each.repeat(1, 3) for each in (logits, gates, target))), expected)
    unknown = torch.cat([target, torch.full_like(target, -1)], 1)
    torch.testing.assert_close(penalty(logits.repeat(1, 2), gates.repeat(1, 2), unknown, ignore_index=-1), expected)


@pytest.mark.parametrize("sampling", ["spatiotemporal", "spatial"])
def test_ignored_samples_play_no_part(batch, sampling):
    logits, target = batch
    given = logits, torch.rand_like(logits), target, torch.arange(200, device=logits.device) % 2
    target[120:], logits[120:], given[1][120:] = -100, torch.nan, 5
    expected = penalty(*(each[:120] for each in given), sampling=sampling)
    assert penalty(*given, sampling=sampling, ignore_index=-100) == expected
    if sampling == "spatiotemporal":
        compiled = torch.compile(InterventionLoss(3000, ignore_index=-100), fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(*given), expected, rtol=0.3, atol=0)


@pytest.mark.parametrize("wrong", [-1, 3, -100])
def test_targets_that_would_be_misread_are_refused(batch, wrong):
    logits, target = batch
    target[7] = wrong
    with pytest.raises(ValueError, match=f"or ignore_index, got {wrong}"):
        InterventionLoss()(logits, torch.rand_like(logits), target)
    with pytest.raises(ValueError, match=f"environment must lie in .* got {wrong}"):
        EnvironmentLoss(3)(torch.rand_like(logits), target.long())


def test_the_environment_loss_takes_labels_and_ignores_samples():
    losses, environment = torch.rand(30, 2), torch.arange(30) % 4 - 1
    expected = EnvironmentLoss(3)(losses.mean(1)[environment >= 0], environment[environment >= 0])
    torch.testing.assert_close(EnvironmentLoss(3, ignore_index=-1)(losses, environment), expected)


def test_inference_must_be_fitted():
    inference = EnvironmentInference(4)
    inference(torch.randn(9, 4))
    inference.reset_parameters()
    with pytest.raises(ValueError, match="not fitted"):
        inference.eval()(torch.randn(9, 4))
