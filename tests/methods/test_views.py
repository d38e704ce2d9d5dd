import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from method_checks import small_dataset
from objective_checks import first_step, link_set

from dyood.data import Dataset, DynamicGraph
from dyood.model.blocks.views import flip_links
from dyood.training.trainer import Trainer

with_views = pytest.mark.parametrize("name", ["dspa", "span", "eerm"])
triples = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 1)), max_size=15)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(triples, triples, st.booleans())
def test_flips_toggle_pairs_and_keep_the_other_links(links, flips, directed):
    columns, flipped = (torch.tensor(rows, dtype=torch.int64).reshape(-1, 3).T for rows in (links, flips))
    graph = DynamicGraph(columns[:2], columns[2], num_nodes=5, num_snapshots=2, directed=directed)
    before = link_set(graph)
    both_ways = {each for u, v, t in flips if u != v for each in ((u, v, t), (v, u, t))}
    added = {(u, v, t) for u, v, t in both_ways if not {(u, v, t), (v, u, t)} & before and (directed or u < v)}
    assert link_set(flip_links(graph, flipped)) == before - both_ways | added


@with_views
def test_views_change_each_epoch_and_not_within_one(name):
    trainer = Trainer(small_dataset(), name, {"batch_size": 200}, device="cpu")
    seen = []
    trainer.objective.register_forward_hook(lambda objective, *_: seen.append(link_set(objective.views.graphs[0])))
    trainer.run_epoch()
    trainer.run_epoch()
    assert len(seen) == 6
    assert seen[0] == seen[1] == seen[2] != seen[3] == seen[5]


@with_views
def test_views_hold_only_what_training_reads_and_differ(name):
    _, objective, _ = first_step(name)
    views = objective.views.graphs
    assert all(view.edge_time.unique().tolist() == [0, 1, 2] for view in views)
    assert len({frozenset(link_set(graph)) for graph in (objective.views.graph, *views)}) == len(views) + 1


@with_views
def test_a_bipartite_graph_gains_links_only_across_its_sides(name):
    graph = small_dataset().graph
    source, target = graph.edge_index
    graph = graph.replace(edge_index=torch.stack([source % 20, 20 + target % 40]), num_sources=20)
    _, objective, _ = first_step(name, Dataset.from_graph(graph, split=(4, 1, 1)))
    added = set().union(*map(link_set, objective.views.graphs)) - link_set(graph)
    assert added
    assert all(u < 20 <= v for u, v, _ in added)
