import json
from pathlib import Path

import numpy as np
import pytest
import torch
from method_checks import small_dataset

from dyood import InputError, Trainer, load_run, train
from dyood.training import pipeline

pytestmark = pytest.mark.usefixtures("command_line_wording")

FORMAT_1 = Path(__file__).parent / "format_1"
PAIRS = [("1", "4"), ("2", "9"), ("0", "stranger")]


def quick(out, task="link", method="idida", seed=0, settings=None, **options):
    settings = {"epochs": 8} | (settings or {})
    return train(small_dataset(task), method, settings=settings, seed=seed, out=out, progress=False, **options)


def test_a_reloaded_run_gives_the_same_scores_twice(tmp_path):
    live, loaded = quick(tmp_path), load_run(tmp_path)
    assert (loaded.metrics, loaded.log, loaded.settings) == (live.metrics, live.log, live.settings)
    for _ in range(2):
        assert np.array_equal(loaded.predict(PAIRS)["score"], live.predict(PAIRS)["score"])
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".json", ".safetensors", ".csv"}
    assert {"validation", "test", "shifted", "world_size"} <= set(json.loads((tmp_path / "metrics.json").read_text()))


@pytest.mark.parametrize("task", ["link", "node"])
@pytest.mark.parametrize("settings", [{"dropout": 0.2}, {"batch_size": 30}])
def test_an_interrupted_run_resumes_to_the_same_result(tmp_path, monkeypatch, task, settings):
    unbroken = quick(tmp_path / "unbroken", task, settings=settings)
    run_epoch = Trainer.run_epoch

    def interrupted(trainer):
        if len(trainer.log) == 5:
            raise KeyboardInterrupt
        return run_epoch(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", interrupted)
        patch.setattr(pipeline, "_CHECKPOINT_SECONDS", 0)
        with pytest.raises(KeyboardInterrupt):
            quick(tmp_path / "run", task, settings=settings)
    with pytest.raises(InputError, match="unfinished.*--resume"):
        load_run(tmp_path / "run")
    first_five = (tmp_path / "run/log.csv").read_text()
    resumed = quick(tmp_path / "run", task, settings=settings, resume=True)
    assert (tmp_path / "run/log.csv").read_text().startswith(first_five)
    assert resumed.metrics == unbroken.metrics
    assert [epoch[:3] for epoch in resumed.log] == [epoch[:3] for epoch in unbroken.log]
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)


def test_an_existing_run_is_kept_unless_asked(tmp_path):
    first = quick(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        quick(tmp_path)
    with pytest.raises(InputError, match="seed: 0, not 1"):
        quick(tmp_path, seed=1, resume=True)
    with pytest.raises(InputError, match="data, split or hold-out"):
        quick(tmp_path, "node", resume=True)
    with pytest.raises(InputError, match="multiple of heads"):
        quick(tmp_path, settings={"width": 7}, overwrite=True)
    assert quick(tmp_path, resume=True).log == first.log
    (tmp_path / "notes.txt").write_text("mine")
    quick(tmp_path, seed=1, overwrite=True)
    assert load_run(tmp_path).metrics["seed"] == 1
    assert (tmp_path / "notes.txt").exists()


def test_a_folder_of_other_files_is_never_used(tmp_path):
    (tmp_path / "log.csv").write_text("mine")
    for options in ({}, {"resume": True}, {"overwrite": True}):
        with pytest.raises(InputError, match="not a dyood run"):
            quick(tmp_path, **options)
    assert (tmp_path / "log.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors", "metrics.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    quick(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])
    with pytest.raises(InputError, match=f"{name} is missing or damaged"):
        load_run(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99.*upgrade"):
        load_run(tmp_path)


@pytest.mark.parametrize("name", ["robust-links", "robust-nodes", "idida-links", "dspa-links"])
def test_runs_saved_in_format_1_still_give_their_scores(name):
    """These folders stand for users' own, so they must never be regenerated."""
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[name]
    table = load_run(FORMAT_1 / name).predict(expected["queries"])
    scores = table.get("if_active", table["score"])
    np.testing.assert_allclose(scores, expected["score"], atol=1e-5)
