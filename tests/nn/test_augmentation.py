from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.data import load_tables
from dyood.errors import InputError
from dyood.nn.augmentation import SpectralAugmentation
from dyood.nn.spectral.budget import project_onto_budget
from dyood.nn.spectral.candidates import candidate_pairs
from dyood.nn.spectral_distance import SpectralDistance

COLLAB = Path(__file__).parents[3] / "shared/data/collab/edges.csv"
properties = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_graph(nodes, edges):
    return torch.randint(nodes, (2, edges), generator=seeded(1))


def fit(edges, **options):
    return SpectralAugmentation(**options).fit(edges, generator=seeded())


def links(edge_index):
    return {frozenset(pair) for pair in edge_index.T.tolist()}


@pytest.mark.parametrize(("nodes", "edges", "exact"), [(60, 150, False), (60, 150, True), (900, 700, False)])
def test_the_ascent_raises_the_variance_and_gives_distinct_views(nodes, edges, exact):
    start, end = (fit(random_graph(nodes, edges), steps=steps, exact=exact) for steps in (0, 15))
    distance = SpectralDistance(end.candidates, exact=exact)
    assert distance(end.probability).var() > 2 * distance(start.probability).var()
    assert torch.pdist(end.probability, p=1).min() > 0.2 * end.probability.sum(1).max()
    assert len({frozenset(links(view)) for view in end.sample(seeded())}) == 4


def exact_gain(edges):
    start, end = (fit(edges, num_views=3, steps=steps) for steps in (0, 15))
    distance = SpectralDistance(end.candidates, exact=True)
    return distance(end.probability).var() / distance(start.probability).var()


def test_the_ascent_triples_the_exact_variance_among_many_small_components():
    teams = random_graph(3000, 500).view(4, -1)
    teams[2:, ::2] = teams[:2, ::2]  # half of them are pairs
    assert exact_gain(teams[torch.triu_indices(4, 4, 1)].flatten(1)) > 3


@pytest.mark.skipif(not COLLAB.is_file(), reason="needs COLLAB")
@pytest.mark.parametrize("snapshot", [0, 4])
def test_the_ascent_triples_the_exact_variance_on_collab(snapshot):
    assert exact_gain(load_tables(COLLAB, holdout="field=Data Mining").graph.links(snapshot)) > 3


@properties
@given(
    st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=40),
    st.sampled_from([0, 0.1, 0.8, 1]),
    st.sampled_from([{}, {"uniform": True}, {"exact": True}, {"spend_budget": False}, {"non_edge_ratio": 0}]),
)
def test_any_graph_gives_valid_views_within_the_budget(pairs, ratio, options):
    edges = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
    views = fit(edges, ratio=ratio, steps=3, **options)
    loops = {link for link in links(edges) if len(link) == 1}
    assert (views.probability.sum(1) <= ratio * len(links(edges) - loops) * (1 + 1e-6)).all()
    assert ((views.probability >= 0) & (views.probability <= 0.8)).all()
    for flips in views.sample_flips(seeded()):
        view = views.candidates.edge_index(flips)
        assert links(view) ^ links(edges) == links(views.candidates.nodes[views.candidates.pairs[:, flips]])
        assert sorted(view.T.tolist()) == sorted(view.flip(0).T.tolist()) == view.unique(dim=1).T.tolist()


@pytest.mark.parametrize("uniform", [False, True])
def test_draws_are_fresh_and_flip_the_budget_on_average(uniform):
    views, generator = fit(random_graph(300, 600), uniform=uniform), seeded()
    draws = torch.stack([views.sample_flips(generator) for _ in range(200)])
    assert not torch.equal(draws[0], draws[1])
    assert draws.sum(2).float().mean(0).tolist() == pytest.approx([0.2 * views.candidates.edges.shape[1]] * 4, rel=0.03)
    assert (len(views.probability.unique()) == 1) == uniform


@pytest.mark.parametrize("users", [10, 400])
def test_bipartite_views_stay_bipartite(users):
    user, item = random_graph(users, users)
    views = fit(torch.stack([user, item + users]), ratio=0.8)
    source, target = views.candidates.nodes[views.candidates.pairs] < users
    assert (source != target).all() and not views.candidates.is_edge.all()
    interleaved, side = torch.stack([2 * user, 2 * item + 1]), torch.arange(2 * users) % 2 == 0
    for source, target in SpectralAugmentation(ratio=0.8)(interleaved, side=side, generator=seeded()):
        assert (side[source] != side[target]).all()


@pytest.mark.parametrize("nodes", [40, 700])
def test_numbering_order_and_direction_have_no_effect(nodes):
    edges = random_graph(nodes, 2 * nodes)
    ids = torch.randint(1, 10**9, (nodes,), generator=seeded()).cumsum(0)
    views, renumbered = fit(edges), fit(ids[torch.cat([edges.flip(0, 1), edges], dim=1)])
    assert torch.equal(views.probability, renumbered.probability)
    for view, other in zip(views.sample(seeded()), renumbered.sample(seeded()), strict=True):
        assert torch.equal(ids[view], other)


