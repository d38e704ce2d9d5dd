import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from after_checks import early_run, turning_graph, until, write_links

from dyood import Dataset, InputError, backtest, evaluate, load_run, train, update
from dyood.cli import app
from dyood.registry import TASKS

TESTS = Path(__file__).parents[1]
QUICK = {"settings": {"epochs": 12, "lr": 0.05, "layers": 0}, "progress": False}


@pytest.fixture
def toy_task(monkeypatch):
    monkeypatch.setattr(TASKS, "added", {})
    runpy.run_path(str(TESTS / "tasks/toy_task.py"))


@pytest.mark.parametrize("task", ["link", "node"])
def test_a_turn_is_noticed_and_traced_to_its_features_and_a_steady_graph_is_not(task):
    run = early_run(turning_graph(turn=7), task)
    turned, steady = evaluate(run), evaluate(replace(run, graph=turning_graph()))
    assert (turned.stale, steady.stale) == (True, False)
    assert "gone stale" in turned.text() and "gone stale" not in steady.text()
    assert turned.moves[0].kind == "features" and turned.moves[0].cost > 0.03
    named = " ".join(move.what for move in turned.moves)
    assert "x0" in named and not any(move.cost > 0.03 and "x2" in move.what for move in turned.moves)
    assert not [move for move in steady.moves if move.kind != "structure"]


def test_a_fall_in_the_last_period_alone_is_not_averaged_away():
    found = evaluate(early_run(turning_graph(turn=9)))
    assert found.stale and found.metrics["fall"]["periods"] in ("9", "6 to 9")


def test_a_test_that_had_already_fallen_hides_nothing():
    graph = turning_graph(turn=5)
    run = train(Dataset.from_graph(until(graph, 9), split=(4, 1, 4), task="node"), **QUICK)
    found = evaluate(replace(run, graph=graph))
    assert found.stale and found.metrics["fall"]["periods"] == "9"


def test_moves_of_link_values_and_label_shares_are_listed():
    graph = turning_graph()
    values = torch.stack([torch.randn(graph.num_links), (graph.edge_time >= 6) * 5.0], 1)
    target = graph.labels.target.masked_fill((graph.labels.time >= 6) & (graph.labels.node < 90), 1)
    graph = graph.replace(values=values, labels=replace(graph.labels, target=target))
    moves = {move.what: move for move in evaluate(early_run(graph, "node")).moves}
    assert moves["“value 1” of the nodes' links"][2:4] == (0, 5)
    assert not any("value 0" in what for what in moves)
    assert moves["the share of “yes”"].after > moves["the share of “yes”"].before + 0.25


def test_a_higher_error_is_stale_in_a_task_of_your_own(toy_task, tmp_path):
    graph = turning_graph()
    run = early_run(graph, "degree")
    extra = torch.randint(graph.num_nodes, (2, 4000)), torch.randint(6, 10, (4000,))
    busier = replace(run, graph=graph.with_events(graph.events.joined(type(graph.events)(*extra))))
    assert not evaluate(run).stale and evaluate(busier, out=tmp_path).stale
    scores = update(busier, progress=False).metrics["validation"]
    assert scores["mae"] < scores["before"] / 2
    result = backtest(Dataset.from_graph(busier.graph, split=(5, 1, 4), task="degree"), update_every=1, **QUICK)
    assert result.overall["updated every 1"].value < result.overall["frozen"].value
    assert "Updating helps" in result.text()


def test_the_command_writes_only_over_its_own_results(tmp_path, command_line_wording):
    graph = turning_graph(turn=6)
    early_run(graph, out=tmp_path / "run")
    later, out = write_links(graph, tmp_path / "later.csv", range(6, 8)), tmp_path / "out"
    for _ in range(2):
        app(["evaluate", str(tmp_path / "run"), "--append", str(later), "--out", str(out)], standalone_mode=False)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["stale"] is True
    assert [row["part"] for row in metrics["snapshots"]] == [*["training"] * 4, "validation", "later", "later"]
    scores = metrics["later"]["scores"]
    assert scores["model"]["auc"] == pytest.approx(metrics["later"]["report"]["auc"]) and "cosine" in scores
    assert "gone stale" in (out / "report.html").read_text()
    with pytest.raises(InputError, match="not part of a dyood backtest"):
        backtest(graph, out=out)
    with pytest.raises(InputError, match="holds a run"):
        evaluate(tmp_path / "run", append=later, out=tmp_path / "run")
    (out / "metrics.json").write_text('{"stale": true}')
    with pytest.raises(InputError, match="not part of a dyood evaluation"):
        evaluate(tmp_path / "run", append=later, out=out)
    assert (out / "metrics.json").read_text() == '{"stale": true}'
    with pytest.raises(InputError, match="nothing after 5 can be scored.*--append"):
        evaluate(tmp_path / "run")


def test_an_updated_run_is_compared_with_its_held_out_score():
    graph = turning_graph()
    new = update(replace(early_run(graph), graph=until(graph, 8)), progress=False)
    found = evaluate(replace(new, graph=graph)).metrics
    assert found["earlier"]["scores"]["model"]["auc"] == new.metrics["validation"]["auc"]
    assert found["later"]["periods"] == "8 to 9" and not found["stale"]


def test_a_released_run_is_evaluated_on_its_test_and_updated():
    run = load_run(TESTS / "training/format_1/robust-links")
    later = evaluate(run).metrics["later"]
    assert [row["name"] for row in later["report"]["snapshots"]] == [
        row["name"] for row in run.metrics["test"]["snapshots"]
    ]
    assert update(run, progress=False).metrics["learnt_through"] == later["report"]["snapshots"][-1]["name"]


def test_a_backtest_scores_each_period_before_it_learns_from_it(tmp_path):
    def walk(graph, **options):
        return backtest(Dataset.from_graph(graph, split=(5, 1, 4), task="node"), **QUICK, **options).metrics

    metrics = walk(turning_graph(turn=7), out=tmp_path)
    frozen, updated, slower = (
        [row["scores"][name]["accuracy"] for row in metrics["snapshots"]]
        for name in ("frozen", "updated every 1", "updated every 3")
    )
    assert updated[0] > 0.9 and max(updated[1], slower[2], frozen[3]) < 0.7 < updated[3]
    assert json.loads((tmp_path / "metrics.json").read_text())["scores"] == metrics["scores"]
    assert (tmp_path / "report.html").read_text().count("<img") == 1


def test_a_backtest_counts_a_new_class_once_an_update_has_learnt_it():
    graph = turning_graph()
    changed = (graph.labels.time >= 6) & (graph.features.at(graph.labels.node, graph.labels.time)[:, 2] > 0.5)
    target = torch.where(changed, 0, graph.labels.target + 1)
    graph = graph.replace(labels=replace(graph.labels, target=target, classes=("new", "no", "yes")))
    data = Dataset.from_graph(graph, split=(5, 1, 4), task="node")
    rows = backtest(data, update_every=1, settings=QUICK["settings"] | {"epochs": 30}, progress=False).metrics
    first, *_, last = (row["scores"] for row in rows["snapshots"])
    assert max(first["updated every 1"]["accuracy"], last["frozen"]["accuracy"]) < 0.7
    assert last["updated every 1"]["accuracy"] > 0.9
