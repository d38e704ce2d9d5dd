"""Links at exact times: the split, the protocol, predictions, and that nothing is read from its own time or later."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import dyood
from dyood.data.stream import Stream
from dyood.methods.registry import rules_for
from dyood.tasks.event.task import negatives_of

START = 1_600_000_000


def table(count=900):
    rng = np.random.default_rng(0)
    source = rng.integers(40, size=count)
    target = (source + np.where(rng.random(count) < 0.8, 1, rng.integers(2, 30, count))) % 40
    time = START + 7200 * np.sort(rng.integers(300, size=count))
    return pd.DataFrame({"source": source, "target": target, "time": time, "kind": rng.choice(list("aaab"), count)})


def with_values(graph, values):
    return graph.with_events(graph.events._replace(values=values))


def train(data, method="robust", out=None, **settings):
    return dyood.train(data, method, settings={"epochs": 2} | settings, progress=False, out=out)


@pytest.fixture(autouse=True)
def few_ranked_pairs(monkeypatch):
    monkeypatch.setattr("dyood.tasks.event.task._RANKED_PAIRS", 1)
    monkeypatch.setattr("dyood.tasks.event.calibration._PAIRS", 256)


def test_parts_end_at_quantiles_of_time():
    links = table()
    data = dyood.load_tables(links, every="event", split="0.7,0.15,0.15")
    stream, ends = Stream(data.graph), np.quantile(links.time, [0.7, 0.85, 1])
    assert [stream.within(part)[-1] + 1 for part in data.split] == [(links.time <= end).sum() for end in ends]
    line, snapshots = data.schema.timeline, np.arange(data.graph.num_snapshots)
    assert line.cuts and (line.snapshots(line.starts(snapshots)) == snapshots).all()
    with pytest.raises(dyood.InputError, match="shares of the links"):
        dyood.load_tables(links, every="event", split="10,1,5")


def test_earlier_negatives_were_linked_before_their_batch_and_not_in_it():
    stream, links = Stream(dyood.load_tables(table(3000), every="event", directed=True).graph), np.arange(1000, 3000)
    batch = links[-200:]
    for kind, since in (("historical", 0), ("inductive", stream.time[1000])):
        pairs = negatives_of(stream, links, kind)[:, -100:]
        assert (stream.first_met(pairs) < stream.time[batch[0]]).all() and (stream.first_met(pairs) >= since).all()
        assert not np.isin(stream.keys(pairs), stream.keys(stream.ends[:, batch])).any()


@pytest.mark.parametrize(
    ("method", "options", "settings"),
    [
        ("robust", {"directed": True}, {"negatives": "historical"}),
        ("robust", {"nodes": {"id": range(40), "x": np.arange(40) % 7, "y": np.arange(40)}}, {}),
        ("robust", {"bipartite": True}, {}),
        ("idida", {}, {"step": "week"}),
        *((rule, {"directed": True}, {}) for rule in rules_for("event")),
    ],
)
def test_no_score_reads_a_link_or_value_from_its_own_time_on(method, options, settings, tmp_path):
    links = table()
    data = dyood.load_tables(links, every="event", **options)
    data = replace(data, graph=with_values(data.graph, torch.randn(len(links), 8)))
    trained, run = train(data, method, tmp_path, **settings), dyood.load_run(tmp_path)
    events = run.graph.events
    for now in links.time[[20, 700]]:
        queries, past = links[["source", "target"]].assign(time=now)[::9], events.exact_time < now
        expected = trained.predict(queries)
        changed = with_values(run.graph, torch.where(past[:, None], events.values, 5.0))
        for graph in (run.graph, run.graph.with_events(events.where(past)), changed):
            found = replace(run, graph=graph).predict(queries)
            assert all(np.array_equal(found[name], expected[name]) for name in ("score", "if_active", "cold"))
    if method == "robust":
        found = replace(run, graph=with_values(run.graph, -events.values)).predict(queries)
        assert not np.array_equal(found["if_active"], expected["if_active"])


def test_training_reads_nothing_after_its_part():
    data = dyood.load_tables(table(), every="event")
    events = data.graph.events._replace(values=torch.randn(900, 1))
    late = events.edge_time >= data.split.train.stop
    other = events._replace(
        edge_index=torch.where(late, (events.edge_index + 3) % 40, events.edge_index),
        values=torch.where(late[:, None], 9.0, events.values),
    )
    runs = [train(replace(data, graph=data.graph.with_events(each)), epochs=1) for each in (events, other)]
    torch.testing.assert_close(*(run.model.state_dict() for run in runs), rtol=0, atol=0)


def test_predictions_and_top_links():
    links = table()
    run = train(dyood.load_tables(links, every="event", holdout="kind=b"), epochs=6)
    assert run.metrics["test"]["average_precision"] > 0.8 and run.metrics["shifted"]["links"] > 0
    top = pd.DataFrame(run.top_links(k=3, repeats=True))
    assert len(top) == 120 and top.score.tolist() == pytest.approx(
        run.predict(top[["source", "target"]])["score"], 1e-4
    )
    new = pd.DataFrame(run.top_links(["0"], k=40))
    met = {*links.target[links.source == 0], *links.source[links.target == 0], 0}
    assert set(map(int, new.target)) == set(range(40)) - met
    later = int(links.time.max()) + 60
    more = {"source": ["0"], "target": ["new"], "time": [later]}
    at, after = (run.predict([("0", "new"), ("new", "0")], append=more, at=later + wait) for wait in (0, 1))
    assert at["cold"].all() and not after["cold"].any() and after["score"][0] == pytest.approx(after["score"][1])


def test_comparison_with_a_snapshot_method(tmp_path):
    data = dyood.load_tables(table(), every="event")
    result = dyood.compare(data, ["robust"], out=tmp_path, seeds=1, settings={"epochs": 2, "step": "day"})
    steps = {each.trial.method: each.metrics.get("step") for each in result.outcomes}
    assert not result.failures() and (steps["robust"], steps["erm"], steps["edgebank"]) == ("event", "1 day", "event")


@pytest.mark.parametrize(("every", "memory"), [("event", 2), (1, 2)])
def test_edgebank_forgets(every, memory):
    links = {"source": list("abcdefgh"), "target": list("bcdefghi"), "time": range(8)}
    run = train(dyood.load_tables(links, every=every), "edgebank", memory=memory)
    found = run.predict({"source": list("fgh"), "target": list("ghi")})["if_active"]
    assert (found > 0.5).tolist() == [False, True, True]
