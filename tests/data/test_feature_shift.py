import pytest
import torch
from sklearn.metrics import roc_auc_score

from dyood.data import Dataset, DynamicGraph, States
from dyood.data.datasets import feature_shift, load_dataset, with_feature_shift
from dyood.errors import InputError

NODES, SNAPSHOTS = 1500, 5


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_dataset(last_seed=0):
    """Links that nothing predicts. The last snapshot, the only test one, has its own seed."""
    links = [torch.randint(NODES, (2, 600), generator=seeded(seed)) for seed in (1, 2, 3, 4, last_seed)]
    times, features = torch.arange(SNAPSHOTS).repeat_interleave(600), torch.rand(NODES, 3, generator=seeded())
    return Dataset.from_graph(DynamicGraph(torch.cat(links, dim=1), times, features=features), split="3,1,1")


def inputs_at(dataset, time):
    nodes = torch.arange(dataset.graph.num_nodes)
    return dataset.graph.inputs(States(nodes, torch.full_like(nodes, time)))


def auc(x, links):
    pairs = torch.cat([links, torch.randint(len(x), links.shape, generator=seeded(9))], dim=1)
    return roc_auc_score(torch.arange(pairs.shape[1]) < links.shape[1], x[pairs].prod(dim=0).sum(dim=1))


@pytest.mark.parametrize("level", [0.4, 0.8])
def test_added_features_reveal_their_share_of_the_next_links(level):
    dataset = random_dataset()
    result = with_feature_shift(dataset, level)
    found = [auc(inputs_at(result, time)[:, 3:], dataset.graph.links(time + 1)) for time in range(4)]
    # Revealed links rank first, and the others at chance.
    assert found == pytest.approx([(1 + share) / 2 for share in (level, level, level, 0.1)], abs=0.06)
    assert torch.equal(inputs_at(result, 2)[:, :3], inputs_at(dataset, 2))


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"num_sources": 10}])
def test_the_sample_mixes_links_and_distinct_non_links(options):
    ends = torch.randint(10, (2, 80), generator=seeded()) + torch.tensor([[0], [10]])
    graph = DynamicGraph(ends, torch.arange(80) % 2, **options)
    sample, total = feature_shift._noisy_next_links(graph, 0, 0.4, seeded()), graph.links(1).shape[1]
    assert graph.has_links(*sample, 1).sum() == round(0.4 * total)
    assert graph.replace(edge_index=sample, edge_time=torch.zeros(total).long()).num_links == total


def test_the_factors_reconstruct_the_sample():
    graph = random_dataset().graph
    assert auc(feature_shift._factorise(graph, graph.links(0), seeded()), graph.links(0)) > 0.99


def test_the_seed_fixes_the_features_and_test_links_change_no_earlier_ones():
    first, second = with_feature_shift(random_dataset(), 0.6), with_feature_shift(random_dataset(last_seed=7), 0.6)
    assert [torch.equal(inputs_at(first, t), inputs_at(second, t)) for t in range(4)] == [True, True, True, False]
    assert not torch.equal(inputs_at(first, 0), inputs_at(with_feature_shift(random_dataset(), 0.6, seed=1), 0))


def test_a_complete_graph_with_an_empty_snapshot_a_hold_out_and_no_features():
    times = torch.tensor([0, 2, 3])
    graph = DynamicGraph(torch.tensor([[0, 1], [1, 2]]).repeat(1, 3), times.repeat_interleave(2))
    dataset = Dataset.from_graph(graph, shifted=DynamicGraph(torch.tensor([[0], [2]]).repeat(1, 3), times))
    result = with_feature_shift(dataset, 0.6)
    assert result.shifted is None and result.graph.num_links == 9
    assert result.schema.features == (*graph.activity.names, *(f"shift{column}" for column in range(32)))
    assert result.graph.features.values.isfinite().all()


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match="link data set"):
        with_feature_shift(load_dataset("demo-nodes"), 0.5)
    for level in (-0.1, 60, float("nan")):
        with pytest.raises(InputError, match="level must lie"):
            with_feature_shift(random_dataset(), level)
    huge = DynamicGraph(torch.tensor([[0], [1]]), torch.tensor([0]), num_nodes=10**5, num_snapshots=1000)
    with pytest.raises(InputError, match="over the limit"):
        with_feature_shift(Dataset.from_graph(huge), 0.5)
