import pytest
import torch
from objective_checks import assert_same_loss, first_step, risks_by, total, with_environments


@pytest.mark.parametrize("task", ["link", "node"])
def test_weights_grow_exponentially_with_risk_and_persist(task):
    model, objective, batch = first_step("groupdro", with_environments(task), group_lr=2.0)
    weights = torch.ones(2)
    for _ in range(3):
        risks = risks_by(model(batch).losses, batch.samples.environment)
        weights = weights * (2.0 * risks.detach()).exp()
        assert_same_loss(model, total(objective(model, batch)), weights @ risks / weights.sum())
    assert objective.log_weights.argmax() == risks.argmax()


def test_an_absent_environment_keeps_its_weight():
    model, objective, batch = first_step("groupdro", with_environments(), group_lr=2.0)
    batch = model.batch(batch.samples.take((batch.samples.environment == 7).nonzero().flatten()))
    assert_same_loss(model, total(objective(model, batch)), model(batch).risk)
    assert objective.log_weights.softmax(0).tolist() == [0.5, 0.5]
