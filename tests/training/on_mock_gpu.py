"""Training and prediction on a pretend GPU. ``test_devices.py`` runs this file in a process of its own."""

import numpy as np
import pytest
import torch
from method_checks import community_graph, small_dataset
from mock_gpu import DEVICE, counts, mock_gpu

from dyood import Dataset, Trainer, load_run, load_tables, train
from dyood.methods.registry import TRAINED
from dyood.nn.augmentation import SpectralAugmentation

EAGER = {"eerm", "eagle", "dycil"}  # their steps have shapes that depend on the values


def losses_and_counts(data, method, memory=1 << 34, **settings):
    """Four epochs, of which the last is the first that only replays."""
    with mock_gpu(memory):
        trainer = Trainer(data, method, settings)
        for _ in range(4):
            counts.clear()
            trainer.run_epoch()
    assert trainer.model.device == DEVICE
    return [value for epoch in trainer.log for value in epoch[1:3]], counts.copy()


def rated(count=300, **options):
    rng = np.random.default_rng(0)
    source, step = rng.integers(24, size=count), rng.integers(1, 24, size=count)
    table = {"source": source, "target": (source + step) % 24, "time": np.arange(count) // 10}
    table |= {"stars": step % 5 + rng.random(count), "sign": np.where(step % 2, "good", "bad")}
    return load_tables(table, link_features="stars", directed=True, **{"every": "5", "split": "4,1,1"} | options)


@pytest.fixture(autouse=True)
def short_ascents(monkeypatch):
    monkeypatch.setattr("dyood.methods.span._STEPS", 2)
    monkeypatch.setitem(SpectralAugmentation.__init__.__kwdefaults__, "steps", 2)


def assert_replays_alike(data, method, **settings):
    replayed, counted = losses_and_counts(data, method, **settings)
    assert counted["replays"] >= 2
    assert (counted["uploads"], counted["reads"]) == (0, 1)
    assert replayed == pytest.approx(losses_and_counts(data, method, **settings, cuda_graph=False)[0], rel=3e-4)


@pytest.mark.parametrize("method", sorted(set(TRAINED) - EAGER - {"robust"}))
def test_an_epoch_is_replayed_without_an_upload_and_with_one_read(method):
    assert_replays_alike(small_dataset(), method)


@pytest.mark.parametrize(
    ("data", "method", "settings"),
    [
        (small_dataset(), "robust", {"steps": 2, "batch_size": 300}),
        (small_dataset(), "dspa", {"batch_size": 300, "flips": "uniform"}),
        (small_dataset(), "idida", {"swap_features": True}),
        (rated(environment="sign"), "vrex", {"encoder": "dspa"}),
        (small_dataset("node"), "robust", {"layers": 1}),
        (rated(), "robust", {"steps": 1}),
        (rated(task="edge", label="stars", regress=True), "idida", {"layers": 1}),
        (rated(task="edge", label="stars", regress=True), "robust", {}),
    ],
)
def test_so_are_other_tasks_and_mini_batches(data, method, settings):
    assert_replays_alike(data, method, **settings)


@pytest.mark.parametrize("method", sorted(EAGER))
def test_the_other_methods_train(method):
    losses, counted = losses_and_counts(small_dataset(), method)
    assert np.isfinite(losses).all()
    assert not counted["replays"]


def test_an_idida_epoch_takes_at_most_200_calls_without_replay():
    assert 100 < losses_and_counts(small_dataset(), "idida", cuda_graph=False)[1]["calls"] <= 200


def test_without_room_plans_and_facts_are_still_made_on_the_device():
    data, settings = (
        Dataset.from_graph(community_graph(features=False), split=(4, 1, 1)),
        {"batch_size": 300, "steps": 1},
    )
    losses, counted = losses_and_counts(data, "robust", memory=0, **settings)
    assert counted["uploads"] == 0
    assert losses == pytest.approx(losses_and_counts(data, "robust", **settings)[0])


def test_features_that_do_not_fit_are_streamed():
    losses, counted = losses_and_counts(small_dataset(), "erm", memory=0, batch_size=300, layers=1)
    assert counted["uploads"] > 0
    assert losses == pytest.approx(losses_and_counts(small_dataset(), "erm", batch_size=300, layers=1)[0])


@pytest.mark.parametrize(
    "options", [{}, {"task": "edge", "label": "sign"}, {"every": "event", "split": "0.7,0.15,0.15"}]
)
def test_a_saved_run_predicts_alike_on_both_devices(tmp_path, monkeypatch, options):
    monkeypatch.setattr("dyood.tasks.event.calibration._PAIRS", 64)
    monkeypatch.setattr("dyood.tasks.event.task._RANKED_PAIRS", 1)
    pairs = [("1", "2"), ("3", "9"), ("1", "unknown")]
    with mock_gpu():
        train(rated(**options), settings={"epochs": 1, "steps": 1}, out=tmp_path, progress=False)
        run = load_run(tmp_path)
        scores = run.predict(pairs)["score"]
    assert run.model.device == DEVICE
    torch.testing.assert_close(scores, load_run(tmp_path, "cpu").predict(pairs)["score"], atol=1e-4, rtol=1e-3)
