import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from method_checks import REAL_DATA

from dyood import load_run, load_tables, train
from dyood.cli import main

PROGRAM = [sys.executable, "-m", "dyood"]


@pytest.fixture
def dyood(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process and in an empty folder. Returns its exit status and output."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["dyood", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


def write_links(rows=20, years=5):
    ends = np.random.default_rng(0).choice(["007", "7", "NA", "=1+1", "é", str(2**63 + 1), *"abcdef"], (rows, 2))
    lines = [f"{a},{b},{2000 + i * years // rows}" for i, (a, b) in enumerate(ends)]
    Path("links.csv").write_text("\n".join(["Source,Target,Year", *lines]), encoding="utf-8")


def read(path):
    """The rows, without the apostrophe that keeps a spreadsheet from running a cell."""
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").replace("'=", "=").splitlines()))


def test_the_demo_learns(dyood):
    status, output = dyood("train --dataset demo --out run")
    assert status == 0
    assert output.startswith("nodes")
    assert json.loads(Path("run/metrics.json").read_text())["test"]["auc"] > 0.8


def test_twenty_rows_reach_both_reports(dyood):
    write_links()
    assert dyood("shift links.csv --out shift")[0] == 0
    status, output = dyood("compare links.csv --methods idida --seeds 2 --epochs 3 --grid lr=0.1,0.01 --out table")
    assert status == 0
    assert "linked_before" in output
    assert Path("shift/report.html").exists()
    assert Path("table/report.html").exists()


def test_ids_come_back_unchanged_in_every_kind_of_prediction(dyood):
    write_links(200)
    assert "historical negatives" in dyood("train links.csv --epochs 2 --set negatives=historical --out run")[1]
    assert dyood("predict run links.csv --out scores.csv")[0] == 0
    assert [{name: row[name] for name in ("Source", "Target", "Year")} for row in read("scores.csv")] == read(
        "links.csv"
    )
    assert dyood("predict run --embeddings --out z.csv")[0] == 0
    assert {row["id"] for row in read("z.csv")} == {row["Source"] for row in read("links.csv")}
    Path("who.csv").write_text("Source\nnewcomer\n")
    assert dyood("predict run who.csv --top-k 2 --out top.csv")[0] == 0
    assert [(row["Source"], row["rank"]) for row in read("top.csv")] == [("newcomer", "1"), ("newcomer", "2")]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "--dataset demo"),
        ("train missing.csv", "missing.csv"),
        ("train links.csv --method best", "no method 'best'"),
        ("train links.csv --set lr", "KEY=VALUE"),
        ("train links.csv --device tpu9", "--device"),
        ("train links.csv --seed -1", "seed must be"),
        ("train links.csv --out links.csv", "not a dyood run"),
        ("train --dataset demo --every month", "--every applies to tables"),
        ("predict nowhere links.csv", "not a dyood run"),
        ("predict run links.csv --repeats", "apply to --top-k"),
        ("predict run links.csv --out links.csv", "overwrite an input"),
    ],
)
def test_mistakes_get_one_clear_line(dyood, command, message):
    write_links()
    status, _ = dyood(command)
    assert status.startswith("error: ")
    assert message in status
    assert [path.name for path in Path().iterdir()] == ["links.csv"]


def test_predict_writes_over_its_own_unchanged_outputs_and_nothing_else(dyood):
    write_links(200)
    dyood("train links.csv --epochs 2 --out run")
    for out in ("scores.csv", "scores.csv", "edited.csv", "z.parquet", "z.parquet"):
        assert dyood(f"predict run links.csv --out {out}")[0] == 0
    Path("edited.csv").write_bytes(Path("edited.csv").read_bytes() + b"a,b,2004,1,1,2004,False\n")
    Path("mine.csv").write_bytes(Path("scores.csv").read_bytes())
    Path("alias.csv").symlink_to("run/weights.safetensors")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for out in ["edited.csv", "mine.csv", "alias.csv", "links.csv", *Path("run").rglob("*.*")]:
        assert "not an unchanged output" in dyood(f"predict run --embeddings --out {out}")[0]
    for use in ("scores.csv", "links.csv --append scores.csv", "--top-k 1 --candidates scores.csv"):
        assert "overwrite an input" in dyood(f"predict run {use} --out scores.csv")[0]
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("content", [None, b"", b"epoch\n1,2", b"epoch\n\n\xff\x00", b"a\nx,y,z,w\n"])
def test_a_damaged_log_does_not_stop_a_prediction(dyood, content):
    write_links(200)
    dyood("train links.csv --epochs 2 --out run")
    Path("run/log.csv").unlink() if content is None else Path("run/log.csv").write_bytes(content)
    assert dyood("predict run links.csv")[0] == 0