def test_only_the_generator_and_not_the_callers_mode_decides():
    edges, state = random_graph(700, 1500), torch.get_rng_state()
    expected = fit(edges).probability
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert torch.equal(fit(edges.clone()).probability, expected)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(SpectralAugmentation().fit(edges, generator=seeded(5)).probability, expected)


def test_candidates_grow_with_the_edges():
    candidates = candidate_pairs(random_graph(50_000, 20_000), generator=seeded())
    assert len(links(candidates.pairs)) == len(candidates) == 3 * candidates.edges.shape[1]
    assert (candidates.pairs[0] < candidates.pairs[1]).all()


@properties
@given(st.lists(st.floats(-5, 5), min_size=1, max_size=30), st.floats(0.01, 20), st.floats(0.1, 1), st.booleans())
def test_the_projection_matches_plain_bisection(numbers, budget, cap, spend_budget):
    values = torch.tensor([numbers], dtype=torch.float64)
    low, high = -7 if spend_budget else 0, 7
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if (values - middle).clamp(0, cap).sum() > budget else (low, middle)
    projected = project_onto_budget(values, budget, cap, spend_budget=spend_budget)
    torch.testing.assert_close(projected, (values - high).clamp(0, cap), atol=3e-5 * budget, rtol=0)


@pytest.mark.parametrize("option", [{"num_views": 1}, {"ratio": 1.5}, {"ratio": float("nan")}, {"cap": 0}, {"rank": 0}])
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        SpectralAugmentation(**option)


def test_a_bad_graph_is_refused():
    for edges in (torch.zeros(3, 2, dtype=torch.long), torch.tensor([[0], [-1]])):
        with pytest.raises(InputError, match="edge_index"):
            fit(edges)
    with pytest.raises(InputError, match="within one side"):
        SpectralAugmentation()(torch.tensor([[0], [1]]), side=torch.tensor([True, True]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_inputs_give_cuda_views():
    edges = random_graph(60, 150)
    views = fit(edges.cuda(), steps=2)
    torch.testing.assert_close(views.probability.cpu(), fit(edges, steps=2).probability, atol=1e-3, rtol=0)
    assert all(view.is_cuda for view in views.sample(seeded()) + views.sample())


def test_each_graph_of_a_batch_gets_its_own_flips_and_budget():
    graphs = [random_graph(20, 30), random_graph(20, 90) + 20, torch.tensor([[60], [60]])]
    shuffle, batch = torch.randperm(70), torch.empty(70, dtype=torch.long)
    batch[shuffle] = torch.arange(70) // 20
    edges = shuffle[torch.cat(graphs, 1)]
    views = SpectralAugmentation().fit(edges, batch=batch, generator=seeded())
    source, target = batch[views.candidates.nodes[views.candidates.pairs]]
    assert torch.equal(source, target)
    assert links(views.candidates.edge_index(torch.zeros(len(source), dtype=torch.bool))) == links(edges)
    assert len(candidate_pairs(edges, batch=batch)) == len(source)
    for graph in (0, 1):
        budget = 0.2 * views.candidates.is_edge[source == graph].sum()
        torch.testing.assert_close(views.probability[:, source == graph].sum(1), budget.expand(4), rtol=1e-3, atol=0)
    assert SpectralAugmentation()(edges[:, :0], batch=batch)[0].shape == (2, 0)
    with pytest.raises(InputError, match="joins two graphs"):
        SpectralAugmentation()(edges, batch=torch.arange(70))


@pytest.mark.parametrize(("nodes", "edges"), [(20, 40), (100, 200), (600, 2400)])
def test_the_spectrum_and_the_views_follow_the_weights(nodes, edges):
    edge_index = random_graph(nodes, edges).sort(0).values.unique(dim=1)
    weight = (2 * torch.randn(edge_index.shape[1])).sigmoid()
    adjacency = torch.zeros(nodes, nodes).index_put_(tuple(edge_index), weight)
    adjacency = adjacency.maximum(adjacency.T)
    plain = adjacency.clone().fill_diagonal_(0)
    scale = plain.sum(1).clamp_min(1e-30).rsqrt()
    expected = torch.linalg.eigvalsh(torch.eye(nodes) - scale[:, None] * plain * scale)
    original = SpectralDistance(candidate_pairs(edge_index, edge_weight=weight), rank=8).original
    assert (original[:, None] - expected).abs().amin(1).max() < 1e-4
    view, view_weight = SpectralAugmentation(steps=1, rank=8)(edge_index, edge_weight=weight)[0]
    old, mean = adjacency[tuple(view)], plain[plain > 0].mean()
    torch.testing.assert_close(view_weight, torch.where(old > 0, old, mean))
    with pytest.raises(InputError, match="edge_weight must be positive"):
        candidate_pairs(edge_index, edge_weight=-weight)
