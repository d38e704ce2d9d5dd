"""What is particular to robust. test_every_method.py holds it to the promises of all methods."""

import numpy as np
import pytest
import torch
from method_checks import community_graph, small_dataset

from dyood.data import Dataset, DynamicGraph
from dyood.data.features import NodeFeatures
from dyood.errors import InputError
from dyood.methods import Samples
from dyood.model.scorer import score
from dyood.model.swap import FeatureSwap
from dyood.ops.states import States
from dyood.training.trainer import Trainer

NODES, SNAPSHOTS, SPLIT = 60, 6, (4, 1, 1)
EVERY_PAIR = torch.cartesian_prod(torch.arange(NODES), torch.arange(NODES)).T


def train(data, method="robust", **settings):
    data = data if isinstance(data, Dataset) else Dataset.from_graph(data, split=SPLIT)
    trainer = Trainer(data, method, {"epochs": 40} | settings, device="cpu")
    trainer.fit()
    return trainer


def final_auc(trainer):
    part = trainer.task.part(trainer.task.graph, trainer.task.dataset.split.test)
    return trainer.task.mean_score(part, score(trainer.model, part.samples))


def logits(model, graph, pairs, time=3):
    return score(model, Samples.at(graph, pairs, torch.full_like(pairs[0], time)))


def same_weights(first, second):
    return all(map(torch.equal, first.model.state_dict().values(), second.model.state_dict().values()))


def lasting_couples(**options):
    """The same couples link in every snapshot, and only its side tells one node from another."""
    couples = torch.arange(NODES).view(2, -1).repeat(1, SNAPSHOTS)
    return DynamicGraph(couples, torch.arange(SNAPSHOTS).repeat_interleave(NODES // 2), **options)


def fleeting_hint(nodes=300):
    """Links within lasting communities, and features that reveal each node's next partner until the test."""
    generator = torch.Generator().manual_seed(0)
    community = torch.arange(nodes) // 30
    lasting = torch.randn(10, 4, generator=generator)[community] + 0.2 * torch.randn(nodes, 4, generator=generator)
    hints, links = torch.randn(SNAPSHOTS, nodes, 8, generator=generator), []
    for time in range(SNAPSHOTS):
        links.append((community + torch.rand(nodes, generator=generator) / 2).argsort().view(-1, 2).T)
        if 0 < time < SNAPSHOTS - 1:
            hints[time - 1, links[-1][0]] = hints[time - 1, links[-1][1]]
    features = torch.cat([lasting.expand(SNAPSHOTS, -1, -1), hints], dim=2)
    return DynamicGraph(
        torch.cat(links, dim=1), torch.arange(SNAPSHOTS).repeat_interleave(nodes // 2), features=features
    )


def test_it_is_the_default():
    assert Trainer(small_dataset(), device="cpu").method == "robust"


def test_training_starts_near_the_cosine_rule():
    graph = small_dataset().graph
    models = [Trainer(small_dataset(), name, device="cpu").model for name in ("robust", "cosine")]
    assert torch.corrcoef(torch.stack([logits(model, graph, EVERY_PAIR) for model in models]))[0, 1] > 0.99


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"num_sources": NODES // 2}])
def test_a_pair_history_finds_what_embeddings_cannot(options):
    assert final_auc(train(lasting_couples(**options), epochs=10)) > 0.99
    assert final_auc(train(lasting_couples(**options), epochs=10, earlier_links=False, walks=False)) < 0.9


def test_useless_features_are_muted():
    graph = community_graph(nodes=300, links=900)
    graph = graph.replace(features=torch.cat([graph.features.values[:, :3], torch.randn(300, 8)], dim=1))
    relevance = train(graph, layers=0).model.encoder.relevance
    assert relevance[:3].min() > relevance[3:].max()


@pytest.mark.parametrize("directed", [False, True])
def test_a_score_is_causal_independent_of_its_batch_and_symmetric_if_undirected(directed):
    graph = community_graph(directed=directed)
    model = train(graph, epochs=10).model
    together = logits(model, graph, EVERY_PAIR)
    past = graph.replace(edge_index=graph.edge_index[:, : graph.ptr[4]], edge_time=graph.edge_time[: graph.ptr[4]])
    for row in (1, 777, 3000):
        torch.testing.assert_close(logits(model, past, EVERY_PAIR[:, [row]])[0], together[row], atol=1e-5, rtol=1e-5)
    assert torch.allclose(together.view(NODES, -1), together.view(NODES, -1).T, atol=1e-5) != directed


def test_the_swap_survives_a_feature_shift():
    assert final_auc(train(fleeting_hint(), swap_features=True)) > max(0.9, final_auc(train(fleeting_hint())) + 0.1)


def test_the_swap_draws_every_other_snapshot_in_which_a_node_has_features():
    features = NodeFeatures(torch.randn(3, 1), torch.arange(3), torch.tensor([0, 2, 4]), ("x",))
    swap = FeatureSwap(features, num_nodes=4, stop=5)
    expected = {(0, 1): {0, 2, 3, 4}, (1, 4): {2, 3}, (1, 1): {1}, (2, 4): {4}, (3, 2): {2}}
    for (node, time), times in expected.items():
        assert set(swap(States(torch.full((200,), node), torch.full((200,), time))).time.tolist()) == times


def test_training_with_the_swap_reads_other_snapshots():
    trainer = Trainer(Dataset.from_graph(fleeting_hint(), split=SPLIT), "robust", {"swap_features": True}, device="cpu")
    trainer.model.train().scaler.scale.fill_(1)
    batch = next(trainer.batches(np.random.default_rng(0)))
    assert (batch.x != trainer.model.eval().inputs(trainer.task.graph, batch.plan.inputs)).any(1).all()


@pytest.mark.parametrize("features", [True, False])
def test_the_swap_leaves_constant_and_absent_features_alone(features):
    runs = [
        train(community_graph(features=features), epochs=3, dropout=0, swap_features=swap) for swap in (True, False)
    ]
    assert same_weights(*runs)


def test_the_swap_ignores_later_features_and_resumes_exactly():
    graph = fleeting_hint()
    x = graph.features.values.view(-1, SNAPSHOTS, 12).transpose(0, 1).clone()
    x[5] = 9
    whole = train(graph, epochs=4, swap_features=True, batch_size=300)
    assert same_weights(whole, train(graph.replace(features=x), epochs=4, swap_features=True, batch_size=300))
    first, second = (Trainer(whole.task.dataset, "robust", whole.settings, device="cpu") for _ in range(2))
    first.run_epoch()
    second.load_state(first.state())
    second.fit()
    assert same_weights(whole, second)


def test_recent_samples_weigh_more():
    trainer = Trainer(small_dataset("node"), "robust", {"halvings": 4, "dropout": 0}, device="cpu")
    batch = next(trainer.batches(np.random.default_rng(0)))
    weight = 2.0**batch.samples.time
    expected = (weight * trainer.model(batch).losses).sum() / weight.sum()
    torch.testing.assert_close(trainer.objective(trainer.model, batch), expected)


@pytest.mark.parametrize("task", ["link", "node"])
@pytest.mark.parametrize(("method", "encoder"), [("robust", "erm"), ("idida", "robust"), ("dspa", "robust")])
def test_its_parts_go_with_other_methods(method, encoder, task):
    first, second = train(small_dataset(task), method, encoder=encoder, epochs=2).log
    assert first.loss != second.loss


def test_a_bad_dropout_is_refused():
    with pytest.raises(InputError, match="dropout"):
        train(small_dataset(), dropout=1)
