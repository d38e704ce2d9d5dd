"""Link features, lists and free text."""

import json

import numpy as np
import pytest

from dyood.data import Schema, load_tables, read_queries, update_history
from dyood.errors import InputError

RING = {"source": [f"n{i}" for i in range(40)], "target": [f"n{i + 1}" for i in range(40)], "time": np.arange(40) // 10}


def saved(schema):
    restored = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    assert restored == schema
    return restored


def features(graph, node):
    return graph.features.values[graph.features.node == graph.node_ids.index(node)][0].numpy()


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "table.csv").write_text(text)
        return path

    return write


def test_link_features_are_fitted_on_the_training_part_and_read_from_later_tables(file):
    text = "from;to;amount;type;year\na;b;1,5;buy;2001\nb;c;;sell;2002\nc;a;3;gift;2003\na;c;4;buy;2004\n"
    data = load_tables(file(text), link_features="amount,type")
    assert data.schema.link_features == ["amount", "type=buy", "type=sell"]
    nan, later = np.nan, file("type;from;to;year;amount\nsell;a;d;2005;2,25\n")
    graph, _ = update_history(data.graph, saved(data.schema), append=later)
    expected = [[1.5, 1, 0], [nan, 0, 1], [3, nan, nan], [4, 1, 0], [2.25, 0, 1]]
    np.testing.assert_equal(graph.events.values.numpy(), expected)
    with pytest.raises(InputError, match="needs the link feature 'amount'"):
        update_history(data.graph, data.schema, append={"from": ["a"], "to": ["b"], "year": [2005]})


def test_a_title_with_empty_cells_is_no_header(file):
    text = "Report,,,\n,,,\nfrom,to,year,size\na,b,2001,1\nb,c,2002,2\nc,a,2003,3\na,c,2004,4\n"
    assert load_tables(file(text), link_features="size").graph.events.values.flatten().tolist() == [1, 2, 3, 4]


def test_a_file_without_a_header_gives_its_values_by_position(file):
    data = load_tables(file("1,2,-3,0\n2,3,5,1\n3,1,2,2\n1,3,7,3\n"), task="edge", time=3, label=2, regress=True)
    graph, _ = update_history(data.graph, data.schema, append=file("2,1,9,4\n"))
    assert graph.events.values.flatten().tolist() == [-3, 5, 2, 7, 9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "edge"}, "needs a column to predict"),
        ({"task": "edge", "label": "x", "regress": True}, "row 40.*'many'.*a label is a number"),
        ({"task": "edge", "label": "x", "label_delay": -1}, "must count snapshots"),
        ({"link_features": "x"}, "row 40.*'many'.*the feature is a number"),
        ({"link_features": "time", "time": "time"}, "cannot be a value"),
        ({"regress": True}, "apply to labels"),
        ({"label": "x"}, "--task edge"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        load_tables(RING | {"x": [*range(39), "many"]}, **options)


@pytest.mark.parametrize("spell", [";".join, " | ".join, json.dumps])
def test_a_list_becomes_a_feature_for_each_item(spell):
    tags = [spell(each) for each in (["a", "b"], ["b"], ["c", "a"], ["late", "a"])]
    graph = load_tables(RING, {"id": ["n0", "n1", "n2", "n40"], "tags": tags}).graph
    assert graph.features.names == ("tags=a", "tags=b", "tags=c")
    assert [features(graph, node).tolist() for node in ("n0", "n40")] == [[1, 1, 0], [1, 0, 0]]


def test_a_list_of_ends_becomes_a_link_for_each(file):
    text = "from,to,year,size\na,b; c;,2001,1\nb,c,2002,2\nc,,2003,3\nc,a;b,2003,4\na,b,2004,5\n"
    data = load_tables(file(text), link_features="size")
    assert data.graph.node_ids == ["a", "b", "c"]
    assert data.graph.events.edge_index.tolist() == [[0, 0, 1, 2, 2, 0], [1, 2, 2, 0, 1, 1]]
    assert data.graph.events.values.flatten().tolist() == [1, 1, 2, 4, 4, 5]
    assert read_queries([("a", "b;c")], saved(data.schema), data.graph, pairs=True).nodes.tolist() == [[0, 0], [1, 2]]
    assert "a;b" in load_tables(file(text), list_sep="none").graph.node_ids
    with pytest.raises(InputError, match="line 6.*'x'"):
        load_tables(file(text.replace(",5", ",x")), link_features="size")


def test_ids_with_a_bar_stay_whole_or_are_asked_about():
    ends = {"source": [f"auth0|{i}" for i in range(40)], "target": [f"auth0|{i + 1}" for i in range(40)]}
    assert load_tables(RING | ends).graph.num_nodes == 41
    with pytest.raises(InputError, match="one id or a list.*--list-sep"):
        load_tables(RING | {"target": [f"{i % 5}|{i % 7}" for i in range(40)]})


def test_free_text_is_fitted_on_the_training_part():
    def texts(late):
        subjects = ["graph neural networks; learning on nodes", "protein folding in living cells"]
        return [f"paper {i} about {subjects[i % 2]}" + late * (i > 30) for i in range(41)]

    ids = [f"n{i}" for i in range(41)]
    data, other = (load_tables(RING, {"id": ids, "title": texts(late)}) for late in ("", " quantum protein"))
    assert data.schema == other.schema
    assert (
        features(data.graph, "n0") @ features(data.graph, "n2")
        > 0.9
        > features(data.graph, "n0") @ features(data.graph, "n1")
    )
    graph, _ = update_history(data.graph, saved(data.schema), nodes={"id": ["x", "y"], "title": [texts("")[0], "zzz"]})
    assert np.array_equal(features(graph, "x"), features(data.graph, "n0"))
    assert np.isnan(features(graph, "y")).all()
