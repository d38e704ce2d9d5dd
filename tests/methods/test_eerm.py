import pytest
import torch
from method_checks import small_dataset
from objective_checks import assert_same_loss, first_step, link_set, total

from dyood.training.trainer import Trainer


@pytest.mark.parametrize("source", ["editors", "spectral", "uniform"])
def test_the_loss_is_the_variance_and_mean_over_views_alone(source):
    model, objective, batch = first_step("eerm", environment_from=source, beta=0.01)
    risks = torch.stack([model(view).risk for view in objective.views(model, batch)])
    assert_same_loss(model, total(objective(model, batch)), risks.var() + 0.01 * risks.mean())


def test_uniform_flips_are_equally_likely_and_as_many_as_the_spectral_ones():
    uniform, spectral = (first_step("eerm", environment_from=each)[1].views for each in ("uniform", "spectral"))
    first = uniform.probability[:, uniform.union.edge_time == 0]
    assert 0 < first.min() == first.max()
    assert spectral.probability[:, spectral.union.edge_time == 0].std() > 0.01
    torch.testing.assert_close(uniform.probability.sum(1), spectral.probability.sum(1), rtol=0.01, atol=0)


def test_editors_add_and_remove_within_their_number_of_edits():
    _, objective, _ = first_step("eerm", edits=2)
    before = link_set(objective.views.graph)
    states = {(node, time) for *ends, time in before for node in ends}
    for after in map(link_set, objective.views.graphs):
        assert before - after
        assert len(states) < len(after ^ before) <= 2 * len(states)
        assert all({(u, time), (v, time)} <= states for u, v, time in after)


def test_editors_learn_the_edits_that_are_rewarded():
    _, objective, _ = first_step("eerm", editor_lr=2.0)
    editors, removed = objective.views, []
    for epoch in range(200):
        objective.start_epoch(epoch + 1)
        removed.append(len(link_set(editors.graph) - link_set(editors.graphs[0])))
        editors.reward += removed[-1]
        objective.end_epoch()
    assert sum(removed[-20:]) > 1.5 * sum(removed[:20])


def test_training_rewards_the_editors_with_the_variance():
    trainer = Trainer(small_dataset(), "eerm", {"beta": 0}, device="cpu")
    assert trainer.run_epoch().loss == trainer.objective.views.baseline
    trainer.run_epoch()
    assert trainer.objective.views.logits.any()
