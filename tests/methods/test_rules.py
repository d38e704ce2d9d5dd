from dataclasses import replace

import pytest
import torch
from encoder_checks import graph_of
from method_checks import community_graph, small_dataset

from dyood import load_run, train
from dyood.data import Dataset
from dyood.errors import InputError
from dyood.methods import Problem, Samples
from dyood.methods.registry import rules_for
from dyood.model.scorer import score
from dyood.ops.states import States
from dyood.training.trainer import Trainer, resolve

EVERY_RULE = [(name, task) for task in ("link", "node") for name in rules_for(task)]


def link_scores(name, graph, pairs, time):
    recipe = resolve(name, "link", None)
    model = recipe.build_model(Problem("link", len(graph.activity.names)))
    return score(model, Samples.at(graph, torch.tensor(pairs).T, torch.full((len(pairs),), time)))


def descending(scores):
    return bool((scores.diff() < 0).all())


def fitted(name, dataset):
    trainer = Trainer(dataset, name, device="cpu")
    trainer.fit()
    return trainer


@pytest.mark.parametrize(("name", "task"), EVERY_RULE)
def test_a_rule_takes_no_step_and_predicts_after_loading(name, task, tmp_path):
    assert not fitted(name, small_dataset(task)).trained
    run = train(small_dataset(task), name, out=tmp_path / "run", device="cpu", progress=False)
    schema = small_dataset(task).schema
    queries = {schema.source: ["0", "1"], schema.target: ["3", "2"]} if task == "link" else {schema.node_id: ["0", "1"]}
    scores = list(run.predict(queries)["score"])
    assert scores == list(load_run(tmp_path / "run", device="cpu").predict(queries)["score"])
    assert all(0 < each < 1 for each in scores)


@pytest.mark.parametrize(("name", "task"), EVERY_RULE)
def test_a_rule_refuses_the_other_task(name, task):
    with pytest.raises(InputError, match="cannot do"):
        resolve(name, "node" if task == "link" else "link", None)


def test_linked_before_counts_and_recency_dates():
    graph = graph_of((0, 1, 0), (0, 1, 1), (2, 3, 2), (4, 5, 1), (0, 5, 3))
    assert descending(link_scores("linked_before", graph, [(1, 0), (2, 3), (0, 5)], 2))
    assert descending(link_scores("recency", graph, [(2, 3), (1, 0), (4, 5), (0, 5)], 2))


@pytest.mark.parametrize("name", ["linked_before", "recency"])
def test_a_reverse_link_counts_for_less(name):
    graph = graph_of((0, 1, 0)).replace(directed=True)
    assert descending(link_scores(name, graph, [(0, 1), (1, 0), (0, 2)], 0))


def test_common_neighbours_come_before_longer_walks():
    graph = graph_of((0, 1, 0), (0, 2, 0), (1, 3, 0), (2, 3, 1), (1, 4, 1), (3, 5, 1), (5, 6, 1), nodes=7)
    assert descending(link_scores("common_neighbours", graph, [(0, 3), (0, 4), (0, 5), (0, 6)], 1))


def test_bipartite_pairs_are_told_apart():
    graph = graph_of((0, 3, 0), (1, 3, 0), (1, 4, 0), (2, 5, 0)).replace(num_sources=3)
    assert descending(link_scores("common_neighbours", graph, [(0, 4), (0, 5)], 0))
    assert descending(link_scores("preferential_attachment", graph, [(2, 3), (1, 5)], 0))


def test_preferential_attachment_prefers_busy_and_fresh_nodes():
    graph = graph_of((0, 1, 2), (0, 2, 2), (3, 4, 0))
    assert descending(link_scores("preferential_attachment", graph, [(0, 1), (5, 0), (5, 1), (5, 3)], 2))


@pytest.mark.parametrize("name", ["common_neighbours", "preferential_attachment"])
def test_hubs_do_not_saturate(name):
    graph = graph_of(*((hub, other, 0) for hub in (0, 1) for other in range(2, 5000)), nodes=5000)
    assert link_scores(name, graph, [(0, 1)], 0).double().sigmoid() < 0.9999


def test_the_cosine_ignores_units_and_mixing_of_the_features():
    graph = community_graph()
    x = graph.features.values
    mixed = graph.replace(features=x @ (torch.eye(5) + 0.5) * torch.tensor([1, 10, 100, 0.1, 1]) + 7)
    runs = [fitted("cosine", Dataset.from_graph(each, split=(4, 1, 1))) for each in (graph, mixed)]
    assert runs[0].log[0].validation == pytest.approx(runs[1].log[0].validation, abs=1e-3)
    assert runs[0].log[0].validation > 0.6


def test_majority_follows_the_training_labels_alone():
    graph = community_graph()
    labels = graph.labels
    target = torch.where(labels.time < 2, (labels.node % 4 > 0).long(), 0)
    data = Dataset.from_graph(graph.replace(labels=replace(labels, target=target)), split=(2, 2, 2), task="node")
    shares = fitted("majority", data).model.head.log_share.exp()
    assert shares[1] == pytest.approx(target[labels.time < 2].float().mean())


@pytest.mark.parametrize("name", ["logistic", "logistic_neighbours"])
def test_logistic_regression_reaches_its_optimum(name):
    trainer = fitted(name, small_dataset("node"))
    head = trainer.model.head
    head.weight.requires_grad_()
    loss = trainer.model(trainer.model.batch(trainer.task.draw(None))).losses.sum() + head.weight.square().sum() / 2
    assert torch.autograd.grad(loss, head.weight)[0].abs().max() < 0.02
    assert head.weight.abs().max() > 0.3


def test_the_neighbour_mean_covers_links_so_far():
    recipe = resolve("logistic_neighbours", "node", None)
    model = recipe.build_model(Problem("node", 1, ("a", "b")))
    graph = graph_of((0, 1, 0), (0, 2, 1), (0, 5, 2)).replace(features=torch.arange(6.0)[:, None])
    z = model.encoder(*model.plan(graph, States(torch.tensor([0, 4]), torch.tensor([1, 1])))).z
    torch.testing.assert_close(z, torch.tensor([[0, 1.5], [4, 0]]))