def test_newer_links_and_the_period_on_the_command_line(dyood):
    write_links(200)
    output = dyood("train links.csv --epochs 2 --out run")[1]
    assert "AUC" in output
    Path("new.csv").write_text("Source,Target,Year\na,z,2005\n")
    Path("newer.csv").write_text("Source,Target,Year\na,y,2005\n")
    Path("some.csv").write_text("Target\nb\nc\n")
    assert "--append" in dyood("predict run --top-k 1 --edges new.csv")[0]
    assert "for 2006" in dyood("predict run --embeddings --edges new.csv --replace-history")[1]
    output = dyood("predict run --top-k 1 --repeats --candidates some.csv --append new.csv --append newer.csv")[1]
    assert "14 rows for 2005" in output
    assert "2005 is plainly unfinished" in output
    assert {row["Target"] for row in read("scores.csv")} == {"b", "c"}
    assert "for 2003" in dyood("predict run --embeddings --at 2003")[1]


def test_a_figure_that_rests_on_one_node_says_so(dyood):
    Path("links.csv").write_text("source,target,year\n" + "".join(f"{i},{i + 1},{2000 + i // 4}\n" for i in range(23)))
    labels = [*"001000010000", *[""] * 7, "0", "", "", "", "0"]
    Path("nodes.csv").write_text("id,posts,expert\n" + "".join(f"{i},{i % 5},{y}\n" for i, y in enumerate(labels)))
    output = dyood("train links.csv --nodes nodes.csv --task node --label expert --epochs 2")[1]
    test = output[output.index("\ntest ") :]
    assert "1 node  accuracy" in test
    assert "majority's 1.0000" in test
    assert "rest on only 1 node" in test


def test_help_loads_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-P", "-X", "importtime", "-m", "dyood", "train", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--holdout" in result.stdout
    assert "torch" not in result.stderr
    assert "numpy" not in result.stderr


def test_a_killed_process_resumes_to_the_same_result(dyood):
    write_links(200)
    command = "train links.csv --method idida --epochs 150 --patience 150 --out "
    with subprocess.Popen([*PROGRAM, *(command + "killed").split()], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not Path("killed/checkpoint.safetensors").exists():
            time.sleep(0.005)
        process.kill()
    assert dyood(command + "killed --resume")[0] == dyood(command + "whole")[0] == 0
    for name in ("metrics.json", "weights.safetensors"):
        assert Path("killed", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason="needs the real data sets")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bitcoin-otc/soc-sign-bitcoinotc.csv", {"src": 0, "dst": 1, "time": 3, "directed": True}),
        ("collegemsg/CollegeMsg.txt", {}),
        ("movielens/ratings.csv", {"bipartite": True}),
    ],
)
def test_real_tables_go_from_file_to_predictions_in_a_new_process(tmp_path, name, options):
    live = train(load_tables(REAL_DATA / name, **options), settings={"epochs": 2}, out=tmp_path / "run", progress=False)
    queries = tmp_path / Path(name).name
    lines = (REAL_DATA / name).read_text().splitlines()
    queries.write_text("\n".join([lines[0], *lines[-200:]]))
    subprocess.run([*PROGRAM, "predict", "run", queries.name, "--out", "scores.csv"], cwd=tmp_path, check=True)
    scores = [float(row["score"]) for row in read(tmp_path / "scores.csv")]
    assert scores == load_run(tmp_path / "run").predict(queries)["score"].tolist()
    # A trained model's weights lie at other addresses, so a few of the calibration's logits round differently.
    assert scores == pytest.approx(live.predict(queries)["score"].tolist(), rel=1e-8)
