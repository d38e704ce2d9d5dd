import gzip
import json
import os
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.data import Dataset, DynamicGraph, Schema, Split, load_tables
from dyood.errors import InputError

pytestmark = pytest.mark.usefixtures("command_line_wording")

ROWS = [("007", "7", 2019), ("NA", "#é", 2020), ("7", str(2**63 + 1), 2022), ("007", "NA", 2022)]
BODY = "".join(f"{a},{b},{t}\n" for a, b, t in ROWS)
CSV = "source,target,year\n" + BODY
COLUMNS = dict(zip(("source", "target", "year"), map(list, zip(*ROWS, strict=True)), strict=True))


def links(graph):
    pairs = zip(graph.edge_index.T.tolist(), graph.edge_time.tolist(), strict=True)
    return {(graph.node_ids[a], graph.node_ids[b], t) for (a, b), t in pairs}


EXPECTED = {(a, b, t - 2019) for a, b, t in ROWS}


@pytest.fixture
def file(tmp_path):
    def write(content, name="edges.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


SPELLINGS = {
    "plain": CSV,
    "tabs": CSV.replace(",", "\t"),
    "semicolons": CSV.replace(",", ";"),
    "spaces": CSV.replace(",", " "),
    "aligned": CSV.replace(",", "   "),
    "padded": CSV.replace(",", ", "),
    "mark": "\ufeff" + CSV,
    "double colons": CSV.replace(",", "::"),
    "crlf": CSV.replace("\n", "\r\n"),
    "mixed line ends": CSV.replace("\n", "\r\n", 2),
    "blank rows": CSV.replace("\n", "\n\n,,\n  \n"),
    "title": "Links, exported 2024\n\n" + CSV,
    "padded title": "Links,,\n" + CSV,
    "upper case": "SRC,Dst,YEAR\n" + BODY,
    "repeats": CSV + BODY,
    "gzip": gzip.compress(CSV.encode()),
    "no header": BODY,
    "comments": "% sym unweighted\n# 4 4\n" + BODY.replace(",", " "),
    "numbered header": "0,1,2\n" + BODY,
    "trailing separators": CSV.replace("\n", ",\n"),
    "quoted": '"' + CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_of_a_file_has_no_effect(file, name):
    data = load_tables(file(SPELLINGS[name]), directed=True)
    assert links(data.graph) == EXPECTED
    assert data.snapshot_names == ["2019", "2020", "2021", "2022"]


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, lambda _: ROWS])
def test_frames(make):
    assert links(load_tables(make(COLUMNS), directed=True).graph) == EXPECTED


def test_a_path_is_literal(tmp_path):
    (tmp_path / "year=1").mkdir()
    pd.DataFrame(COLUMNS).to_parquet(tmp_path / "year=1/a[1]*.parquet")
    pd.DataFrame(COLUMNS).assign(source="z").to_parquet(tmp_path / "year=1/a1.parquet")
    assert links(load_tables(tmp_path / "year=1/a[1]*.parquet", directed=True).graph) == EXPECTED
    with pytest.raises(InputError, match="cannot read"):
        load_tables(tmp_path / "*.csv")


@pytest.mark.parametrize("row", ["a,b", "a,b,2020,x", "a,b,2020,x,y", "a,b,", "a,b,soon", '"a,b,2020'])
def test_a_bad_row_is_reported_by_line(file, row):
    with pytest.raises(InputError, match="line 9"):
        load_tables(file(f"Title\n\n{CSV}\n{row}\n{BODY}"))


def test_a_bad_first_row_is_no_header(file):
    with pytest.raises(InputError, match="line 1"):
        load_tables(file("1,2\n" + BODY))


def test_ambiguous_columns_are_listed():
    with pytest.raises(InputError, match="source, target, year, date"):
        load_tables(COLUMNS | {"date": COLUMNS["year"]})


@pytest.mark.parametrize("header", ["kind,target,year", "source,target,weight"])
def test_no_column_stands_in_for_an_absent_one(file, header):
    with pytest.raises(InputError, match="name the column"):
        load_tables(file(header + "\n" + BODY.replace("20", "")))


def test_headerless_ratings(file):
    path = file("".join(f"{n},{n + 1},5,{1289241911.5 + n * 86400}\n" for n in range(5)))
    assert links(load_tables(path).graph) == links(load_tables(path, src="0", dst=1, time="3").graph)
    assert load_tables(path).graph.num_links == 5


def dated(times, **options):
    return load_tables({"src": ["a"] * len(times), "dst": list(map(str, range(len(times)))), "t": times}, **options)


STAMPS = pd.to_datetime(["2019-12-31 23:30", "2020-01-01 00:30", "2020-03-29 01:30", "2020-03-31 23:30"])
SECONDS = [int(stamp.timestamp()) for stamp in STAMPS]
PATTERNS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%Y%m%d", "%Y%m"]
PATTERNS += ["%Y-%m", "%b %d, %Y", "%d-%b-%Y", "%Y/%m/%d"]
TIMES = [list(STAMPS.strftime(pattern)) for pattern in PATTERNS]
TIMES += [SECONDS, [value * 1000 for value in SECONDS], STAMPS.to_numpy()]
TIMES += [list(STAMPS.tz_localize("UTC").tz_convert("Europe/Paris").astype(str))]


