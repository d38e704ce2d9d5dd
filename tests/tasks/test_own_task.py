import csv
import random
import runpy
from pathlib import Path

import pytest

from dyood import InputError, compare, load_run, load_tables, train
from dyood.cli import app
from dyood.registry import TASKS

PLUGIN = str(Path(__file__).with_name("toy_task.py"))


@pytest.fixture(autouse=True)
def links(tmp_path, monkeypatch):
    """A hub has about twenty links a year, and the others one or two."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TASKS, "added", {})
    pick = random.Random(0).sample
    rows = [f"hub,n{node},{year}" for year in range(2010, 2020) for node in pick(range(30), 20)]
    rows += ["n{},n{},{}".format(*pick(range(30), 2), year) for year in range(2010, 2020) for _ in range(10)]
    Path("links.csv").write_text("\n".join(["source,target,year", *rows]))


def test_a_task_of_your_own_trains_saves_and_predicts():
    runpy.run_path(PLUGIN)
    run = train(load_tables("links.csv", task="degree"), settings={"epochs": 150, "cap": 10}, out="run", progress=False)
    assert run.log[run.metrics["best_epoch"] - 1].validation == min(epoch.validation for epoch in run.log)
    assert run.metrics["test"]["mae"] < 1
    table = load_run("run").predict(["hub", "n3"])
    assert table["links"].tolist() == pytest.approx([10, 1.3], rel=0.4, abs=1)
    assert table["period"].tolist() == ["2020", "2020"]


def test_the_command_line_takes_it_as_a_plugin(capsys):
    app(f"train links.csv --task degree --method gae --epochs 2 --plugin {PLUGIN}".split(), standalone_mode=False)
    assert "MAE" in capsys.readouterr().out
    TASKS.added.clear()
    with pytest.raises(InputError, match="no task 'degree'.*register_task"):
        load_run("run")
    Path("nodes.csv").write_text("id\nhub\n")
    app(f"predict run nodes.csv --plugin {PLUGIN}".split(), standalone_mode=False)
    assert next(csv.reader(Path("scores.csv").read_text().splitlines())) == ["id", "links", "period", "cold"]


def test_a_comparison_puts_the_lowest_error_first():
    runpy.run_path(PLUGIN)
    data = load_tables("links.csv", task="degree")
    result = compare(data, ["gae", "robust"], out="out", seeds=1, settings={"epochs": 20}, progress=False)
    errors = [row["validation"] for row in result.rows()]
    assert (len(errors), errors) == (3, sorted(errors))
