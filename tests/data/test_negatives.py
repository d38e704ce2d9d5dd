import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.data import DynamicGraph
from dyood.data.negatives import NEGATIVE_KINDS, NegativeSampler, ranking_candidates


def random_graph(seed, nodes, links, kind):
    rng = np.random.default_rng(seed)
    sources = nodes // 2 if kind == "bipartite" else None
    ends = rng.integers(sources or nodes, size=links), rng.integers(sources or 0, nodes, size=links)
    return DynamicGraph(
        torch.tensor(np.stack(ends)),
        torch.tensor(rng.integers(4, size=links)),
        num_nodes=nodes,
        num_snapshots=5,
        directed=kind == "directed",
        num_sources=sources,
    )


def draw(graph, snapshots, kind="active", seed=0):
    sampler = NegativeSampler(graph, snapshots, kind)
    rows = sampler.draw(np.random.default_rng(seed))
    assert torch.equal(*sampler.time[rows])
    return *sampler.node[rows], sampler.time[rows[0]]


graphs = st.builds(
    random_graph,
    st.integers(0, 99),
    st.integers(2, 30),
    st.integers(0, 150),
    st.sampled_from(["undirected", "directed", "bipartite"]),
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(graphs, st.sampled_from(NEGATIVE_KINDS))
def test_negatives_are_distinct_non_links_among_nodes_that_exist(graph, kind):
    source, target, time = draw(graph, range(5), kind)
    assert not graph.has_links(source, target, time).any()
    assert (source != target).all()
    assert len(graph.link_keys(source, target, time).unique()) == len(time)
    assert (graph.first_seen[torch.stack([source, target])] <= time).all()
    assert (time.bincount(minlength=5) <= torch.tensor(graph.ptr).diff()).all()
    assert torch.equal(draw(graph, range(5), kind, seed=1)[2], time)
    if graph.bipartite:
        assert ((source < graph.num_sources) & (target >= graph.num_sources)).all()
    if kind == "historical":
        earlier = torch.stack([graph.has_links(source, target, past) & (past < time) for past in range(5)])
        assert earlier.any(0).all()


@pytest.mark.parametrize("kind", ["undirected", "directed", "bipartite"])
def test_active_negatives_are_one_per_link_and_uniform(kind):
    graph = random_graph(0, 24, 40, kind)
    active, links = graph.active_nodes(2), graph.links(2).shape[1]
    draws = [draw(graph, range(2, 3), seed=seed) for seed in range(400)]
    assert {len(time) for *_, time in draws} == {links}
    assert all(torch.isin(torch.cat(ends), active).all() for *ends, _ in draws)
    counts = torch.cat([graph.link_keys(*each) for each in draws]).unique(return_counts=True)[1].float()
    assert counts.std() < 1.3 * counts.mean().sqrt()


def test_one_free_pair_is_that_pair():
    graph = DynamicGraph(torch.triu_indices(5, 5, 1)[:, 1:], torch.zeros(9, dtype=torch.long))
    assert [column.tolist() for column in draw(graph, range(1))] == [[0], [1], [0]]


def test_a_lone_link_gets_its_negative_from_earlier_nodes():
    graph = DynamicGraph(torch.tensor([[0, 2, 4], [1, 3, 5]]), torch.tensor([0, 1, 2]))
    source, target, _ = draw(graph, range(1, 2))
    assert len(source) == 1
    assert target < 4


@settings(max_examples=60, deadline=None, derandomize=True)
@given(graphs)
def test_ranking_negatives_cover_exactly_the_free_targets(graph):
    nodes = graph.active_nodes(1)
    for links, owner, sources, targets in ranking_candidates(graph, 1, 100, np.random.default_rng(0)):
        assert graph.has_links(*links, 1).all()
        assert torch.equal(sources[owner], links[0])
        for source, row in zip(sources, targets, strict=True):
            free = (nodes != source) & (nodes >= (graph.num_sources or 0)) & ~graph.has_links(source, nodes, 1)
            assert torch.equal(row.unique(), nodes[free])


def test_every_link_of_a_large_snapshot_is_ranked_from_both_ends():
    graph = random_graph(0, 12_000, 40_000, "undirected")
    parts = list(ranking_candidates(graph, 1, 100, np.random.default_rng(0)))
    assert len(parts) > 1
    assert sum(links.shape[1] for links, *_ in parts) == 2 * graph.links(1).shape[1]
    for *_, sources, targets in parts:
        assert not graph.has_links(sources[:, None], targets, 1).any()
        assert (targets.diff() > 0).all()
