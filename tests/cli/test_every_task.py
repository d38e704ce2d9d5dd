"""The commands that follow training, on the tasks that the guides do not walk through."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dyood import load_run
from dyood.cli import app

TASKS = {
    "exact times": "--every event --link-features amount",
    "labels of links": "--every month --task edge --label kind",
    "numbers of links": "--every month --task edge --label amount --regress",
}


def dyood(line):
    assert not app(line.split(), standalone_mode=False)


@pytest.mark.parametrize("task", TASKS)
def test_a_run_predicts_explains_is_evaluated_and_updated(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, count = np.random.default_rng(0), 1200
    source, step = rng.integers(30, size=count), rng.integers(1, 4, size=count)
    links = pd.DataFrame({"source": source, "target": (source + step) % 30})
    links["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(count) * 7.3, "h")
    links["amount"], links["kind"] = source % 3 + rng.random(count), np.where(source % 2, "loan", "gift")
    known = links.date < "2024-11"
    links[known].to_csv("links.csv", index=False)
    links[~known].to_csv("later.csv", index=False)
    Path("pairs.csv").write_text("source,target\n1,2\n2,20\n")

    dyood(f"train links.csv {TASKS[task]} --epochs 3 --out run")
    dyood("predict run pairs.csv --append later.csv --out scores.csv")
    assert len(pd.read_csv("scores.csv")) == 2
    dyood("explain run pairs.csv --out reasons.csv")
    assert {"prediction", "link"} <= set(pd.read_csv("reasons.csv").kind)
    dyood("evaluate run --append later.csv --out evaluation")
    assert "stale" in json.loads(Path("evaluation/metrics.json").read_text())
    dyood("update run --append later.csv --out updated")
    assert len(load_run("updated").graph.events.edge_time) == count
