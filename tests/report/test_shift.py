import base64
import html
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

from dyood.data import Dataset, DynamicGraph, NodeFeatures, NodeLabels, load_tables
from dyood.data.datasets import load_dataset
from dyood.report.shift import measures, shift_report
from dyood.report.shift.totals import class_totals, snapshot_totals

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def graph_of(links, **options):
    rows = torch.tensor(links, dtype=torch.long).reshape(-1, 3)
    return DynamicGraph(rows[:, :2].T, rows[:, 2], **options)


def values(measure, graph, reference=range(1)):
    totals = snapshot_totals(graph, feature_lag=1)
    return measure.of(totals, totals[reference].pooled())


def report(dataset, folder, **options):
    """The page's source without its images, and the images."""
    path = shift_report(dataset, folder, **options)
    assert path == folder / "report.html"
    source, image = path.read_text(encoding="utf-8"), 'data:image/svg\\+xml;base64,([^"]+)'
    return re.sub(image, "", source), [base64.b64decode(data).decode() for data in re.findall(image, source)]


def eigenvalues(graph, time):
    ends = graph.links(time).unique(return_inverse=True)[1]
    adjacency = np.zeros((int(ends.max()) + 1,) * 2)
    adjacency[tuple(ends.numpy())] = 1
    adjacency += adjacency.T
    scale = adjacency.sum(axis=0) ** -0.5
    return 1 - np.linalg.eigvalsh(scale[:, None] * adjacency * scale)


def test_counts_on_a_worked_graph():
    graph = graph_of([(0, 1, 0), (1, 2, 0), (1, 0, 2), (3, 4, 2)])
    np.testing.assert_equal(values(measures.LINKS, graph), [2, 0, 2])
    np.testing.assert_equal(values(measures.DEGREE, graph), [4 / 3, np.nan, 1])
    np.testing.assert_equal(values(measures.NEW_NODES, graph), [1, np.nan, 0.5])
    np.testing.assert_equal(values(measures.REPEATS, graph), [0, np.nan, 0.5])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11), st.integers(0, 1)), max_size=60), st.booleans())
def test_moments_of_small_snapshots_are_exact(links, directed):
    graph = graph_of([*links, (0, 1, 0), (0, 1, 1)], directed=directed)
    expected = [np.polynomial.chebyshev.chebvander(1 - eigenvalues(graph, time), 31).sum(axis=0) for time in (0, 1)]
    np.testing.assert_allclose(snapshot_totals(graph, feature_lag=1).moments, expected, atol=5e-3)


def test_spectral_distance_is_close_to_the_exact_one():
    generator = torch.Generator().manual_seed(0)
    sizes = torch.tensor([300, 700, 4000])
    graph = DynamicGraph(torch.randint(500, (2, 5000), generator=generator), torch.repeat_interleave(sizes))
    exact = [wasserstein_distance(eigenvalues(graph, time), eigenvalues(graph, 0)) for time in range(3)]
    assert exact[2] > 0.3
    np.testing.assert_allclose(values(measures.SPECTRAL, graph), exact, atol=0.025)


def test_drift_finds_the_moved_feature_and_ignores_constant_and_missing_ones():
    x = torch.tensor([[1.0, 0.1, 1.7e9, torch.nan], [-1.0, 0.1, 1.7e9, torch.nan]]).repeat(4, 1, 1)
    x[3, :, 0] += 2
    totals = snapshot_totals(graph_of([(0, 1, time) for time in range(4)], features=x), feature_lag=1)
    drift = measures.drift_by_feature(totals, totals[range(3)].pooled())
    np.testing.assert_allclose(drift[2:], [[0, 0, 0, np.nan], [2**0.5, 0, 0, np.nan]])


def test_sampled_features_agree_with_all_of_them(monkeypatch):
    graph = load_dataset("demo").graph
    exact = values(measures.CORRELATION, graph)
    monkeypatch.setattr("dyood.report.shift.totals._FEATURE_BUDGET", 40_000)
    sampled = values(measures.CORRELATION, graph)
    assert not np.array_equal(sampled[1:], exact[1:])
    np.testing.assert_allclose(sampled, exact, atol=0.05)


def test_classes_count_labelled_nodes_even_without_links():
    labels = NodeLabels(torch.tensor([0, 3, 2]), torch.tensor([0, 0, 0]), torch.tensor([1, 1, 0]), ("a", "b"))
    (b,), whole = class_totals(graph_of([(0, 1, 0), (0, 2, 0)], num_nodes=4, labels=labels), [1])
    assert (b.nodes[0], b.ends[0], whole.nodes[0], whole.ends[0]) == (2, 2, 3, 3)


def test_the_page_names_the_planted_shift_and_needs_no_other_file(tmp_path):
    source, images = report(load_dataset("demo"), tmp_path)
    count, feature = re.search(r"clearly changes for (\d+) of 16 features, most for “x(\d+)”", source).groups()
    assert int(count) == 8 and int(feature) >= 8
    assert "held-out graph" in source and "Spectral distance" in images[1] and "Feature drift" in images[1]
    assert not re.search("http|<script|<link", source)


def test_a_twenty_row_table_with_an_empty_year_and_no_features(tmp_path):
    years = [2018, 2019, 2021, 2022]
    rows = [f"n{row % 7},n{(3 * row + 1) % 5 + 7},{years[row // 5]}\n" for row in range(20)]
    (tmp_path / "links.csv").write_text("source,target,year\n" + "".join(rows))
    source, images = report(load_tables(tmp_path / "links.csv"), tmp_path / "out")
    assert "<tr><td>2020</td><td>0</td><td>0</td><td>n/a</td>" in source
    assert "Repeated links" in images[1] and "Feature drift" not in images[1]


def test_graphs_without_links(tmp_path):
    empty = graph_of([], num_nodes=3, num_snapshots=4, features=torch.ones(3, 2))
    source, _ = report(Dataset.from_graph(empty, shifted=empty), tmp_path)
    assert source.count("cannot be compared") == 2


def test_the_largest_groups_are_shown(tmp_path):
    links = [(group, 20 + link, link % 4) for group in range(10) for link in range(group + 1)]
    graph = graph_of(links, environment=torch.tensor(links)[:, 0], num_sources=20)
    source, _ = report(replace(Dataset.from_graph(graph), environment_names=tuple("abcdefghij")), tmp_path)
    assert "the 8 largest of 10" in " ".join(source.split()) and "<td>j</td>" in source and "<td>b</td>" not in source


def test_users_names_stay_text(tmp_path):
    dataset = load_dataset("demo-nodes")
    classes = ("<b>R&D</b>", "$\\nosuch$", "_hidden", "日本語")
    features = dataset.graph.features
    graph = dataset.graph.replace(
        labels=replace(dataset.graph.labels, classes=classes),
        features=NodeFeatures(features.values, features.node, features.time, ("<i>x</i>",) * 16),
    )
    source, images = report(replace(dataset, graph=graph), tmp_path)
    assert "<b>" not in source and "<i>" not in source
    for name in classes:
        assert f"<td>{html.escape(name)}</td>" in source and f">{html.escape(name)}</text>" in images[-1]
