"""Link values, the edge task, regression and earlier labels, from tables to predictions."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from dyood import load_run, load_tables, train
from dyood.data import Dataset, DynamicGraph, States
from dyood.data.earlier_labels import PROPAGATED, earlier_labels
from dyood.data.faded import HALF_LIVES, FadedSums
from dyood.data.link_values import LinkInputs
from dyood.errors import InputError
from dyood.methods.irm import scale_slopes
from dyood.methods.registry import TRAINED, rules_for
from dyood.model.blocks.gated_errors import GatedErrors
from dyood.training.trainer import Trainer

NODES, STEPS = 24, 8
PAIRS = [(f"n{a}", f"n{b}") for a in range(8) for b in range(8, 16)]


def links(seed=0, count=400):
    """Ratings that are high exactly where the target is even."""
    rng = np.random.default_rng(seed)
    source, time = rng.integers(NODES, size=count), np.arange(count) * STEPS // count
    target = (source + rng.integers(1, NODES, size=count)) % NODES
    stars = np.where(target % 2, 1, 4) + rng.random(count)
    names = np.array([f"n{node}" for node in range(NODES)])
    columns = {"stars": stars, "sign": np.where(stars > 3, "good", "bad"), "kind": rng.choice(["a", "b", "c"], count)}
    return {"source": names[source], "target": names[target], "time": time} | columns


def nodes(seed=0):
    node, time = np.divmod(np.arange(NODES * STEPS), STEPS)
    size = node % 3 + np.random.default_rng(seed).random(len(node)) * (1 + 2 * seed)
    return {"id": np.array([f"n{each}" for each in node]), "time": time, "size": size, "label": size.astype(int) % 3}


def spliced(before, after, time):
    return {name: np.append(before[name][before["time"] < time], after[name][after["time"] >= time]) for name in before}


def load(task, table=None, labels=None, **options):
    kind, _, numeric = task.partition("_")
    if kind == "edge":
        options |= {"label": "stars" if numeric else "sign"}
    elif kind == "node":
        options |= {"nodes": labels or nodes(), "label": "size" if numeric else "label", "features": []}
    options = {"link_features": "stars,kind", "directed": True, "split": "4,1,3"} | options
    return load_tables(table or links(), task=kind, regress=bool(numeric), **options)


@cache
def usual(task, **options):
    return load(task, **options)


def fit(data, method="robust", epochs=3, **options):
    return train(data, method, settings={"epochs": epochs}, device="cpu", progress=False, **options)


def answers(run, at, **history):
    table = run.predict(PAIRS if run.schema.label is None else [f"n{i}" for i in range(NODES)], at=at, **history)
    return table["value" if "value" in table else "score"]


@pytest.mark.parametrize(
    ("task", "method", "directed"),
    [
        ("link", "robust", True),
        ("link", "idida", False),
        ("edge", "robust", False),
        ("edge_regression", "robust", True),
        ("edge_regression", "dida", True),
        ("edge", "end_means", True),
    ],
)
def test_no_score_depends_on_a_link_value_or_label_from_its_own_time_on(task, method, directed):
    tables = links(), spliced(links(), links(1, 560), 6)
    first, second = (fit(load(task, table, directed=directed), method) for table in tables)
    assert np.array_equal(answers(first, 6), answers(second, 6))
    assert not np.array_equal(answers(first, 7), answers(second, 7))


@pytest.mark.parametrize(
    ("task", "method", "delay"),
    [("node", "robust", 0), ("node_regression", "robust", 1), ("node", "label_propagation", 1)],
)
def test_a_node_reads_its_snapshots_links_and_only_the_labels_known_by_then(task, method, delay):
    tables = (links(), nodes()), (spliced(links(), links(1), 7), spliced(nodes(), nodes(1), 6 - delay))
    first, second = (fit(load(task, *each, label_delay=delay), method) for each in tables)
    assert np.array_equal(answers(first, 6), answers(second, 6))
    assert not np.array_equal(answers(first, 7), answers(first, 7, nodes=tables[1][1]))


@pytest.mark.parametrize("method", ["robust", "end_means", "pair_mean"])
def test_a_links_label_waits_for_the_delay(method):
    run = fit(usual("edge_regression", label_delay=1), method)
    changed = links() | {"stars": links()["stars"] + (links()["time"] >= 5)}
    assert np.array_equal(answers(run, 6), answers(run, 6, edges=changed))
    assert not np.array_equal(answers(run, 7), answers(run, 7, edges=changed))


def twice(table):
    return {name: np.tile(column, 2) for name, column in table.items()}


@pytest.mark.parametrize("method", ["robust", "idida"])
def test_values_and_repeats_reach_the_score_and_the_order_of_rows_does_not(method):
    run, table = fit(usual("link"), method), links()
    plain = answers(run, 7)
    assert np.array_equal(plain, answers(run, 7, edges={name: column[::-1] for name, column in table.items()}))
    assert not np.array_equal(plain, answers(run, 7, edges=table | {"stars": -table["stars"]}))
    assert not np.array_equal(plain, answers(run, 7, edges=twice(table)))


def test_robust_counts_repeats_without_link_features():
    run = fit(load("link", link_features=None))
    assert not np.array_equal(answers(run, 7), answers(run, 7, edges=twice(links())))


@pytest.mark.parametrize("task", ["edge", "edge_regression", "node_regression"])
def test_every_method_takes_a_step_and_the_test_may_be_empty(task):
    data = load(task, links(count=96))
    data = replace(data, split=data.split._replace(test=range(5, 5)))
    # dspa and span fit spectral views first, which takes a while and never sees a label.
    for method in (*(name for name in TRAINED if task == "edge" or name not in ("dspa", "span")), *rules_for(task)):
        trainer = Trainer(data, method, {"epochs": 1}, device="cpu")
        trainer.fit()
        report, metric = trainer.task.evaluate(trainer.model), trainer.task.main_metric()
        assert np.isfinite(report["validation"][metric])
        assert report.get("test", {}).get(metric) is None


def test_robust_learns_from_earlier_labels_and_a_saved_run_predicts_the_same(tmp_path):
    assert fit(usual("edge", link_features=None), epochs=20).metrics["test"]["auc"] > 0.95
    # Three even classes, and nothing but earlier labels to tell them by. Seeds score from 0.6 to 1.
    assert fit(load("node", link_features=None), epochs=60).metrics["test"]["accuracy"] > 0.55
    run = fit(load("edge_regression"), epochs=30, out=tmp_path)
    assert run.metrics["test"]["rmse"] < run.metrics["test"]["mean_rmse"] / 2
    assert load_run(tmp_path).problem == run.problem
    assert np.array_equal(answers(load_run(tmp_path), None), answers(run, None))
    assert run.predict([("n1", "n2"), ("n2", "n1")])["value"] == pytest.approx([4.5, 1.5], abs=0.9)


def test_predictions_name_the_classes_and_are_symmetric_without_direction():
    table = fit(load("edge", directed=False)).predict([("n1", "n2", 6), ("n2", "n1", 6), ("n1", "new", 0)])
    assert list(table)[3:] == ["label", "score", "p_bad", "p_good", "period", "cold"]
    assert table["p_bad"][0] == pytest.approx(table["p_bad"][1], abs=1e-6)


def test_undated_labels_are_inputs_only_with_a_delay():
    undated = {name: nodes()[name][::STEPS] for name in ("id", "label")}
    assert load("node", labels=undated).graph.labels.delay is None
    assert load("node", labels=undated, label_delay=2).graph.labels.delay == 2
    with pytest.raises(InputError, match="a label without a date"):
        fit(usual("node"), "majority").with_history(nodes=undated)


def test_later_labels_reach_the_graph():
    later = {"id": ["n0", "new", "n1"], "time": [8, 8, 0], "label": [1, "other", 2]}
    graph = fit(usual("node"), "majority").with_history(nodes=later).graph
    labels = graph.labels
    rows = zip(labels.node.tolist(), labels.time.tolist(), labels.target.tolist(), strict=True)
    known = {(graph.node_ids[node], time): labels.classes[target] for node, time, target in rows}
    assert len(known) == len(labels.node) == NODES * STEPS + 2
    assert [known[key] for key in (("n0", 8), ("new", 8), ("n1", 0), ("n1", 1))] == ["1", "other", "2", "1"]

    later = {"source": ["n0"] * 3, "target": ["n1"] * 3, "time": [8] * 3, "sign": ["good", "awful", None]}
    run = fit(usual("edge", link_features=None), "majority").with_history(append=later)
    assert run.schema.link_classes == ("bad", "good", "awful")
    np.testing.assert_equal(run.graph.events.values[-3:, 0].numpy(), [1, 2, np.nan])


def test_a_run_is_not_resumed_on_other_values(tmp_path):
    fit(usual("edge"), "majority", out=tmp_path)
    fit(load("edge", {name: column[::-1] for name, column in links().items()}), "majority", out=tmp_path, resume=True)
    with pytest.raises(InputError, match="link values"):
        fit(load("edge", links() | {"stars": links()["stars"] + 1}), "majority", out=tmp_path, resume=True)


def test_tensors_carry_a_links_label_as_their_last_value():
    events = usual("edge").graph.events
    graph = DynamicGraph(events.edge_index, events.edge_time, values=events.values, directed=True)
    assert fit(Dataset.from_graph(graph, task="edge"), "end_means").problem.classes == ("0", "1")


@pytest.mark.parametrize("task", ["link", "node", "node_regression", "edge", "edge_regression"])
def test_the_epoch_is_picked_by_the_tasks_own_score(task):
    own = Trainer(usual(task), device="cpu").task
    part, classes = own.validation_part(), len(own.problem.classes)
    logits = torch.randn(len(part.samples), *[classes] * bool(classes))
    assert float(own.scoring(part, logits.device)(logits)) == pytest.approx(own.mean_score(part, logits))


def test_faded_sums_match_their_definition():
    rng = np.random.default_rng(0)
    (owner, time), values = rng.integers(9, size=(2, 60)), rng.normal(size=(60, 2)).astype(np.float32)
    asked, now = rng.integers(10, size=50), rng.integers(-2, 9, size=50)
    age = (now[:, None] - time)[:, None]
    weight = ((asked[:, None] == owner)[:, None] & (age >= 0)) * 0.5 ** (age / np.array(HALF_LIVES)[:, None])
    expected = weight @ np.column_stack([values, np.ones(60)])
    np.testing.assert_allclose(
        FadedSums(owner, time, values, 9).at(*map(torch.from_numpy, (asked, now))), expected, atol=1e-5
    )


def test_attributes_follow_the_messages():
    ends, values = torch.tensor([[2, 0, 0, 1], [0, 2, 2, 0]]), torch.tensor([[1.0], [2], [4], [5]]).sinh()
    graph = DynamicGraph(ends, torch.tensor([0, 0, 0, 1]), values=values, directed=True)
    messages = map(tuple, graph.messages()[0].T.tolist())
    rows = dict(zip(messages, LinkInputs((0.0,), (1.0,)).of(graph).attributes.tolist(), strict=True))
    assert rows[0, 2] == pytest.approx([3, np.log(3), 1, np.log(2)])
    assert rows[1, 0] == pytest.approx([5, np.log(2), 0, 0])


def test_labels_spread_three_links_whichever_nodes_are_asked_for():
    path = {"source": list("abcd" + "yyy"), "target": list("bcde" + "zzz"), "time": [0, 0, 0, 0, 0, 1, 2]}
    labels = {"id": ["a", "z"], "time": [0, 0], "label": ["red", "blue"]}
    graph = load_tables(path, labels, task="node", split="1,1,1").graph
    states = States(torch.arange(1, 5), torch.ones(4, dtype=torch.long))
    sums = earlier_labels(graph, states, ("red", "blue"), ())
    assert (sums[:, PROPAGATED, :2] > 0).tolist() == [[True, False]] * 3 + [[False, False]]
    assert torch.equal(sums[2:3], earlier_labels(graph, States(states.node[2:3], states.time[:1]), ("red", "blue"), ()))


@pytest.mark.parametrize("sampling", ["spatiotemporal", "spatial", "temporal"])
def test_the_regression_forms_match_their_definitions(sampling):
    torch.manual_seed(0)
    value, target, scale = torch.randn(40), torch.randn(40), torch.ones(40, requires_grad=True)
    (scale * value - target).square().sum().backward()
    torch.testing.assert_close(scale_slopes(value, target, numeric=True), scale.grad)

    gates = torch.tensor([0.2, 0.9])
    gates = gates[:, None].expand(2, 40) if sampling == "temporal" else gates.repeat(20)
    time = torch.ones(40, dtype=torch.long) if sampling == "spatial" else None
    low, high = ((gate * value - target).square().mean().item() for gate in (0.2, 0.9))
    assert GatedErrors(4000, sampling)(value, gates, target, time).item() == pytest.approx(
        (high - low) ** 2 / 4, rel=0.02
    )
