import math

import pytest
import torch
from method_checks import small_dataset
from objective_checks import first_step

from dyood.methods.span import opposite_views, spectrum_norm
from dyood.training.trainer import Trainer


def fitted():
    return opposite_views(0.3, small_dataset().graph.links(0), side=None, generator=torch.Generator().manual_seed(0))


def test_the_norm_is_that_of_the_eigenvalues():
    views = fitted()
    candidates, size = views.candidates, len(views.candidates.nodes)
    upper = torch.zeros(size, size).index_put_(tuple(candidates.pairs), candidates.weights(views.probability[0]))
    adjacency = upper + upper.T + torch.eye(size)
    spectrum = torch.linalg.eigvalsh(adjacency / adjacency.sum(0).outer(adjacency.sum(0)).sqrt())
    torch.testing.assert_close(spectrum_norm(candidates, views.probability[0]), spectrum.norm())


def test_one_view_raises_the_norm_and_one_lowers_it_within_the_budget():
    views = fitted()
    raised, lowered = (spectrum_norm(views.candidates, each) for each in views.probability)
    original = spectrum_norm(views.candidates, torch.zeros_like(views.probability[0]))
    assert raised > 1.05 * original > original > 1.05 * lowered
    assert (views.probability.sum(1) <= 0.3 * views.candidates.is_edge.sum() + 1e-3).all()


def test_a_node_is_contrasted_with_the_other_views_summary_of_its_snapshot():
    model, objective, batch = first_step("span", feature_drop=0, alpha=0.5)
    calls = []
    model.encoder.register_forward_hook(lambda _, inputs, output: calls.append((*inputs, output.z)))
    loss = sum(objective(model, batch).values())
    ends, total = batch.rows.flatten(), 0
    time = batch.samples.states.time[ends]
    for (x, plan, real), (shuffled, _, corrupted), other in ((*calls[1:3], calls[3][2]), (*calls[3:5], calls[1][2])):
        for snapshot in range(3):
            rows, here = ends[time == snapshot], plan.inputs.time == snapshot
            assert torch.equal(x[here].sort(0).values, shuffled[here].sort(0).values)
            assert not torch.equal(x[here], shuffled[here])
            summary = objective.project(other[rows].mean(0).sigmoid())
            total -= (real[rows] @ summary).sigmoid().log().sum() + (-corrupted[rows] @ summary).sigmoid().log().sum()
    torch.testing.assert_close(loss, model(batch).risk + 0.5 * total / (2 * len(ends)))


def test_training_tells_real_nodes_from_shuffled_ones():
    trainer = Trainer(small_dataset(), "span", {"alpha": 10, "feature_drop": 0}, device="cpu")
    losses = [trainer.run_epoch().loss / 10 for _ in range(60)]
    assert losses[0] == pytest.approx(2 * math.log(2), abs=0.3)
    assert sum(losses[-10:]) < 0.9 * sum(losses[:10])
