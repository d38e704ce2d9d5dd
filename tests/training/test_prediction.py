import numpy as np
import pytest
from method_checks import small_dataset

from dyood import InputError, load_tables, train
from dyood.methods.registry import DEFAULT_METHOD


def monthly_links(months, seed=0):
    rng = np.random.default_rng(seed)
    ends = rng.integers(30, size=(2, 50 * months)).astype(str)
    return {
        "user": list(ends[0]),
        "item": list(ends[1]),
        "date": [f"2021-{1 + i // 50:02}-15" for i in range(50 * months)],
    }


@pytest.fixture(scope="module", params=sorted({"idida", DEFAULT_METHOD}))
def method(request):
    return request.param


def fit(method, **options):
    data = load_tables(monthly_links(8), src="user", dst="item", every="month", **{"bipartite": False} | options)
    return train(data, method, settings={"epochs": 5}, progress=False)


@pytest.fixture(scope="module")
def run(method):
    return fit(method)


def test_rows_order_and_columns_are_kept(run):
    queries = {"note": ["b", "a", "c"], "item": ["3", "007", "3"], "user": ["5", "7", "5"], "score": ["x", "y", "z"]}
    table = run.predict(queries)
    assert list(table) == ["note", "item", "user", "input_score", "score", "if_active", "period", "cold"]
    assert list(table["item"]) == queries["item"]
    assert table["cold"].tolist() == [False, True, False]
    assert table["score"].dtype == np.float64
    assert table["score"][0] == table["score"][2]


def test_a_pair_scores_the_same_alone_and_in_a_batch(run):
    pairs = [(str(a), str(b)) for a in range(0, 30, 3) for b in (1, 8, "new")]
    together = run.predict(pairs)["score"]
    np.testing.assert_allclose([run.predict([pair])["score"][0] for pair in pairs], together, atol=1e-6)
    np.testing.assert_allclose(run.predict(pairs, batch_size=3)["score"], together, atol=1e-6)


def test_a_dated_link_is_scored_from_the_history_before_it(run):
    dated = {"user": ["1", "2"], "item": ["3", "4"], "date": ["2021-06-30", "2021-06-01"]}
    earlier = {name: column[:250] for name, column in monthly_links(8).items()}
    expected = run.predict([("1", "3"), ("2", "4")], edges=earlier)["score"]
    np.testing.assert_allclose(run.predict(dated)["score"], expected, atol=1e-6)
    assert not np.allclose(run.predict([("1", "3"), ("2", "4")])["score"], expected)


def test_dates_at_the_edges_of_the_history(run):
    with pytest.raises(InputError, match="before the run's first snapshot"):
        run.predict({"user": ["1"], "item": ["3"], "date": ["2020-12-31"]})
    table = run.predict(
        {"user": ["1"] * 4, "item": ["3"] * 4, "date": ["2021-01-01", "2021-01-20", "2021-09-02", "2023-01-01"]}
    )
    assert table["cold"].tolist() == [True, True, False, False]
    assert (
        table["score"][0]
        == table["score"][1]
        == pytest.approx(run.predict({"user": ["a"], "item": ["b"], "date": ["2021-01-01"]})["score"][0])
    )
    assert table["score"][2] == pytest.approx(run.predict([("1", "3")])["score"][0])


def test_next_months_links_warm_up_a_new_node(run):
    longer = monthly_links(9)
    longer["user"][-1] = "fresh"
    before, after = run.predict([("fresh", "2")]), run.predict([("fresh", "2")], edges=longer)
    assert (before["cold"][0], after["cold"][0]) == (True, False)
    assert before["score"] != after["score"]


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"bipartite": True}])
def test_top_links_are_the_best_new_pairs(method, options):
    run, links = fit(method, **options), monthly_links(8)
    linked = set(zip(links["user"], links["item"], strict=True))
    if not options:
        linked |= {pair[::-1] for pair in linked}
    top = run.top_links({"user": ["7", "2", "nobody"]}, k=3)
    assert list(top["user"]) == ["7"] * 3 + ["2"] * 3 + ["nobody"] * 3
    assert top["rank"].tolist() == [1, 2, 3] * 3
    new = [
        ("2", item)
        for item in map(str, range(30))
        if ("2", item) not in linked and (item != "2" or "bipartite" in options)
    ]
    scores = run.predict(new)["score"]
    assert list(top) == ["user", "item", "rank", "score", "if_active", "period", "cold"]
    assert list(top["item"][3:6]) == [new[i][1] for i in np.argsort(-scores)[:3]]
    np.testing.assert_allclose(top["score"][3:6], np.sort(scores)[:-4:-1], atol=1e-6)
    assert len(run.top_links({"user": ["2"]}, k=1000)["item"]) == len(new)


def test_top_links_of_an_item_are_users(method):
    run = fit(method, bipartite=True)
    top = run.top_links({"item": ["4"]}, k=2)
    np.testing.assert_allclose(top["score"], run.predict([(user, "4") for user in top["user"]])["score"], atol=1e-6)


def test_embeddings_come_with_their_ids(method):
    run = fit(method, bipartite=True)
    everyone, chosen = run.embeddings(), run.embeddings({"item": ["4"]})
    (row,) = np.flatnonzero((everyone["id"] == "4") & (everyone["side"] == "item"))
    assert len(everyone["id"]) == 60
    assert everyone["z3"][row] == pytest.approx(chosen["z3"][0], abs=1e-5)


def test_classifying_nodes_reproduces_the_test_accuracy(method):
    data = small_dataset("node")
    run = train(data, method, settings={"epochs": 20}, progress=False)
    labels = data.graph.labels
    nodes = labels.node[labels.time == 5]
    source, target = data.graph.edge_index.tolist()
    kept = {"source": source, "target": target, "time": data.graph.edge_time.tolist()}
    table = run.predict({"id": nodes.tolist(), "time": [5] * len(nodes)}, edges=kept)
    truth = np.array(labels.classes)[labels.target[nodes].numpy()]
    assert np.mean(table["label"] == truth) == run.metrics["test"]["accuracy"]
    assert ((table["score"] >= 1 / 3) & (table["score"] <= 1)).all()
    with pytest.raises(InputError, match="link task"):
        run.top_links({"id": ["1"]})
