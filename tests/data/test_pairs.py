from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.data import DynamicGraph
from dyood.errors import InputError
from dyood.ops import native

NODES, SNAPSHOTS = 7, 5
node = st.integers(0, NODES - 1)
links = st.lists(st.tuples(node, node, st.integers(0, SNAPSHOTS - 1)), max_size=40)
QUERIES = torch.cartesian_prod(torch.arange(NODES), torch.arange(NODES), torch.arange(SNAPSHOTS)).T


def graph_of(rows, **options):
    rows = torch.tensor(rows, dtype=torch.int64).view(-1, 3).T
    return DynamicGraph(rows[:2], rows[2], **{"num_nodes": NODES, "num_snapshots": SNAPSHOTS} | options)


def dense_walks(graph, time):
    """[N, N, 2, 3] from matrix products, for walks that start at the row's node."""
    fresh = torch.zeros(NODES, NODES)
    for past in range(time + 1):
        source, target = graph.links(past)
        fresh[source, target] = fresh[target, source] = 0.5 ** ((time - past) / 2)
    linked = (fresh > 0).float()
    share = 1 / linked.sum(0).clamp_min(1)
    weightings = []
    for first, later in ((linked, linked), (linked * share, linked), (fresh * share, fresh)):
        two = first @ later
        weightings.append(torch.stack([two, two.clone().fill_diagonal_(0) @ later], dim=2))
    return torch.stack(weightings, dim=3)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(links, st.booleans())
def test_walks_match_matrix_products(rows, directed):
    graph = graph_of(rows, directed=directed)
    low, high = QUERIES[:2].aminmax(dim=0)
    expected = torch.stack([dense_walks(graph, time) for time in range(SNAPSHOTS)])[QUERIES[2], low, high]
    torch.testing.assert_close(graph.pairs.walks(QUERIES[:2], QUERIES[2]), expected)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(links, st.booleans())
def test_earlier_links_match_a_scan(rows, directed):
    times, recency = graph_of(rows, directed=directed).pairs.earlier_links(QUERIES[:2], QUERIES[2])
    rows = {*rows, *([] if directed else ((v, u, t) for u, v, t in rows))}
    past = [[t for t in range(now + 1) if u != v and (u, v, t) in rows] for u, v, now in QUERIES.T.tolist()]
    assert times.tolist() == [len(each) for each in past]
    gaps = [now - each[-1] if each else torch.inf for now, each in zip(QUERIES[2].tolist(), past, strict=True)]
    torch.testing.assert_close(recency, 1 / (1 + torch.tensor(gaps)))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(links, st.integers(0, SNAPSHOTS - 1))
def test_limited_walks_ignore_the_future_and_the_other_pairs(rows, now):
    queries = QUERIES[:, QUERIES[2] == now]
    together = graph_of(rows).pairs.walks(queries[:2], queries[2], 2, 4)
    past = graph_of([row for row in rows if row[2] <= now]).pairs
    assert torch.equal(together, torch.cat([past.walks(one[:2], one[2], 2, 4) for one in queries.split(1, dim=1)]))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(links, st.integers(1, 9), st.integers(1, 20))
def test_the_walk_kernel_matches_its_reference(rows, most_links, most_steps):
    arguments = QUERIES[:2], QUERIES[2], most_links, most_steps
    expected = graph_of(rows).pairs.walks(*arguments)
    with patch.object(native, "has_kernels", lambda tensor: False):
        torch.testing.assert_close(graph_of(rows).pairs.walks(*arguments), expected)


@pytest.mark.parametrize("limits", [(1, 1), (5, 40), (70, 200), (1024, 1 << 17)])
def test_the_gpus_walks_match_the_cpus(gpu, limits):
    ends, time = (torch.rand(2, 1500) ** 2 * 90).long(), torch.randint(5, (1500,))
    history, queries = DynamicGraph(ends, time).pairs, (torch.randint(90, (2, 150)), time[:150])
    with native.cpu_backend("baseline"):
        expected = history.walks(*queries, *limits)
    assert expected.any()
    torch.testing.assert_close(history.walks(*(each.to(gpu) for each in queries), *limits).cpu(), expected)


def test_a_hub_follows_only_its_latest_links():
    rows = [(end, partner, partner - 2) for end in (0, 1) for partner in range(2, 7)]
    history, pair, time = graph_of(rows).pairs, torch.tensor([[0], [1]]), torch.tensor([4])
    assert history.walks(pair, time)[0, 0, 0] == 5
    assert history.walks(pair, time, most_links=2)[0, 0].tolist() == pytest.approx([2, 1, (1 + 0.5) / 2])


def test_walks_do_not_depend_on_threads_or_backend():
    generator = torch.Generator().manual_seed(0)
    ends, time = torch.randint(300, (2, 20_000), generator=generator), torch.randint(5, (20_000,), generator=generator)
    history, threads = DynamicGraph(ends[:, :3000], time[:3000], num_nodes=300).pairs, torch.get_num_threads()
    expected = history.walks(ends, time)
    try:
        torch.set_num_threads(3)
        with native.cpu_backend("baseline"):
            assert torch.equal(history.walks(ends, time), expected)
    finally:
        torch.set_num_threads(threads)


def test_no_pairs():
    history, none = graph_of([(0, 1, 0)]).pairs, torch.empty(2, 0, dtype=torch.int64)
    assert history.walks(none, none[0]).shape == (0, 2, 3)
    assert history.earlier_links(none, none[0]).times.shape == (0,)


@pytest.mark.parametrize(("target", "time", "name"), [(NODES, 0, "pairs"), (-1, 0, "pairs"), (1, SNAPSHOTS, "time")])
def test_indices_are_checked(target, time, name):
    with pytest.raises(InputError, match=name):
        graph_of([(0, 1, 0)]).pairs.walks(torch.tensor([[0], [target]]), torch.tensor([time]))
