import pytest
from objective_checks import assert_same_loss, first_step, risks_by, total, with_environments


@pytest.mark.parametrize("task", ["link", "node"])
def test_the_variance_of_the_risks_is_penalised_after_a_warm_up(task):
    model, objective, batch = first_step("vrex", with_environments(task), penalty_weight=20, warmup=2)
    for weight in (0, 0, 0, 10, 20, 20):
        risks = risks_by(model(batch).losses, batch.samples.environment)
        assert_same_loss(model, total(objective(model, batch)), risks.mean() + weight * risks.var(correction=0))


def test_an_absent_environment_is_left_out():
    model, objective, batch = first_step("vrex", with_environments())
    batch = model.batch(batch.samples.take((batch.samples.environment == 7).nonzero().flatten()))
    assert_same_loss(model, total(objective(model, batch)), model(batch).risk)
