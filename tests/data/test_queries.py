import numpy as np
import pandas as pd
import pytest
import torch

from dyood import data as dd
from dyood.errors import InputError

EDGES = {"user": ["1", "1", "2", "2"], "item": ["1", "2", "1", "3"], "date": [f"2020-0{m}-15" for m in (1, 2, 3, 4)]}


@pytest.fixture(scope="module")
def data():
    nodes = {"item": ["1", "2", "3"], "x": [1.0, 2.0, None], "label": ["a", "b", "a"], "group": ["g", "h", "g"]}
    return dd.load_tables(EDGES, nodes, bipartite=True, task="node", environment="group")


def names(queries):
    return [[queries.graph.node_ids[node] for node in side] for side in queries.nodes.tolist()]


def test_pairs_keep_their_cells_and_add_new_nodes(data, tmp_path):
    (tmp_path / "q.csv").write_text("note,ITEM,user,date\nNA,2,007,2020-07-01\n,9,1,2020-01-31\n")
    queries = dd.read_queries(tmp_path / "q.csv", data.schema, data.graph, pairs=True)
    assert names(queries) == [["007", "1"], ["2", "9"]]
    assert queries.time.tolist() == [6, 0]
    assert queries.columns["note"].tolist() == ["NA", ""]
    assert queries.graph.features.at(queries.nodes[1, :1], queries.time[:1]).item() == 2
    assert queries.graph.has_links(torch.tensor([0]), queries.nodes[1, :1], 1).item()


@pytest.mark.parametrize(("table", "node"), [(["1"], 0), ({"user": [1]}, 0), ({"item": ["1"]}, 2)])
def test_single_nodes_know_their_side(data, table, node):
    assert dd.read_queries(table, data.schema, data.graph, pairs=False).nodes.tolist() == [[node]]


@pytest.mark.parametrize("text", ["1,2\n2,3\n", "user,item\n1,2\n2,3\n", "source target\n1 2\n2 3\n"])
def test_queries_with_and_without_a_header(data, tmp_path, text):
    (tmp_path / "q").write_text(text)
    assert names(dd.read_queries(tmp_path / "q", data.schema, data.graph, pairs=True)) == [["1", "2"], ["2", "3"]]


def test_ids_with_spaces_in_one_column(data, tmp_path):
    (tmp_path / "q").write_text("user\nAda Byron\nAlan Turing\n")
    assert names(dd.read_queries(tmp_path / "q", data.schema, data.graph, pairs=False)) == [
        ["Ada Byron", "Alan Turing"]
    ]


def test_query_times(data):
    assert dd.read_queries([("1", "1", 1593561600)], data.schema, data.graph, pairs=True).time.tolist() == [6]
    with pytest.raises(InputError, match="row 1.*before"):
        dd.read_queries([("1", "1", "2019-01-01")], data.schema, data.graph, pairs=True)


def test_update_keeps_origin_and_step(data):
    edges = {"user": ["new"], "item": ["2"], "date": ["2020-06-02"]}
    graph, _ = dd.update_history(
        data.graph, data.schema, edges=edges, replace_history=True, nodes={"item": ["2", "8"], "X": [7, 8]}
    )
    assert (graph.num_snapshots, graph.edge_time.tolist()) == (6, [5])
    assert [graph.node_ids[node] for node in graph.edge_index[:, 0]] == ["new", "2"]
    assert graph.features.at(graph.edge_index[1], graph.edge_time).item() == 7


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_written_tables_round_trip(tmp_path, name):
    columns = {'i"d': np.array(["007", "NA", 'a,"b"\n']), "score": np.array([1 / 3, 1e-300, 0.1])}
    dd.write_table(columns, tmp_path / name)
    options = {"dtype": {'i"d': str}, "keep_default_na": False, "converters": {"score": float}}
    frame = pd.read_parquet(tmp_path / name) if "parquet" in name else pd.read_csv(tmp_path / name, **options)
    assert frame.to_dict("list") == {key: values.tolist() for key, values in columns.items()}
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_saved_graph_is_the_same(data, tmp_path):
    graph = data.graph.replace(environment=torch.arange(4))
    dd.save_graph(graph, tmp_path)
    loaded = dd.load_graph(tmp_path)
    for name in ("node_ids", "num_sources", "num_snapshots", "keys", "environment"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(graph, name))
    for part in ("features", "labels"):
        for name, value in vars(getattr(graph, part)).items():
            np.testing.assert_array_equal(getattr(getattr(loaded, part), name), value)
    (tmp_path / "graph.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="cannot load"):
        dd.load_graph(tmp_path)


def test_pyg_both_ways(data):
    snapshots = dd.to_data_list(data.graph)
    again = dd.from_data_list(snapshots)
    assert again.keys.equal(data.graph.keys)
    for first, second in zip(snapshots, dd.to_data_list(again), strict=True):
        torch.testing.assert_close((first.x, first.y), (second.x, second.y), equal_nan=True)
    assert dd.from_temporal_data(dd.to_temporal_data(data.graph)).keys.equal(data.graph.keys)
