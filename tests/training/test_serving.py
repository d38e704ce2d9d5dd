"""A run that is kept and appended to answers as a freshly loaded one does."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from method_checks import community_graph

from dyood import Dataset, InputError, load_run, load_tables, train
from dyood.data.tables.history import History
from dyood.data.tables.queries import read_queries
from dyood.tasks import embeddings
from dyood.tasks.link import chances, ranking, report, shortlist
from dyood.tasks.link.task import LinkTask

PAIRS = [(str(a), str(b)) for a in range(0, 30, 4) for b in (1, 8, 29)]


def links(count, periods, seed, ids=30):
    rng = np.random.default_rng(seed)
    source, target = rng.integers(ids, size=(2, count)).astype(str).tolist()
    return {"source": source, "target": target, "time": rng.choice(periods, count).tolist()}


@cache
def trained(method="robust", **options):
    return train(load_tables(links(400, range(8), 0), **options), method, settings={"epochs": 3}, progress=False)


def assert_same(table, expected):
    assert list(table) == list(expected)
    for name, column in expected.items():
        assert table[name].dtype == column.dtype
        assert table[name].tolist() == (pytest.approx(column, rel=1e-4) if column.dtype.kind == "f" else list(column))


@pytest.mark.parametrize(
    ("method", "options"), [("robust", {"directed": True}), ("robust", {"bipartite": True}), ("evolvegcn", {})]
)
def test_appending_gives_the_results_of_a_fresh_load(method, options, tmp_path):
    run = trained(method, **options)
    first = run.predict(PAIRS)
    for step, added in enumerate([links(9, [7], 1), links(3, [8], 2), links(60, [8], 3, 33), links(5, [5], 4)]):
        run.predict(PAIRS, at=7)
        run = run.with_history(append=added)
        run.save(tmp_path, overwrite=step > 0)
        fresh = load_run(tmp_path)
        for at in (None, 7):
            assert_same(run.predict(PAIRS, at=at), fresh.predict(PAIRS, at=at))
    assert (fresh.metrics, fresh.schema) == (run.metrics, run.schema)
    assert_same(trained(method, **options).predict(PAIRS), first)


def test_embeddings_are_kept_until_their_snapshot_or_the_weights_change():
    run, calls = train(load_tables(links(400, range(8), 0)), settings={"epochs": 1}, progress=False), []
    before, _ = run.predict(PAIRS), run.embeddings()
    run.model.encoder.register_forward_hook(lambda *_: calls.append(1))
    run.predict([("2", "3")])
    run.predict(PAIRS, append=links(2, [8], 1))
    assert not calls
    with torch.no_grad():
        run.model.encoder.relevance.sub_(2)
    assert not np.allclose(run.predict(PAIRS)["score"], before["score"])
    assert_same(run.predict(PAIRS), replace(run).predict(PAIRS))


def test_a_full_store_and_small_parts_change_nothing(monkeypatch):
    expected = trained().predict(PAIRS)
    monkeypatch.setattr(embeddings, "_MOST_NUMBERS", 100)
    monkeypatch.setattr(embeddings, "_SAMPLES_AT_ONCE", 97)
    assert_same(replace(trained()).predict(PAIRS * 5), {name: np.tile(each, 5) for name, each in expected.items()})


@pytest.mark.parametrize("bipartite", [False, True])
def test_lists_of_known_ids_are_read_as_any_table_is(bipartite):
    run = trained(bipartite=bipartite)
    history = History(run.graph, run.schema)
    for table, ends in [([("3", 4), [5, "3"]], 2), ({"source": ["1"], "target": [2]}, 2), (["7", 7, "1"], 1)]:
        quick, read = history._known_ids(table, ends), read_queries(table, run.schema, run.graph, pairs=ends == 2)
        assert quick.nodes.equal(read.nodes)
        assert_same(quick.columns, read.columns)
    assert not any(history._known_ids(table, 2) for table in ([], [("3", "new")], [(3.0, 4)], [(1, 2, 3)], "12"))


def test_saving_keeps_to_the_folder_guards(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a dyood run"):
        trained().save(tmp_path, overwrite=True)
    trained().save(tmp_path / "run")
    with pytest.raises(InputError, match="already holds"):
        trained().save(tmp_path / "run")
    with pytest.raises(InputError, match="cannot resume"):
        train(load_tables(links(400, range(8), 0)), settings={"epochs": 3}, out=tmp_path / "run", resume=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "run"]


@cache
def larger():
    graph = community_graph(nodes=600, links=500)
    return train(Dataset.from_graph(graph, split=(4, 1, 1)), settings={"epochs": 15}, progress=False)


@pytest.mark.parametrize("repeats", [False, True])
def test_shortlists_find_nearly_all_of_the_exact_lists(repeats, monkeypatch):
    def entries():
        table = larger().top_links(k=3, repeats=repeats)
        return dict(zip(zip(table["source"], table["target"], strict=True), table["score"], strict=True))

    exact, used, best = entries(), [], shortlist.Shortlists.best
    monkeypatch.setattr(ranking, "_MOST_EXACT_PAIRS", 0)
    monkeypatch.setattr(shortlist, "_LONGEST", 0.75)
    monkeypatch.setattr(shortlist.Shortlists, "best", lambda self, k: used.append(k) or best(self, k))
    found = entries()
    common = found.keys() & exact.keys()
    assert (used, len(found)) == ([3], len(exact))
    assert len(common) > 0.95 * len(exact)
    assert [found[pair] for pair in common] == pytest.approx([exact[pair] for pair in common], rel=1e-4)


def test_the_largest_are_found_through_groups():
    values = torch.randn(5, 1003, generator=torch.manual_seed(0))
    values[0, -1] = 9
    assert shortlist._largest(values, 7).sort().values.equal(values.topk(7).indices.sort().values)


def test_giving_up_changes_no_figure_and_a_sample_of_links_little(monkeypatch):
    task = LinkTask(Dataset.from_graph(larger().graph, split=(4, 1, 1)))
    monkeypatch.setattr(chances, "_FIRST_TRIED", 20)
    monkeypatch.setattr(report, "_MOST_RANKED", 400)
    quick = task.evaluate(larger().model)["test"]
    monkeypatch.setattr(ranking, "_ROUNDING", np.inf)
    monkeypatch.setattr(report, "_MOST_RANKED", 1000)
    full = task.evaluate(larger().model)["test"]
    assert quick["ndcg@10"] == full["ndcg@10"] > 0
    assert (quick["ranked_links"], full["ranked_links"]) == (400, 2 * full["links"])
    assert quick["mrr"] == pytest.approx(full["mrr"], abs=0.02)
