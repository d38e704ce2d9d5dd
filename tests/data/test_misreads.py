"""Made-up tables that invite a wrong guess. Each gives its right value, or an error that says what settles it."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.cli.options import load_data
from dyood.data import Schema, load_tables, read_queries, update_history, write_table
from dyood.data.tables.output import check_writable
from dyood.data.tables.queries import read_later_links
from dyood.data.tables.spelling import escaped, unescaped
from dyood.errors import InputError

pytestmark = pytest.mark.usefixtures("command_line_wording")

FAULTS = Path(__file__).parent / "faults"
MEMBERS = "members_links.csv --nodes members_"
ELLIPTIC = "elliptic_edgelist.csv --nodes elliptic_nodes.csv --task node --label class"


@pytest.fixture(autouse=True)
def among_the_tables(monkeypatch):
    monkeypatch.chdir(FAULTS)


def load(arguments):
    app = typer.Typer()
    app.command()(load_data)
    return app(shlex.split(arguments), standalone_mode=False)


@pytest.fixture(scope="module")
def monthly():
    return load_tables(FAULTS / "links.csv", every="month")


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def same(first, second):
    return first.node_ids == second.node_ids and first.keys.equal(second.keys)


def features_of(graph, node, time=0):
    return graph.features.at(torch.tensor([graph.node_ids.index(node)]), torch.tensor([time]))[0].numpy()


def dated(times, **options):
    return load_tables({"src": ["a"] * len(times), "dst": list(map(str, range(len(times)))), "t": times}, **options)


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ("sociopatterns_tij.dat --time 0 --every 3600", (12, None, 56, 6)),
        ("recbole.inter --every month --bipartite", (19, 8, 48, 6)),
        ("split_date.dat --src 0 --dst 1 --bipartite --time year,month,day --every month", (20, ..., 72, 24)),
        ("float_ids.csv", (10, None, 44, 6)),
        ("quote.tsv", (24, None, 12, 12)),
        ("jodie.csv --bipartite --every 86400", (14, 8, 45, 6)),
        ("r_write_table.txt", (10, None, 47, 6)),
        ("movielens_ratings.dat --bipartite --every month", (19, 8, 45, 6)),
        ("blank_target.csv --every day", (10, None, 42, 6)),
        ("users_items.csv --bipartite --every day", (17, 8, 48, 6)),
        ("users_items.csv --no-bipartite --every day", (17, None, 48, 6)),
        (ELLIPTIC, (36, None, 30, 6)),
        (ELLIPTIC + " --time time_step", (36, None, 30, 6)),
        (MEMBERS + "text_features.csv", (24, None, 23, 6)),
    ],
)
def test_counts(arguments, counts):
    graph = load(arguments).graph
    sources = ... if counts[1] is ... else graph.num_sources
    assert (graph.num_nodes, sources, graph.num_links, graph.num_snapshots) == counts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sociopatterns_tij.dat", "--time"),
        ("source_channel.csv", "--src and --dst"),
        ("start_end.csv", "--src and --dst"),
        ("recbole.inter --every month", "two kinds.*--bipartite.*--no-bipartite"),
        ("recbole.inter --src 0 --dst 1 --time 3", "two kinds"),
        ("split_date.dat --src 0 --dst 1 --bipartite", "--time year,month,day"),
        ("split_date.dat --src 0 --dst 1 --bipartite --time month", "folds.*--time year,month,day"),
        ("period_month.parquet --bipartite", "periods.*--time-format"),
        ("yymmdd.csv", "line 2.*two digits.*--time-format"),
        ("sixties.csv", "line 2.*two digits.*--time-format"),
        ("mixed_ms_s.csv", "line 2.*1970.*--time-format"),
        ("elliptic_edgelist.csv", "--time"),
        ("--dataset demo --no-bipartite", "applies to tables"),
    ],
)
def test_questions(arguments, message):
    with pytest.raises(InputError, match=message):
        load(arguments)


@pytest.mark.parametrize(
    ("arguments", "reference"),
    [
        ("users_items.xlsx --bipartite --every day", "users_items.csv --bipartite --every day"),
        ("links.jsonl", "links.csv"),
        ("yymmdd.csv --time-format %y-%m-%d", "links.csv"),
    ],
)
def test_other_spellings_of_one_table(arguments, reference):
    data, expected = load(arguments), load(reference)
    assert same(data.graph, expected.graph)
    assert data.snapshot_names == expected.snapshot_names


@pytest.mark.parametrize("time_format", ["month-first", "%m/%d/%y"])
def test_the_sixties_stay_in_their_century(time_format):
    assert load_tables("sixties.csv", time_format=time_format).snapshot_names == list(map(str, range(1963, 1975)))


def test_a_zone_is_an_offset_and_no_abbreviation():
    for time_format in (None, "%Y-%m-%d %H:%M:%S %Z"):
        with pytest.raises(InputError, match="row 1.*zone.*--time-format"):
            dated([f"2024-06-0{day} 03:00:00 BST" for day in range(1, 6)], time_format=time_format)
    zoned = ["2024-06-01 00:30+01:00", "Sat, 01 Jun 2024 23:45:00 -0030", "2024-06-03 08:00:00 Asia/Tokyo"]
    data = dated([*zoned, "3 June 2024 12:10 AM"], every="day")
    assert (data.snapshot_names[0], data.graph.edge_time.tolist()) == ("2024-05-31", [0, 2, 2, 3])


@pytest.mark.parametrize("cell", ["2024-13-01", "5 March", "March", "Monday", "2024-02-30", "2024-03-01 25:00"])
def test_no_part_of_a_date_is_made_up(cell):
    with pytest.raises(InputError, match="row 5"):
        dated([*(f"2024-0{month}-20" for month in range(1, 5)), cell])


def test_quarters_in_two_columns():
    table = {"src": list("aaaa"), "dst": list("bcde"), "year": [2020, 2020, 2021, 2021], "quarter": [3, 4, 1, 2]}
    data = load_tables(table, time="year,quarter", every="quarter")
    assert data.snapshot_names == ["2020-Q3", "2020-Q4", "2021-Q1", "2021-Q2"]
    queries = read_queries(table, data.schema, data.graph, pairs=True)
    assert (queries.time.tolist(), list(queries.columns)) == ([0, 1, 2, 3], list(table))


def test_the_summary_counts_what_was_left_out():
    assert "3 rows without two nodes" in load("blank_target.csv --every day").summary()
    assert re.search("not read: start, end\n", load("start_end.csv --src caller --dst callee").summary())
    assert "not read: region\n" in load(MEMBERS + "text_features.csv --features posts").summary()


@pytest.mark.parametrize("name", ["nodes_pandas_index.csv", "nodes_id_second.csv"])
def test_row_numbers_are_no_ids(name):
    graph = load(f"links.csv --nodes {name}").graph
    assert (features_of(graph, "66")[-1], features_of(graph, "64")[-1]) == (86, 84)
    assert "column0" not in graph.features.names


def test_row_numbers_beside_ids_of_any_name(file):
    with pytest.raises(InputError, match="'column0'.*'who'.*'id'"):
        load_tables("links.csv", file(Path("nodes_pandas_index.csv").read_text().replace("customer_id", "who")))


def test_node_rows_are_dated_under_another_name(file):
    graph = load("links.csv --nodes nodes_ts.csv --every month").graph
    assert graph.features.names == ("spend",)
    np.testing.assert_equal([features_of(graph, "2", time)[0] for time in (1, 2)], [np.nan, 6])
    with pytest.raises(InputError, match="'updated' may date the rows.*--features"):
        load_tables("links.csv", file(Path("nodes_ts.csv").read_text().replace("timestamp", "updated")))
    assert load_tables("links.csv", {"id": [1, 2], "birth_year": [1980, 1991]}).schema.features == ("birth_year",)


def test_a_query_time_is_never_ignored(monthly):
    def times(table):
        return read_queries(table, monthly.schema, monthly.graph, pairs=True).time

    assert times("q_date.csv").tolist() == [10] * 3
    pair = {"source": [33], "target": [36]}
    assert times(pair | {"ts": [1731400000]}).tolist() == [10]
    assert times(pair | {"time_spent": [12], "note": ["may be"]}) is None
    for table in ("q_event_date.csv", pair | {"seen": [1731400000]}, pair | {"x": ["01/11/2024"]}):
        with pytest.raises(InputError, match="may date the rows; if so call it 'date'"):
            times(table)


def test_whole_floats_are_one_id_everywhere(file):
    data = load("float_ids.csv")
    assert same(data.graph, load_tables(pd.read_csv("float_ids.csv")).graph)
    for table in (file("source,target\n3.0,5\n"), [(3.0, 5)], [("3", "5.000e+00")]):
        queries = read_queries(table, data.schema, data.graph, pairs=True)
        assert [queries.graph.node_ids[node] for node in queries.nodes[:, 0]] == ["3", "5"]
    codes = [("250", "250.0", year) for year in range(4)] + [("250", "250.1", 0)]
    assert load_tables(codes).graph.node_ids == ["250", "250.0", "250.1"]


def test_an_older_run_keeps_its_spelling_of_ids(monthly, file):
    graph = monthly.graph.replace(node_ids=["3.0", "'@x", *monthly.graph.node_ids[2:]])
    assert read_queries(file("source,target\n3.0,'@x\n"), monthly.schema, graph, pairs=True).nodes.tolist() == [
        [0],
        [1],
    ]


@pytest.mark.parametrize(
    ("arguments", "count"),
    [(MEMBERS + "null_label.csv --task node --label expert", 21), (ELLIPTIC + " --missing unknown", 18)],
)
def test_a_missing_label_is_no_class(arguments, count):
    labels = load(arguments).graph.labels
    assert (len(labels.node), len(labels.classes)) == (count, 2)


def test_later_tables_are_read_with_the_runs_settings(file):
    links = file("".join(f"a,1~b,{year}~{year}\n" for year in range(2000, 2005)), "links.txt")
    data = load_tables(links, file("id;x;y\na,1;0,5;-99\nb,2000;1.200;3\n"), sep="~", missing="-99")
    np.testing.assert_equal(features_of(data.graph, "a,1"), [0.5, np.nan])
    schema = Schema.from_dict(json.loads(json.dumps(data.schema.to_dict())))
    assert schema == data.schema
    graph, _ = update_history(data.graph, schema, nodes=file("id~x~y\na,1~2.500~-99.0\n"))
    np.testing.assert_equal(features_of(graph, "a,1"), [2500, np.nan])
    assert read_queries(file("a,1~b,2000\n"), schema, graph, pairs=True).nodes.tolist() == [[0], [1]]


def test_points_beside_decimal_commas_mark_thousands(file):
    assert features_of(load("links.csv --nodes nodes_euro.csv").graph, "2").tolist() == [1200, 0.25]
    with pytest.raises(InputError, match="line 3.*thousands"):
        load_tables("links.csv", file("id;x\n1;950\n2;1.200\n"))


def test_a_quote_swallows_no_rows(file):
    with pytest.raises(InputError, match="To be or not.*not closed"):
        load_tables(file(Path("quote.tsv").read_text().replace("\t", ",")))
    text = Path("quote.tsv").read_text().replace("or not\n", 'or\nnot"\n').replace('question"', "question")
    assert load_tables(file(text)).graph.num_links == 12


def test_categories_come_from_the_training_part():
    nodes = pd.read_csv("members_text_features.csv")
    nodes.loc[23, "region"] = "late"
    data = load_tables("members_links.csv", nodes)
    assert data.graph.features.names == ("posts", "region=north", "region=south", "region=west")
    assert features_of(data.graph, "m1").tolist() == [18, 0, 1, 0]
    assert np.isnan(features_of(data.graph, "m23")[1:]).all()
    schema = Schema.from_dict(json.loads(json.dumps(data.schema.to_dict())))
    graph, _ = update_history(
        data.graph, schema, nodes={"region": ["west", "moon"], "id": ["m1", "m2"], "posts": [1, 2]}
    )
    np.testing.assert_equal([features_of(graph, node) for node in ("m1", "m2")], [[1, 0, 0, 1], [2, *[np.nan] * 3]])


@pytest.mark.parametrize("texts", [[f"name {row}" for row in range(24)], ["$1,200", "$950"] * 12])
def test_free_text_and_amounts_are_no_categories(texts):
    with pytest.raises(InputError, match="row 1.*--features"):
        load_tables("members_links.csv", {"id": [f"m{row}" for row in range(24)], "x": texts})


def test_a_link_is_dated_by_its_later_node():
    nodes = {"id": list("abcde"), "year": [2003, 2000, 2001, 2002, 2000]}
    data = load_tables([("a", "b"), ("b", "c"), ("d", "c"), ("b", "e")], nodes)
    assert (data.graph.edge_time.tolist(), data.graph.edge_index[:, -1].tolist()) == ([0, 1, 2, 3], [0, 1])
    assert read_later_links([("e", "d")], data.schema, data.graph, nodes)[1].tolist() == [2002]
    with pytest.raises(InputError, match="--nodes"):
        read_later_links([("e", "d")], data.schema, data.graph)
    with pytest.raises(InputError, match="row 2.*'z'.*no time"):
        load_tables([("a", "b"), ("b", "z")], nodes)
    more = {"src": list("abdb"), "dst": list("bcce"), "round": [1, 2, 3, 4]}
    with pytest.raises(InputError, match="--time"):
        load_tables(more, nodes)
    assert same(load_tables(more, nodes, time="year").graph, data.graph)


@pytest.mark.parametrize("every", [None, "day", "month"])
@pytest.mark.parametrize("day", ["2031-06-01", "2025-11-03", "2014-06-01", "1970-01-01"])
def test_a_stray_time_is_refused_with_its_line(file, day, every):
    lines = Path("links.csv").read_text().splitlines(keepends=True)
    path = file("".join([*lines[:7], f"1,2,{day}\n", *lines[7:]]))
    with pytest.raises(InputError, match=f"line 8.*{day}.*far from"):
        load_tables(path, every=every)


def test_stray_times_in_later_tables(monthly):
    def read(*days):
        return read_later_links([("1", "2", day) for day in days], monthly.schema, monthly.graph)[1]

    assert len(read("2025-01-05", "2025-02-05", "2023-12-30")) == 3
    assert len(read(*["2025-06-01"] * 40)) == 40
    for days in (["2031-01-05"], ["2031-01-05"] * 2000, ["2025-01-05", "2026-01-05"], ["2025-01-05", "2015-01-05"]):
        with pytest.raises(InputError, match=f"{days[-1]}.*far from"):
            read(*days)


def test_a_stray_label():
    nodes = {"id": list(range(1, 25)), "date": [f"2024-{1 + row // 2:02}-01" for row in range(24)], "y": [0, 1] * 12}
    data = load_tables("links.csv", nodes, task="node", every="month")
    nodes["date"][4] = "2031-03-01"
    with pytest.raises(InputError, match="row 5.*far from"):
        load_tables("links.csv", nodes, task="node", every="month")
    with pytest.raises(InputError, match="row 5.*far from"):
        update_history(data.graph, data.schema, nodes=nodes)


def test_gaps_that_are_no_strays():
    assert dated([0, 1, 2, 3] * 10 + [300, 301] * 10).graph.num_snapshots == 302
    assert dated(list(range(1950, 2030, 10)) * 3 + [2030]).graph.num_snapshots == 81


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.TSV.gz", "out.parquet"])
def test_formulas_stay_text_and_come_back(monthly, tmp_path, name):
    ids = ["=1+10", "+A1", "-2+3", "@SUM(1)", "'=x", "'a", "-5", "a=b"]
    write_table({"source": np.array(ids), "target": np.array(ids[::-1], object), "=n": -np.ones(8)}, tmp_path / name)
    queries = read_queries(tmp_path / name, monthly.schema, monthly.graph, pairs=True)
    assert [queries.graph.node_ids[node] for node in queries.nodes[0]] == queries.columns["source"].tolist() == ids
    assert list(queries.columns) == ["source", "target", "=n"]
    if name == "out.csv":
        header, *rows = csv.reader((tmp_path / name).read_text().splitlines())
        assert [row[0] for row in rows] == ["'=1+10", "'+A1", "'-2+3", "'@SUM(1)", "''=x", "'a", "-5", "a=b"]
        assert (header[2], rows[0][2]) == ("'=n", "-1.0")
    if name == "out.parquet":
        assert pd.read_parquet(tmp_path / name)["source"].tolist() == ids


@settings(derandomize=True)
@given(st.text("'=+-@ \t\r\n1.a", max_size=5))
def test_escaping_can_be_undone(text):
    assert unescaped(escaped(text)) == text
    assert not re.match(r"[\t\r]|\s*[=@].", escaped(text))


def test_none_is_an_empty_cell(tmp_path):
    columns = {"name": ["a\r=1", None], "auc": [None, 0.5], "count": [3, None]}
    for name in ("out.csv", "out.parquet"):
        write_table(columns, tmp_path / name)
    assert (tmp_path / "out.csv").read_bytes() == b'name,auc,count\n"a\r=1",,3\n,0.5,\n'
    np.testing.assert_equal(pd.read_parquet(tmp_path / "out.parquet")["auc"].to_numpy(), [np.nan, 0.5])


@pytest.mark.parametrize("name", ["out.xlsx", "out.json", "out", "out.parquet.gz", ".", "table.csv/out.csv"])
def test_a_path_that_cannot_be_written_is_refused(file, tmp_path, name):
    file("kept")
    for write in (check_writable, lambda path: write_table({"a": np.ones(1)}, path)):
        with pytest.raises(InputError, match="cannot write"):
            write(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_spellings_of_one_id(monthly, file):
    rows = [("Ada B", "１２", 0), ("Ada\xa0B", "12", 1), ("é", "e\u0301x", 2), ("e\u0301", "12", 3), ("#N/A", "12", 3)]
    data = load_tables(rows)
    assert (data.graph.node_ids, data.graph.num_links) == (["12", "Ada B", "e\u0301x", "é"], 4)
    lines = Path("links.jsonl").read_text() + '{"source": NaN, "target": "x", "date": "2024-01-25"}\n'
    assert load_tables(file(lines, "links.jsonl"), every="month").graph.num_links == monthly.graph.num_links


def test_only_utf8_is_read(tmp_path):
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        (tmp_path / "links.csv").write_text("source,target,year\né,b,2020\n", encoding=encoding)
        with pytest.raises(InputError, match="not UTF-8"):
            load_tables(tmp_path / "links.csv")


def test_a_date_that_was_no_feature_is_not_asked_about_again():
    nodes = {"id": [1, 2], "joined": ["2024-03-01", "2024-04-01"], "x": [1, 2]}
    data = load_tables("links.csv", nodes, features="x")
    assert features_of(update_history(data.graph, data.schema, nodes=nodes)[0], "2").tolist() == [2]


@pytest.mark.parametrize(
    ("time_format", "cell"),
    [("date", "16 Jun 2024"), ("date", "16-Jun-24"), ("date", "2024Q2"), ("month-first", "6/1/24 3:05 PM")],
)
def test_a_schema_of_format_1_reads_its_spelling_of_times(monthly, time_format, cell):
    record = json.loads((FAULTS.parents[1] / "training/format_1/robust-links/run.json").read_text())["schema"]
    record["timeline"] |= {"origin": 648, "format": time_format}
    queries = read_queries([("1", "2", cell)], Schema.from_dict(record), monthly.graph, pairs=True)
    assert queries.time.tolist() == [3 if "Q" in cell else 5]
