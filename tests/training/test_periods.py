"""Which period is predicted, from which links."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dyood import DynamicGraph, InputError, load_run, load_tables, train
from dyood.data import Schema
from dyood.data.periods import whole_snapshots
from dyood.data.timeline import Timeline

pytestmark = pytest.mark.usefixtures("command_line_wording")

PAIRS = [("1", "2"), ("3", "9"), ("4", "20")]
ONE_ROW = [("1", "77", "2024-09-02")]


def rows(*months, days=28):
    """Three links a day."""
    found = []
    for month in months:
        ends = np.random.default_rng(month).integers(40, size=(3 * days, 2)).tolist()
        found += [(str(a), str(b), f"2024-{month:02}-{1 + i // 3:02}") for i, (a, b) in enumerate(ends)]
    return found


def table(links):
    return dict(zip(("source", "target", "date"), map(list, zip(*links, strict=True)), strict=True))


def fit(links, split=(5, 1, 2), **options):
    data = load_tables(table(links), every="month", split=split)
    return train(data, settings={"epochs": 3}, progress=False, **options)


def assert_same(first, second):
    assert list(first["period"]) == list(second["period"])
    for name in ("score", "if_active"):
        np.testing.assert_allclose(first[name], second[name], rtol=1e-5)


EIGHT_MONTHS = rows(*range(1, 9))


@pytest.fixture(scope="module")
def run():
    return fit(EIGHT_MONTHS)


@pytest.mark.parametrize(
    ("counts", "passed", "whole"),
    [
        ([100, 100, 100, 1], None, 3),
        ([100, 100, 100, 1], 0.95, 3),
        ([100, 100, 100, 0, 0, 1], None, 3),
        ([100, 100, 100, 1, 1], None, 3),
        ([100, 100, 100, 40], None, 3),
        ([100, 100, 100, 55], 0.5, 3),
        ([100, 100, 100, 55], None, 4),
        ([100, 100, 100, 30], 0.95, 4),  # a slow period that is over
        ([100, 100, 100, 90], 0.5, 4),  # every link is dated mid-period
        ([30, 30, 100, 100, 100, 100, 100, 30], 0, 8),  # a Saturday
        ([4, 3, 4, 1], None, 4),
        ([100, 100, 100, 0], None, 4),
    ],
)
def test_what_is_plainly_unfinished(counts, passed, whole):
    time = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    graph = DynamicGraph(torch.arange(len(time)) + torch.tensor([[0], [1]]), time, num_snapshots=len(counts))
    assert whole_snapshots(graph, Schema(latest=None if passed is None else len(counts) - 1 + passed)) == whole


def test_the_share_of_a_month_that_has_passed():
    months = Timeline("month", (2024 - 1970) * 12, 1, "date")
    assert months.share_passed(np.datetime64("2024-02-08", "s").astype(float), 1) == pytest.approx(7 / 29)


def test_every_output_names_its_period_and_at_chooses_it(run):
    for answer in (lambda **at: run.predict(PAIRS, **at), run.top_links, run.embeddings):
        assert set(answer()["period"]) == {"2024-09"}
        for at in ("2024-06", "2024-06-17", np.datetime64("2024-06-30")):
            assert set(answer(at=at)["period"]) == {"2024-06"}
    dated = table([(*pair, "2024-06-03") for pair in PAIRS])
    assert_same(run.predict(PAIRS, at="2024-06"), run.predict(dated))
    with pytest.raises(InputError, match="time column.*--at"):
        run.predict(dated, at="2024-06")
    for at in ("soon", "2023-12-31"):
        with pytest.raises(InputError, match="--at must be a time from 2024-01 on, such as 2024-09"):
            run.predict(PAIRS, at=at)


@pytest.mark.parametrize("every", ["quarter", "week", "day", 10])
def test_at_takes_the_names_that_outputs_give(every):
    data = load_tables(table(rows(*range(1, 13))), every=every)
    run = train(data, "recency", progress=False)
    following = run.predict(PAIRS)
    assert_same(run.predict(PAIRS, at=following["period"][0]), following)


def test_periods_yet_to_come_are_not_read_as_empty(run):
    later = run.predict(PAIRS, at="2025-03")
    assert set(later["period"]) == {"2025-03"}
    assert list(later["score"]) == list(run.predict(PAIRS)["score"])


@pytest.mark.parametrize("extra", [ONE_ROW, [("1", "2", "2024-09-30")], [("1", "2", "2024-11-02")], rows(9, days=9)])
@pytest.mark.parametrize("timed", [True, False])
def test_an_unfinished_period_in_a_later_table_changes_no_score(run, extra, timed):
    run = run if timed else replace(run, schema=replace(run.schema, latest=None))
    assert_same(run.predict(PAIRS, append=table(extra)), run.predict(PAIRS))
    assert_same(run.predict(PAIRS, edges=table(EIGHT_MONTHS + extra)), run.predict(PAIRS))
    assert run.with_history(append=table(extra)).unfinished == extra[-1][2][:7]
    assert run.unfinished is None


def test_a_link_of_an_unfinished_period_is_not_suggested_as_new(run):
    first, second = run.top_links({"source": ["1"]}, 2)["target"]
    newer = run.with_history(append=table([("1", first, "2024-09-02")]))
    assert list(newer.top_links({"source": ["1"]}, 1)["target"]) == [second]
    assert list(newer.top_links({"source": ["1"]}, 1, at="2024-09")["target"]) == [first]


@pytest.mark.parametrize(("split", "whole_split"), [((5, 1, 3), (5, 1, 2)), ((6, 2, 1), (5, 2, 1))])
def test_an_unfinished_period_is_stored_but_not_trained_or_tested_on(tmp_path, split, whole_split):
    september = rows(9)
    fit(EIGHT_MONTHS + september[:6], split, out=tmp_path)
    run, clean = load_run(tmp_path), fit(EIGHT_MONTHS, whole_split)
    assert run.metrics["test"].pop("unfinished") == "2024-09"
    assert run.metrics == clean.metrics
    assert_same(run.predict(PAIRS), clean.predict(PAIRS))
    assert_same(run.predict(PAIRS, append=table(september[6:])), clean.predict(PAIRS, append=table(september)))


def test_too_few_whole_periods_are_refused():
    with pytest.raises(InputError, match="2024-04 is plainly unfinished.*--every"):
        fit(rows(1, 2, 3) + rows(4, days=1), None)


def test_overlapping_files_count_each_link_once(run):
    twice = [("1", "2", "2024-09-03")] * 2
    once = run.with_history(append=table(rows(9) + twice))
    again = once.with_history(append=table(rows(8, 9) + twice + twice[:1]))
    assert len(again.graph.events.edge_time) == len(once.graph.events.edge_time) + 1


def test_appending_equals_giving_the_whole_history(run):
    whole = run.predict(PAIRS, edges=table(rows(*range(1, 11))))
    assert set(whole["period"]) == {"2024-11"}
    assert_same(run.predict(PAIRS, append=table(rows(9, 10))), whole)
    assert_same(run.predict(PAIRS, append=table(rows(8, 9, 10))), whole)
    assert set(run.predict(PAIRS)["period"]) == {"2024-09"}
    with pytest.raises(InputError, match="leaves 2024-09 without links"):
        run.predict(PAIRS, append=table(rows(10)))


@pytest.mark.parametrize("links", [rows(8), rows(9), rows(*range(3, 10)), rows(1, days=1) + rows(9)])
def test_a_table_that_cannot_be_a_whole_history_is_refused_unless_meant(run, links):
    with pytest.raises(InputError, match="--append.*--replace-history"):
        run.predict(PAIRS, edges=table(links))
    assert run.with_history(edges=table(links), replace_history=True).graph.num_links <= len(links)


def test_a_node_is_classified_in_the_last_whole_period_unless_it_is_newer():
    nodes = {"id": [str(i % 40) for i in range(160)], "date": [f"2024-0{1 + i // 20}-05" for i in range(160)]}
    data = load_tables(table(EIGHT_MONTHS), nodes | {"label": list("ab" * 80)}, every="month", task="node")
    run = train(data, settings={"epochs": 3}, progress=False)
    after = run.predict({"id": ["1", "77"]}, append=table(ONE_ROW))
    assert (list(after["period"]), list(after["cold"])) == (["2024-08", "2024-09"], [False, False])
    assert after["p_a"][0] == pytest.approx(run.predict({"id": ["1"]})["p_a"][0])
