"""A graph that grows by a few links must be the one that all its links give."""

import pytest
import torch

from dyood.data.graph import DynamicGraph
from dyood.data.links import Events


def events(count, nodes, snapshots, kind, generator, timed):
    ends, time = torch.randint(nodes, (2, count), generator=generator), torch.randint(snapshots, (count,))
    if kind == "bipartite":
        ends = torch.stack([ends[0] % 4, 4 + ends[1] % (nodes - 4)])
    return Events(ends, time, time.double() if timed else None)


def indexes(graph):
    history, pairs = graph.history, graph.pairs
    every = torch.cartesian_prod(*map(torch.arange, (graph.num_nodes, graph.num_nodes, graph.num_snapshots))).T
    found = [graph.keys, graph.edge_index, graph.edge_time, torch.tensor(graph.ptr), graph.first_seen]
    found += [*graph.events[:2], *graph.messages(), history.target, history.source, history.edge_id, history.ptr]
    found += [pairs.repeats(), pairs.first_links(), *pairs.earlier_links(every[:2], every[2])]
    return [each.clone() for each in (*found, pairs.walks(every[:2], every[2]), graph.activity.at(*every[1:]))]


@pytest.mark.parametrize("kind", ["undirected", "directed", "bipartite"])
@pytest.mark.parametrize("seed", range(6))
def test_extended_indexes_equal_fresh_ones(kind, seed):
    generator, nodes, snapshots = torch.manual_seed(seed), 7, 3
    options = {"directed": kind == "directed", "num_sources": 4 if kind == "bipartite" else None}
    given = events(8 * seed, nodes, snapshots, kind, generator, seed % 2)
    graph = DynamicGraph(**given._asdict(), num_nodes=nodes, num_snapshots=snapshots, **options)
    for count, more_nodes, more_snapshots in [(5, 0, 0), (0, 2, 0), (1, 0, 0), (12, 1, 2), (1, 0, 1)]:
        before, nodes, snapshots = indexes(graph), nodes + more_nodes, snapshots + more_snapshots
        added = events(count, nodes, snapshots, kind, generator, seed % 3)
        given, sizes = graph.events.joined(added), {"num_nodes": nodes, "num_snapshots": snapshots}
        grown = graph.with_events(given, **sizes)
        assert {"history", "pairs", "activity"} <= vars(grown).keys()
        assert grown.shared_snapshots(graph) == min([graph.num_snapshots, *added.edge_time.tolist()])
        fresh = DynamicGraph(**given._asdict(), **sizes, **options)
        torch.testing.assert_close(indexes(grown), indexes(fresh), rtol=0, atol=0)
        torch.testing.assert_close(indexes(graph), before, rtol=0, atol=0)
        graph = grown


def test_changed_links_times_or_features_share_nothing():
    graph = DynamicGraph(torch.tensor([[0, 1], [1, 2]]), torch.arange(2), exact_time=torch.tensor([0.5, 1.5]))
    own = graph.events
    assert graph.with_events(own).shared_snapshots(graph) == 2
    assert graph.with_events(own, features=torch.ones(3, 1)).shared_snapshots(graph) == 0
    for other in (own._replace(exact_time=own.exact_time + 0.1), own._replace(edge_time=own.edge_time * 0)):
        assert graph.with_events(other).shared_snapshots(graph) == 0
    assert graph.with_events(own.where(slice(1))).num_links == 1
