"""What every trained method promises, whatever its mechanism."""

import math
from dataclasses import replace
from functools import cache

import pytest
import torch
from method_checks import community_graph, small_dataset

from dyood.data import Dataset, DynamicGraph
from dyood.methods import get_method
from dyood.methods.registry import TRAINED
from dyood.methods.settings import declared
from dyood.ops.states import States
from dyood.training.trainer import Trainer

pytestmark = pytest.mark.parametrize("name", TRAINED)
both_tasks = pytest.mark.parametrize("task", ["link", "node"])

NODES, SNAPSHOTS, SPLIT = 60, 6, (4, 1, 1)
GRAPH = small_dataset().graph
FEATURES = GRAPH.inputs(States(torch.arange(NODES), torch.zeros(NODES, dtype=torch.int64)))


def train(name, dataset, seed=0, device="cpu", **settings):
    trainer = Trainer(dataset, name, {"epochs": 3} | settings, seed, device)
    trainer.fit()
    assert all(math.isfinite(epoch.loss) for epoch in trainer.log)
    return trainer


@cache
def trained(name, task):
    return train(name, small_dataset(task))


def same_weights(first, second):
    """Whether two runs ended alike, in the weights that they keep and in every epoch's loss."""
    ours, theirs = first.model.state_dict(), second.model.state_dict()
    same_losses = [epoch.loss for epoch in first.log] == [epoch.loss for epoch in second.log]
    return same_losses and all(torch.equal(ours[key], theirs[key]) for key in ours)


def embed(name, task, graph, states):
    model = trained(name, task).model.eval()
    with torch.no_grad():
        return model.encoder(*model.plan(graph, states)).z


def states_up_to(snapshots):
    return States(torch.arange(NODES).repeat(snapshots), torch.arange(snapshots).repeat_interleave(NODES))


def with_links_from(time, edge_index, edge_time, **changes):
    kept = GRAPH.edge_time < time
    edge_index = torch.cat([GRAPH.edge_index[:, kept], edge_index], dim=1)
    return GRAPH.replace(edge_index=edge_index, edge_time=torch.cat([GRAPH.edge_time[kept], edge_time]), **changes)


@both_tasks
def test_trains_and_is_scored(name, task):
    trainer = trained(name, task)
    assert len(trainer.log) == 3
    assert len({epoch.loss for epoch in trainer.log}) == 3
    metrics = trainer.task.evaluate(trainer.model)
    assert all(0 <= metrics[part][trainer.task.main_metric()] <= 1 for part in ("test", "shifted"))


@both_tasks
def test_mini_batches_train_and_score_as_the_whole(name, task, device):
    trainer = train(name, small_dataset(task), device=device, epochs=1, batch_size=200 if task == "link" else 16)
    whole, batched = (trainer.task.evaluate(trainer.model, size)["test"] for size in (0, 40))
    assert batched[trainer.task.main_metric()] == pytest.approx(whole[trainer.task.main_metric()], abs=1e-3)


def test_the_seed_fixes_the_weights(name):
    assert same_weights(trained(name, "link"), train(name, small_dataset()))
    assert not same_weights(trained(name, "link"), train(name, small_dataset(), seed=1))


@both_tasks
def test_weights_ignore_the_test_period_and_nodes_that_appear_in_it(name, task):
    # Old node i becomes 2 i + 1. The even nodes are new, and link only in a longer test period.
    kept = GRAPH.edge_time < 5
    features = 100 * torch.randn(2 * NODES, FEATURES.shape[1])
    features[1::2] = FEATURES
    graph = DynamicGraph(
        torch.cat([2 * GRAPH.edge_index[:, kept] + 1, torch.randint(2 * NODES, (2, 300))], dim=1),
        torch.cat([GRAPH.edge_time[kept], torch.randint(5, 8, (300,))]),
        features=features,
        labels=replace(GRAPH.labels, node=2 * GRAPH.labels.node + 1),
    )
    assert same_weights(trained(name, task), train(name, Dataset.from_graph(graph, split=(4, 1, 3), task=task)))


@both_tasks
def test_embeddings_ignore_the_future(name, task):
    features = torch.randn(9, NODES + 5, FEATURES.shape[1])
    features[:3, :NODES] = FEATURES
    links = torch.randint(NODES + 5, (2, 400)), torch.randint(3, 9, (400,))
    other = with_links_from(3, *links, num_nodes=NODES + 5, num_snapshots=9, features=features)
    ours, theirs = (embed(name, task, graph, states_up_to(4)) for graph in (GRAPH, other))
    torch.testing.assert_close(ours[: 3 * NODES], theirs[: 3 * NODES])
    assert not torch.allclose(ours[3 * NODES :], theirs[3 * NODES :])


@both_tasks
def test_embeddings_ignore_the_rest_of_the_request(name, task):
    states = states_up_to(SNAPSHOTS)
    everything = embed(name, task, GRAPH, states)
    for rows in ([], [0], [359], [200, 7, 200], torch.randperm(360)[:50].tolist()):
        rows = torch.tensor(rows, dtype=torch.int64)
        part = embed(name, task, GRAPH, States(states.node[rows], states.time[rows]))
        torch.testing.assert_close(part, everything[rows], atol=1e-4, rtol=1e-4)


def test_embeds_far_beyond_training_and_without_links(name):
    late = with_links_from(SNAPSHOTS, torch.randint(NODES, (2, 50)), torch.full((50,), 58), num_snapshots=60)
    empty = with_links_from(0, torch.empty(2, 0, dtype=torch.int64), torch.empty(0, dtype=torch.int64))
    for graph in (late, empty):
        z = embed(name, "link", graph, states_up_to(graph.num_snapshots))
        assert z.shape == (NODES * graph.num_snapshots, trained(name, "link").model.encoder.width)
        assert z.isfinite().all()


@pytest.mark.parametrize("kind", ["directed", "bipartite", "gaps", "featureless"])
def test_trains_on_other_kinds_of_graph(name, kind):
    source, target = GRAPH.edge_index
    if kind == "directed":
        graph = community_graph(directed=True)
    elif kind == "bipartite":
        graph = GRAPH.replace(edge_index=torch.stack([source % 20, 20 + target % 40]), num_sources=20)
    elif kind == "gaps":  # snapshots 0 and 2 are empty, and a third of the nodes have no link
        graph = GRAPH.replace(edge_index=GRAPH.edge_index % 40, edge_time=GRAPH.edge_time.clamp_min(1))
        graph = graph.replace(edge_time=torch.where(graph.edge_time == 2, 3, graph.edge_time))
    else:
        graph = community_graph(features=False)
    task = "node" if kind == "featureless" else "link"
    assert len(train(name, Dataset.from_graph(graph, split=SPLIT, task=task), epochs=2).log) == 2


def test_the_encoder_goes_with_a_plain_objective(name):
    trainer = train("erm", small_dataset(), encoder=name, epochs=1)
    assert type(trainer.model.encoder) is get_method(name).encoder


def test_no_objective_shares_a_setting_with_the_encoder(name):
    for other in TRAINED:
        parts = {"encoder": get_method(name).encoder, "objective": get_method(other).objective}
        assert not any("." in key for key in declared(parts))
