"""Explanations are checked against predictions from histories that really lack the link or the feature."""

import csv
import runpy
from dataclasses import replace
from functools import cache
from html import escape
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from method_checks import community_graph

from dyood import Dataset, InputError, load_run, train
from dyood.cli.explain import explain
from dyood.registry import TASKS
from dyood.report.explain import explanation_page

FORMAT_1 = Path(__file__).parents[1] / "training/format_1"


@cache
def trained(method="robust", task="link", **options):
    data = Dataset.from_graph(community_graph(nodes=30, links=20, **options), split=(4, 1, 1), task=task)
    return train(data, method, settings={"epochs": 8}, progress=False)


def rows_of(table, kind):
    rows = (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))
    return [row for row in rows if row["kind"] == kind]


def answer_without(run, query, column, link):
    """On a graph built afresh, with the run's own calibration, which is not what is being explained."""
    predictor, graph = run._predictor(0), run.graph
    kept = torch.arange(graph.num_links) != link
    graph = graph.replace(edge_index=graph.edge_index[:, kept], edge_time=graph.edge_time[kept])
    queries = predictor.read([query], None)
    return predictor.answers(replace(queries, graph=graph), predictor.when(queries))[column][0]


def check_links(run, query):
    table = run.explain([query], 3)
    column, value, nodes = table["explained"][0], table["answer"][0], torch.tensor(list(map(int, query)))
    assert value == pytest.approx(run.predict([query])[column][0])
    own = torch.isin(run.graph.edge_index, nodes).any(0).nonzero().flatten().tolist()
    effects = {link: value - answer_without(run, query, column, link) for link in own}
    strongest = sorted(own, key=lambda link: -abs(effects[link]))[:3]
    for row, link in zip(rows_of(table, "link"), strongest, strict=True):
        ends = [int(row["node"]), int(row["partner"])]
        ends = sorted(ends) if not run.graph.directed else ends if row["direction"] == "out" else ends[::-1]
        assert (ends, int(row["linked_in"])) == (run.graph.edge_index[:, link].tolist(), run.graph.edge_time[link])
        assert row["effect"] == pytest.approx(effects[link], rel=1e-2)
    return table


@pytest.mark.parametrize(("method", "options"), [("robust", {"directed": True}), ("idida", {}), ("gae", {})])
def test_the_named_links_are_those_that_move_a_score_most(method, options):
    assert check_links(trained(method, **options), ("3", "9"))["explained"][0] == "score"


def test_a_class_is_explained_by_its_own_chance():
    run = trained(task="node")
    assert check_links(run, ("4",))["explained"][0] == f"p_{run.predict(['4'])['label'][0]}"


def test_a_task_of_your_own_is_explained(monkeypatch):
    monkeypatch.setattr(TASKS, "added", {})
    runpy.run_path(str(Path(__file__).with_name("toy_task.py")))
    assert check_links(trained(task="degree"), ("4",))["explained"][0] == "links"


def test_a_features_effect_is_that_of_its_being_missing():
    run = trained(task="node")
    rows = rows_of(run.explain(["4"]), "feature")
    assert sorted(row["feature"] for row in rows) == list(run.graph.features.names)
    for row in rows:
        x = run.graph.features.values.clone()
        x[4, int(row["feature"][1:])] = torch.nan
        without = replace(run, graph=run.graph.replace(features=x)).predict(["4"])[row["explained"]][0]
        assert row["effect"] == pytest.approx(row["answer"] - without, abs=1e-6)


@pytest.mark.parametrize("method", ["robust", "idida"])
def test_every_earlier_neighbour_has_its_two_weights(method):
    run = trained(method)
    rows = [row for row in rows_of(run.explain([("3", "9")], at=5), "neighbour") if row["end"] == "target"]
    (partner, node), time = run.graph.messages()
    own = (node == 9) & (time < 5)
    expected = zip(partner[own].tolist(), time[own].tolist(), strict=True)
    assert sorted((int(row["partner"]), int(row["linked_in"])) for row in rows) == sorted(expected)
    invariant, variant = (np.array([row[name] for row in rows]) for name in ("invariant", "variant"))
    assert (invariant.sum(), variant.sum()) == pytest.approx((1, 1))
    assert np.corrcoef(invariant, variant)[0, 1] < 0


def test_the_environment_is_the_centroid_nearest_to_the_sources_variant_pattern(tmp_path):
    run, sources = trained("idida"), ["3", "4", "5", "6"]
    patterns = run.embeddings(sources, variant=True)
    patterns = torch.tensor(np.column_stack([patterns[f"v{i}"] for i in range(16)]))
    state = {"infer_environments.centroids": torch.nn.functional.normalize(patterns).flip(0)}
    replace(run, objective_state=state).save(tmp_path)
    table = load_run(tmp_path).explain([(source, "9") for source in sources], 1)
    assert [row["environment"] for row in rows_of(table, "prediction")] == [3, 2, 1, 0]
    with pytest.raises(InputError, match="no variant patterns"):
        trained("gae").embeddings(variant=True)


def test_a_format_1_run_says_that_it_lacks_its_environments():
    run = load_run(FORMAT_1 / "idida-links")
    with pytest.warns(UserWarning, match="format 1"):
        table = run.explain([(run.graph.node_ids[0], run.graph.node_ids[-1])])
    assert "environment" not in table
    assert rows_of(table, "link")


def test_a_bipartite_graph_strangers_and_the_first_period(tmp_path):
    run = load_run(FORMAT_1 / "robust-links")
    table = run.explain({"from": ["1", "new", "new"], "to": ["2", "2", "newer"], "effect": list("abc")})
    assert [row["input_effect"] for row in rows_of(table, "prediction")] == list("abc")
    assert {(row["query"], row["end"]) for row in rows_of(table, "link") if row["query"] > 1} == {(2, "to")}
    assert "No earlier link" in explanation_page(table, tmp_path / "page.html").read_text()
    assert set(trained().explain([("3", "9")], at=0)["kind"]) == {"prediction", "feature"}


def test_the_command_writes_only_over_its_own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app, ids = typer.Typer(), ("<b>$x$", "=1+1", *map(str, range(2, 30)))
    app.command()(explain)
    replace(trained(), graph=trained().graph.replace(node_ids=ids)).save("run")
    Path("pairs.csv").write_text("source,target\n<b>$x$,=1+1\n")
    for _ in range(2):
        app(["run", "pairs.csv", "--top", "2"], standalone_mode=False)
    rows, page = list(csv.DictReader(Path("reasons.csv").read_text().splitlines())), Path("reasons.html").read_text()
    assert [row["kind"] for row in rows[:6]] == ["prediction", "link", "link", "feature", "feature", "neighbour"]
    assert (rows[0]["target"], rows[0]["effect"]) == ("'=1+1", "")
    assert escape(ids[0]) in page
    assert "<b>" not in page
    assert "data:image/svg" in page
    for name in ("mine.html", "own.csv"):
        Path(name).write_text("mine")
    for out in ("mine.csv", "mine.html", "own.csv", "pairs.csv"):
        with pytest.raises(InputError, match="exists|overwrite"):
            app(["run", "pairs.csv", "--out", out], standalone_mode=False)
    assert {path.name: path.read_text() for path in Path().glob("[mo]*")} == {"mine.html": "mine", "own.csv": "mine"}
