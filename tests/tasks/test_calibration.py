"""The chance that a pair links, and rankings among all known nodes."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from dyood import Dataset, DynamicGraph, InputError, load_run, train
from dyood.tasks.link import ranking

pytestmark = pytest.mark.usefixtures("command_line_wording")

SNAPSHOTS, STAY, ARRIVALS = 14, 4, 12
NODES = ARRIVALS * (SNAPSHOTS + STAY)
FORMAT_1 = Path(__file__).parents[1] / "training/format_1"


def turnover(**options):
    """Nodes stay for four snapshots, and link within two communities."""
    generator, time = torch.Generator().manual_seed(0), torch.arange(SNAPSHOTS).repeat_interleave(90)
    source, target = torch.randint(ARRIVALS * STAY // 2, (2, len(time)), generator=generator) * 2 + ARRIVALS * time
    community = torch.randint(2, (len(time),), generator=generator)
    features = torch.eye(2)[torch.arange(NODES) % 2] + 0.1 * torch.randn(NODES, 2, generator=generator)
    return DynamicGraph(torch.stack([source, target]) + community, time, features=features, **options)


def fit(graph, method="robust"):
    return train(Dataset.from_graph(graph, split=(9, 2, 3)), method, settings={"epochs": 25}, progress=False)


@cache
def trained(method="robust", directed=False):
    return fit(turnover(directed=directed), method)


def table_of(pairs):
    return {"source": pairs[0].tolist(), "target": pairs[1].tolist()}


def ids(column):
    return torch.from_numpy(column.astype(int))


@pytest.mark.parametrize(
    ("method", "directed"), [("robust", False), ("robust", True), ("idida", False), ("recency", False)]
)
def test_scores_add_up_to_the_links_that_happen(method, directed):
    run = trained(method, directed)
    pairs = torch.combinations(ranking.known_partners(run.graph, 12)).T
    table, linked = run.predict(table_of(pairs), at=13), run.graph.has_links(*pairs, 13).numpy()
    assert 2 / 3 < table["score"].sum() / linked.sum() < 3 / 2
    assert table["if_active"].sum() > 10 * linked.sum()
    gone = (pairs[0] < ARRIVALS * 10).numpy()
    assert table["score"][gone].mean() < table["score"][~gone].mean() / 20


@pytest.mark.parametrize("method", ["robust", "idida", "cosine"])
def test_suggestions_are_nodes_that_are_still_around(method):
    top = trained(method).top_links({"source": list(range(ARRIVALS * 14, ARRIVALS * 15))}, 3)
    assert (ids(top["target"]) >= ARRIVALS * 13).all()


def test_a_dated_score_ignores_links_from_its_period_on():
    run, pairs = trained(), table_of(torch.randint(NODES, (2, 50)))
    past = run.graph.edge_time < 12
    links = torch.cat([run.graph.edge_index[:, past], torch.randint(NODES + 9, (2, 400))], dim=1)
    times = run.graph.edge_time[past].tolist() + [12, 13, 14, 15] * 100
    other = run.with_history(edges=table_of(links) | {"time": times})
    np.testing.assert_allclose(other.predict(pairs, at=12)["score"], run.predict(pairs, at=12)["score"], rtol=1e-5)
    assert list(other.top_links(at=12)["target"]) == list(run.top_links(at=12)["target"])
    assert not np.allclose(other.predict(pairs, at=13)["score"], run.predict(pairs, at=13)["score"])


@pytest.mark.parametrize(("method", "directed"), [("robust", False), ("robust", True), ("cosine", False)])
def test_the_reported_ranking_is_that_of_the_suggestions(method, directed):
    run, time = trained(method, directed), 11
    pairs = [(a, b, t) for (a, b), t in zip(run.graph.edge_index.T.tolist(), run.graph.edge_time.tolist(), strict=True)]
    pairs += [] if directed else [(b, a, t) for a, b, t in pairs]
    earlier = {(a, b) for a, b, t in pairs if t < time}
    known = {node for pair in earlier for node in pair}
    new = {(a, b) for a, b, t in pairs if t == time and {a, b} <= known} - earlier
    sources = sorted({a for a, _ in new})
    top = run.top_links({"source": sources}, at=time)
    hits = [pair in new for pair in zip(ids(top["source"]).tolist(), ids(top["target"]).tolist(), strict=True)]
    reported = run.metrics["test"]["snapshots"][0]
    assert (reported["ranked_sources"], reported["precision@10"]) == (len(sources), pytest.approx(np.mean(hits)))
    assert 0 < run.metrics["test"]["precision@10"] < run.metrics["test"]["ndcg@10"] < run.metrics["test"]["recall@10"]


def test_test_metrics_are_calibrated_before_the_test(monkeypatch):
    periods, before = [], ranking.Calibrator.before
    monkeypatch.setattr(ranking.Calibrator, "before", lambda self, at: periods.append(at) or before(self, at))
    fit(turnover(), "recency")
    assert periods == [9, 11]


def test_ranking_a_large_graph_takes_a_fixed_sample(monkeypatch):
    monkeypatch.setattr(ranking, "_MOST_PAIRS", 0)
    monkeypatch.setattr(ranking, "_MOST_STATES", 2 * NODES)
    first, second = (
        [row["ranked_sources"] for row in fit(turnover(), rule).metrics["test"]["snapshots"]]
        for rule in ("recency", "cosine")
    )
    assert first == second
    assert sorted(first) == [0, 16, 16]


def test_every_node_repeats_candidates_and_progress(capsys):
    run = trained()
    known = ranking.known_partners(run.graph, SNAPSHOTS).tolist()
    everyone = run.top_links(k=2, progress=True)
    assert f"{len(known)}/{len(known)}" in capsys.readouterr().err
    assert list(everyone["target"]) == list(run.top_links({"source": known}, 2)["target"])

    source, partner = map(str, run.graph.links(13)[:, 0].tolist())
    asked, among = {"source": [source]}, {"id": [partner, "0", "newcomer", source, "0"]}
    assert set(run.top_links(asked, candidates=among)["target"]) == {"0", "newcomer"}
    top = run.top_links(asked, candidates=among, repeats=True)
    assert set(top["target"]) == {"0", "newcomer", partner}
    scored = run.predict([(source, target) for target in top["target"]])
    for name in ("score", "if_active", "cold"):
        np.testing.assert_allclose(top[name], scored[name], rtol=1e-4)
    with pytest.raises(InputError, match="one list of ids"):
        run.top_links(asked, candidates={"source": ["1"], "target": ["2"]})


def test_candidates_of_a_bipartite_graph_are_of_the_other_side():
    run = load_run(FORMAT_1 / "robust-links")
    for own, other in (("from", "to"), ("to", "from")):
        top = run.top_links({own: ["1"]}, candidates={"id": ["1", "2", "new"]}, repeats=True)
        assert sorted(top[other]) == ["1", "2", "new"]
        np.testing.assert_allclose(top["score"], run.predict({own: top[own], other: top[other]})["score"], rtol=1e-4)
    assert set(run.top_links(k=1, repeats=True)["from"]) == set(run.graph.node_ids[: run.graph.num_sources])


@pytest.mark.parametrize("name", ["robust-links", "idida-links", "dspa-links"])
def test_a_format_1_run_keeps_its_scores_as_if_active_and_is_calibrated(name):
    run, expected = load_run(FORMAT_1 / name), json.loads((FORMAT_1 / "expected.json").read_text())[name]
    np.testing.assert_allclose(run.predict(expected["queries"])["if_active"], expected["score"], atol=1e-5)
    links = run.top_links(k=1000, repeats=True)["score"].sum() / (1 if run.problem.ordered else 2)
    assert links == pytest.approx(np.diff(run.graph.ptr)[-3:].mean(), rel=0.3)
