"""Runs of every method that dyood 0.1.0 saved. They stand for users' own, so they must never be regenerated."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from method_checks import small_dataset
from safetensors.torch import load_file

from dyood import Trainer, load_run, load_tables, train
from dyood.methods.registry import TRAINED, rules_for
from dyood.training.migrations import upgraded_checkpoint


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(Path(__file__).parent / "format_1/every-method.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    shutil.copytree(folder / "unfinished-batches", folder / "kept")
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize(
    "name", [f"{name}-{task}" for task in ("link", "node") for name in (*TRAINED, *rules_for(task))]
)
def test_every_method_opens_with_its_old_scores(released, name):
    folder, expected = released
    if name not in expected:
        pytest.skip("newer than format 1")
    table = load_run(folder / name, "cpu").predict(expected[name]["queries"])
    np.testing.assert_allclose(table.get("if_active", table["score"]), expected[name]["score"], atol=1e-5)


@pytest.mark.parametrize("name", ["unfinished", "unfinished-batches"])
def test_an_unfinished_run_goes_on_from_where_it_was(released, name):
    folder, expected = released[0] / name, released[1][name]
    done = len(load_file(folder / "checkpoint.safetensors")["log"])
    train(
        small_dataset(), "idida", settings=expected["settings"], out=folder, resume=True, device="cpu", progress=False
    )
    log = load_run(folder).log
    assert [epoch.loss for epoch in log[:done]] == expected["losses"][:done]
    # The later epochs draw other negatives than 0.1.0 did.
    assert [epoch.loss for epoch in log] == pytest.approx(expected["losses"], abs=0.05)
    assert [epoch.validation for epoch in log] == pytest.approx(expected["validation"], abs=0.02)
    assert json.loads((folder / "run.json").read_text())["format"] == 2


def test_an_unfinished_run_keeps_its_optimisers_state(released):
    saved = load_file(released[0] / "kept" / "checkpoint.safetensors")
    trainer = Trainer(small_dataset(), "idida", released[1]["unfinished-batches"]["settings"], device="cpu")
    trainer.load_state(upgraded_checkpoint(saved, trainer.learners))
    for old, new in (("momentum", "exp_avg"), ("second_moment", "exp_avg_sq")):
        moments = [trainer.optimiser.state[weight][new].flatten() for weight in trainer.trained]
        assert torch.equal(torch.cat(moments), saved[f"optimiser.{old}"])


def test_links_appended_to_a_run_without_exact_times_keep_theirs(released):
    run = load_run(released[0] / "erm-link")
    events = run.with_history(append={"source": ["1"], "target": ["2"], "time": [5.5]}).graph.events
    assert events.exact_time[:-1].isnan().all()
    assert events.exact_time[-1] == 5.5


def test_a_run_keeps_each_links_exact_time_and_direction(tmp_path):
    times = [step / 4 for step in range(40)]
    rows = {
        "source": [f"n{7 - i % 7}" for i in range(40)],
        "target": [f"n{i * i % 11 + 8}" for i in range(40)],
        "time": times,
    }
    train(load_tables(rows, every=1), "recency", out=tmp_path, progress=False)
    graph = load_run(tmp_path).graph
    assert graph.events.exact_time.tolist() == times
    assert [graph.node_ids[node] for node in graph.events.edge_index[0]] == rows["source"]


def test_values_stay_with_their_links():
    graph = small_dataset().graph
    ends, time, values = torch.tensor([[1, 3, 0], [0, 3, 1]]), torch.tensor([2, 0, 2]), torch.tensor([[5.0], [6], [7]])
    graph = graph.replace(edge_index=ends, edge_time=time, values=values).replace(features=None)
    assert (graph.num_links, graph.events.values.tolist()) == (1, [[5], [7]])