@pytest.fixture
def tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "TZ", "Asia/Tokyo")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("times", TIMES, ids=lambda times: str(times[0]))
def test_calendar_months_in_any_zone(tokyo, times):
    data = dated(times, every="month")
    assert data.graph.edge_time.tolist() == [0, 1, 3, 3]
    assert data.snapshot_names == ["2019-12", "2020-01", "2020-02", "2020-03"]
    assert Schema.from_dict(json.loads(json.dumps(data.schema.to_dict()))) == data.schema


def test_day_and_month_are_never_guessed():
    times = [f"0{day}/01/2020" for day in range(1, 5)]
    with pytest.raises(InputError, match="--time-format"):
        dated(times)
    assert dated(times, time_format="%d/%m/%Y").snapshot_names[-1] == "2020-01-04"
    assert dated(times, time_format="month-first").snapshot_names[-1] == "2020-04"


def test_steps():
    assert dated([0, 0.1, 0.2, 0.3], every=0.1).graph.edge_time.tolist() == [0, 1, 2, 3]
    assert dated(list(range(60))).graph.num_snapshots == 60
    with pytest.raises(InputError, match="limit"):
        dated(SECONDS, every=1)


def test_bipartite_ids_and_sides():
    edges = {"user": [1, 1, 2, 2], "film": [1, 2, 1, 3], "time": [0, 1, 2, 3]}
    graph = load_tables(edges, {"film": [1], "x": [5]}, dst="film", bipartite=True).graph
    assert (graph.node_ids, graph.num_sources, graph.features.node.tolist()) == (["1", "2", "1", "2", "3"], 2, [2])
    with pytest.raises(InputError, match="source or a target"):
        load_tables(edges, {"id": [1], "x": [5]}, bipartite=True)


def test_features_start_at_their_date(file):
    nodes = file("id;year;x\n7;2020;1,5\n7;2022;NA\nalone;;2\n", "nodes.csv")
    graph = load_tables(COLUMNS, nodes).graph
    values = graph.features.at(torch.full((4,), graph.node_ids.index("7")), torch.arange(4))
    np.testing.assert_equal(values[:, 0].numpy(), [np.nan, 1.5, 1.5, np.nan])
    assert "alone" in graph.node_ids


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,x\n7,red\nNA,1\n", "line 2.*'x'.*--missing"),
        ("id,x\n7,1\nTotal,1\n", "line 3.*sums"),
        ("id,x\n7,1\n7,2\n", "line 3"),
        ("id,x\nq,1\n", "no id"),
    ],
)
def test_bad_node_tables(file, nodes, message):
    with pytest.raises(InputError, match=message):
        load_tables(COLUMNS, file(nodes, "nodes.csv"))


def test_labels():
    nodes = {"id": ["NA", "7", "007"], "year": [None, 2018, 2023], "kind": ["c", "b", "a"], "x": [1, 2, 3]}
    data = load_tables(COLUMNS, nodes, task="node", label="KIND")
    labels = data.graph.labels
    assert (labels.classes, labels.time.tolist(), labels.target.tolist()) == (("b", "c", "a"), [5, 0, 2], [2, 0, 1])
    assert data.graph.features.names == ("x",)
    assert "first link" in data.summary()


def test_held_out_rows_leave_training_as_it_was(file):
    kept = "source,target,year,kind\n" + BODY.replace("\n", ",a\n") + "7,7,2020,a\n"
    data = load_tables(file(kept + "007,7,2019,b\n0,z,2001,b\n0,z,2024,b\n"), holdout="kind=b", directed=True)
    assert links(data.graph) == EXPECTED
    assert links(data.shifted) == {("007", "7", 0), ("0", "z", 0), ("0", "z", 5)}
    assert data.split == load_tables(file(kept)).split
    assert "1 self-links" in data.summary()
    assert "unused 2 (2023 to 2024)" in data.summary()


IDS = st.text('ab1#,;"é\n ', min_size=1, max_size=4).filter(lambda text: text == text.strip())


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(IDS, IDS, st.integers(0, 3)), max_size=12))
def test_every_row_of_a_file_arrives(tmp_path_factory, rows):
    rows = [*rows, ("p", "q", 0), ("p", "q", 3)]
    path = tmp_path_factory.mktemp("rows") / "edges.csv"
    pd.DataFrame(rows, columns=["src", "dst", "time"]).to_csv(path, index=False)
    graph = load_tables(path, directed=True, list_sep="none").graph
    assert links(graph) == {row for row in rows if row[0] != row[1]}


@settings(derandomize=True)
@given(st.integers(4, 500))
def test_default_split_covers_every_snapshot(count):
    split = Split.of(None, count)
    assert [*split.train, *split.validation, *split.test] == list(range(count))
    assert len(split.train) >= 2 and split.validation and split.test


@pytest.mark.parametrize("sizes", ["10,1,6", "1,1,1", "3,0,1", "0.5,0.1,0.1", "1,2", "a,b,c", "nan,1,1"])
def test_bad_splits(sizes):
    with pytest.raises(InputError, match="--split"):
        Split.of(sizes, 16)


def test_from_graph_checks_the_shifted_graph():
    graph = DynamicGraph(torch.tensor([[0], [1]]), torch.tensor([3]))
    with pytest.raises(InputError, match="num_nodes=2, got 3"):
        Dataset.from_graph(graph, shifted=graph.replace(num_nodes=3))
