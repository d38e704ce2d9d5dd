import pytest
import torch
from method_checks import small_dataset
from objective_checks import assert_same_loss, first_step, link_set, total

from dyood.data import Dataset
from dyood.errors import InputError
from dyood.nn.augmentation import SpectralAugmentation
from dyood.nn.contrastive import ContrastiveLoss
from dyood.ops.states import States
from dyood.training.trainer import Trainer


@pytest.mark.parametrize(("task", "encoder"), [("link", "dspa"), ("node", "dspa"), ("link", "erm"), ("node", "dysat")])
def test_the_loss_is_task_plus_variance_plus_contrast(task, encoder):
    # Few enough states for the anchors to cover them in one block, and some have no link.
    graph = small_dataset().graph
    dataset = Dataset.from_graph(graph, split=(3, 1, 1), task=task)
    model, objective, batch = first_step("dspa", dataset, encoder=encoder, alpha=0.7, variance_weight=500, anchors=9000)
    views = objective.views(model, batch)
    original, shifted = model(batch), [model(view) for view in views]
    contrast = ContrastiveLoss()(original.encoding.z, torch.stack([each.encoding.z for each in shifted]))
    spread = torch.stack([each.risk for each in shifted]).var()
    assert spread > 1e-8
    assert_same_loss(model, total(objective(model, batch)), original.risk + 500 * spread + 0.7 * contrast)


def test_without_augmentation_only_the_task_loss_is_left():
    model, objective, batch = first_step("dspa", views=0)
    assert total(objective(model, batch)) == model(batch).risk


def test_without_the_contrastive_loss_the_variance_is_left():
    model, objective, batch = first_step("dspa", alpha=0)
    assert 0 < total(objective(model, batch)) - model(batch).risk < 0.05


def test_flips_are_learned_unless_they_are_uniform():
    spectral, uniform, exact = (
        first_step("dspa", flips=flips, views=2, ratio=0.3)[1].views for flips in ("spectral", "uniform", "exact")
    )
    for views in (spectral, uniform, exact):
        assert views.probability.sum(1).tolist() == pytest.approx([0.3 * views.graph.num_links] * 2, rel=1e-3)
    assert uniform.probability.max() < 0.05 < 0.25 < spectral.probability.max()
    assert abs(spectral.probability.square().sum() - exact.probability.square().sum()) > 0.01


def test_each_training_snapshot_is_solved_once(monkeypatch):
    solved, fit = [], SpectralAugmentation.fit
    monkeypatch.setattr(
        SpectralAugmentation, "fit", lambda self, links, **k: solved.append(links) or fit(self, links, **k)
    )
    Trainer(small_dataset(), "dspa", {"epochs": 3}, device="cpu").fit()
    assert [links.tolist() for links in solved] == [small_dataset().graph.links(time).tolist() for time in range(3)]


def test_the_encoder_is_a_dense_gcn_on_one_snapshot_with_unit_chunks():
    model, graph = first_step("dspa", views=0, width=8, chunks=2)[0], small_dataset().graph
    states, adjacency = States(torch.arange(60), torch.full((60,), 2)), torch.eye(60)
    for u, v, time in link_set(graph):
        adjacency[u, v] = adjacency[v, u] = max(adjacency[u, v].item(), time == 2)
    adjacency /= adjacency.sum(0).outer(adjacency.sum(0)).sqrt()
    first, second = model.encoder.first, model.encoder.second
    z = adjacency @ (adjacency @ model.inputs(graph, states) @ first.weight.T + first.bias).relu() @ second.weight.T
    expected = torch.nn.functional.normalize((z + second.bias).view(60, 2, 4), dim=2).flatten(1)
    torch.testing.assert_close(model.encoder(*model.plan(graph, states)).z, expected)


@pytest.mark.parametrize(
    ("setting", "value"),
    [("views", 1), ("ratio", 1.5), ("flips", "random"), ("chunks", 5), ("chunks", 32), ("anchors", 1)],
)
def test_bad_settings_are_named(setting, value):
    with pytest.raises(InputError, match=setting):
        first_step("dspa", **{setting: value})
