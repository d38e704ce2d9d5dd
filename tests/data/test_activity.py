import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.data.graph import DynamicGraph

NODES, SNAPSHOTS = 7, 6
node_numbers = st.integers(0, NODES - 1)
link_lists = st.lists(st.tuples(node_numbers, node_numbers, st.integers(0, SNAPSHOTS - 1)), max_size=50)
examples = settings(derandomize=True, deadline=None, max_examples=40)


def graph_of(links, num_nodes=NODES, num_snapshots=SNAPSHOTS, **options):
    rows = torch.tensor(links, dtype=torch.long).reshape(-1, 3)
    return DynamicGraph(rows[:, :2].T, rows[:, 2], num_nodes=num_nodes, num_snapshots=num_snapshots, **options)


def states_up_to(last, num_nodes=NODES):
    return torch.cartesian_prod(torch.arange(num_nodes), torch.arange(last + 1)).unbind(1)


def described(graph, node, time):
    """The documented features, computed link by link."""
    links = list(zip(*graph.edge_index.tolist(), graph.edge_time.tolist(), strict=True))

    def of(end, until):
        return [(u, v, t) for u, v, t in links if end in (u, v) and t <= until]

    def faded(times, now, half_life):
        return sum(0.5 ** ((now - t) / half_life) if half_life else t == now for t in times)

    own = of(node, time)
    if not own:
        return dict.fromkeys(graph.activity.names, 0.0)
    times = [t for _, _, t in own]
    again = [any((u, v, s) in links for s in range(t)) for u, v, t in own]
    events = {
        "links": times,
        "out_links": [t for u, _, t in own if u == node],
        "in_links": [t for _, v, t in own if v == node],
        "active": set(times),
        "new_partners": [t for t, repeat in zip(times, again, strict=True) if not repeat],
        "repeats": [t for t, repeat in zip(times, again, strict=True) if repeat],
    }
    values = {
        f"{kind}_{life}": math.log1p(faded(events[kind], time, life)) for kind in events for life in (0, 1, 4, 32)
    }
    partners = [(t, [s for _, _, s in of(u + v - node, t)]) for u, v, t in own]
    share = {t: faded([t], time, 4) / faded(times, time, 4) for t in times}
    return values | {
        "partner_links": sum(share[t] * math.log1p(faded(past, t, 4)) for t, past in partners),
        "partner_youth": sum(share[t] / (1 + t - min(past)) for t, past in partners),
        "recency": 1 / (1 + time - max(times)),
        "youth": 1 / (1 + time - min(times)),
        "seen": 1.0,
    }


@examples
@given(link_lists, st.booleans())
def test_features_match_their_definition(links, directed):
    graph = graph_of(links, directed=directed)
    node, time = states_up_to(SNAPSHOTS + 1)
    rows = [described(graph, *state) for state in zip(node.tolist(), time.tolist(), strict=True)]
    expected = torch.tensor([[row[name] for name in graph.activity.names] for row in rows])
    torch.testing.assert_close(graph.activity.at(node, time), expected)


@examples
@given(link_lists, link_lists, st.integers(0, SNAPSHOTS - 1), st.booleans())
def test_later_links_change_no_bit(links, others, last, directed):
    past = [link for link in links if link[2] <= last]
    later = [(u + 2, v, last + 1 + t) for u, v, t in others]
    short = graph_of(past, num_snapshots=last + 1, directed=directed)
    long = graph_of(past + later, num_nodes=NODES + 2, num_snapshots=2 * SNAPSHOTS, directed=directed)
    assert torch.equal(short.activity.at(*states_up_to(last)), long.activity.at(*states_up_to(last)))


@pytest.mark.parametrize("directed", [False, True])
def test_renumbering_and_batching_change_no_bit(directed):
    generator = torch.Generator().manual_seed(0)
    ends, times = torch.randint(900, (2, 9000), generator=generator), torch.randint(20, (9000,), generator=generator)
    node, time = states_up_to(21, num_nodes=900)
    x = DynamicGraph(ends, times, directed=directed).activity.at(node, time)
    spread = DynamicGraph(ends * 3 + 1, times, directed=directed).activity
    assert torch.equal(spread.at(node * 3 + 1, time), x)
    for rows in torch.randperm(len(node), generator=generator)[:210].split(list(range(1, 21))):
        assert torch.equal(spread.at(node[rows] * 3 + 1, time[rows]), x[rows])


def test_snapshots_past_the_last_count_as_empty():
    links = [(0, 1, 0), (1, 2, 1)]
    states = states_up_to(30)
    assert torch.equal(graph_of(links, 7, 2).activity.at(*states), graph_of(links, 7, 31).activity.at(*states))
    far = graph_of(links).activity.at(torch.tensor([1, 5, 0]), torch.tensor([10**9, 10**9, -1]))
    assert far.isfinite().all() and far[0].any() and not far[1:].any()


def test_steady_activity_settles():
    activity = graph_of([(0, 1, time) for time in range(1000)], num_snapshots=1000).activity
    early, late = activity.at(torch.tensor([0, 0]), torch.tensor([500, 999]))
    torch.testing.assert_close(early, late, atol=2e-3, rtol=0)


def test_a_node_without_history_still_has_a_side():
    activity = graph_of([(0, 3, 1)], num_sources=3).activity
    x = activity.at(torch.tensor([1, 4]), torch.tensor([1, 1]))
    assert activity.names[-1] == "side" and x[:, -1].tolist() == [0, 1] and not x[:, :-1].any()


def test_no_queries():
    activity = graph_of([]).activity
    assert activity.at(torch.arange(0), torch.arange(0)).shape == (0, len(activity.names))


def test_a_reversed_link_is_a_repeat_only_when_undirected():
    links = [(0, 1, 0), (1, 0, 2), (0, 1, 4)]
    assert graph_of(links).pairs.repeats().tolist() == [False, True, True]
    assert graph_of(links, directed=True).pairs.repeats().tolist() == [False, False, True]
