import pytest
import torch
from objective_checks import assert_same_loss, first_step, total, with_environments

from dyood.nn.intervention import sample_losses


def irm_by_autograd(environments, half, weight):
    """IRMv1 as it is usually written, with a second derivative through a dummy scale."""
    scale, total = torch.tensor(1.0, requires_grad=True), 0
    for logits, target, chosen in environments:
        losses = sample_losses(scale * logits, target)
        first, second = (
            torch.autograd.grad(losses[chosen & (half == side)].mean(), scale, create_graph=True)[0] for side in (0, 1)
        )
        total += losses[chosen].mean() + weight * first * second
    return total / len(environments)


@pytest.mark.parametrize("task", ["link", "node"])
@pytest.mark.parametrize("source", ["column", "spectral"])
def test_the_closed_form_is_the_dummy_scale_penalty(task, source):
    model, objective, batch = first_step(
        "irm", with_environments(task), environment_from=source, penalty_weight=3, warmup=0
    )
    if source == "column":
        environments = [(model(batch).logits, batch.target, batch.samples.environment == group) for group in (7, 40)]
    else:
        everything = torch.ones(len(batch.samples), dtype=torch.bool)
        environments = [(model(view).logits, batch.target, everything) for view in objective.views(model, batch)]
    with torch.random.fork_rng():
        half = torch.randint(2, (len(batch.samples),))
    assert_same_loss(model, total(objective(model, batch)), irm_by_autograd(environments, half, 3))
