import shutil
from dataclasses import replace

import pytest
import torch
from after_checks import early_run, turning_graph, until, write_links
from method_checks import small_dataset

from dyood import Dataset, InputError, compare, evaluate, load_run, train, update
from dyood.cli import app
from dyood.data import Split
from dyood.training import folder
from dyood.training import run as run_module
from dyood.training.rounds import train_on


def files(path):
    return {each.relative_to(path): each.read_bytes() for each in path.rglob("*") if each.is_file()}


def same_weights(one, other):
    return all(map(torch.equal, one.model.state_dict().values(), other.model.state_dict().values()))


@pytest.mark.parametrize("task", ["link", "node"])
@pytest.mark.parametrize("turn", [6, 7])
def test_an_update_recovers_from_a_turn_even_in_the_last_snapshot(task, turn):
    graph = turning_graph(turn)
    old = early_run(graph, task)
    kept = {name: each.clone() for name, each in old.model.state_dict().items()}
    new = update(replace(old, graph=until(graph, 8)), progress=False)
    frozen, updated = (evaluate(replace(run, graph=graph)).board.during(range(8, 10))["model"] for run in (old, new))
    assert updated.value > frozen.value + 0.1
    assert new.metrics["learnt_through"] == "7" and new.settings == old.settings
    assert all(map(torch.equal, kept.values(), old.model.state_dict().values()))


@pytest.mark.parametrize("task", ["link", "node"])
def test_later_snapshots_have_no_effect_on_an_update(task):
    run = early_run(turning_graph(), task)
    assert same_weights(train_on(run, 8, {}), train_on(replace(run, graph=until(turning_graph(turn=8), 9)), 8, {}))


def test_the_command_stores_new_links_and_nodes_in_a_new_run(tmp_path, capsys, command_line_wording):
    graph, old, new = turning_graph(), tmp_path / "old", tmp_path / "new"
    early_run(graph, out=old)
    before, later = files(old), write_links(graph, tmp_path / "later.csv", range(6, 8))
    later.write_text(later.read_text() + "\nnewcomer,1,7")
    app(["update", str(old), "--append", str(later), "--out", str(new)], standalone_mode=False)
    assert "while held out" in capsys.readouterr().out
    assert files(old) == before and files(new).keys() == before.keys()
    answer = load_run(new).predict([("newcomer", "2")])
    assert (answer["period"][0], answer["cold"][0]) == ("8", False)
    assert same_weights(load_run(new), update(old, append=later, progress=False))
    for out, message in ((old, "already holds a run"), (tmp_path, "not a dyood run"), (later, "is a file")):
        with pytest.raises(InputError, match=message):
            update(old, out=out)
    with pytest.raises(InputError, match="all of its history.*--append"):
        update(new, out=tmp_path / "third")
    with pytest.raises(InputError, match="keeps the run's width"):
        update(old, settings={"width": 8})
    assert files(old) == before and not (tmp_path / "third").exists()


@pytest.mark.parametrize("in_place", [False, True])
def test_an_update_that_is_killed_at_any_write_leaves_a_whole_run(tmp_path, monkeypatch, in_place):
    """A copy of the disk before each write is what a kill there would leave."""
    graph, live = turning_graph(turn=6), tmp_path / "live"
    old = early_run(graph, out=live / "old")
    later, name, copies = write_links(graph, tmp_path / "later.csv", [6, 7]), "old" if in_place else "new", []

    def after_a_copy(path, content, write=folder.write_atomically):
        copies.append(shutil.copytree(live, tmp_path / f"killed{len(copies)}"))
        write(path, content)

    before, options = files(live / "old"), {"append": later, "overwrite": in_place, "progress": False}
    with monkeypatch.context() as patched:
        for module in (folder, run_module):
            patched.setattr(module, "write_atomically", after_a_copy)
        new = update(live / "old", out=live / name, **options)
    assert len(copies) >= 10 and not same_weights(old, new)
    for copy in copies:
        left = load_run(copy / "old")
        assert same_weights(left, {6: old, 8: new}[left.graph.num_snapshots])
        assert in_place or files(copy / "old") == before
    assert same_weights(update(copies[2] / "old", out=copies[2] / name, **options), load_run(copies[2] / name))


@pytest.mark.parametrize(
    ("sizes", "ends"),
    [
        ("9,1,0", (0, 9, 10, 10)),
        ("0.8,0.2,0", (0, 8, 10, 10)),
        ("3,1,2,2", (3, 4, 6, 8)),
        ((0.2, 0.5, 0.1, 0.2), (2, 7, 8, 10)),
    ],
)
def test_splits_without_a_test_or_with_a_later_start(sizes, ends):
    assert Split.of(sizes, 10) == tuple(map(range, ends, ends[1:]))


@pytest.mark.parametrize("sizes", ["9,0,1", "0,1,1", "2,0,1,1", "-1,5,1,1", "5,5,1,0", "1,1,1,1,1", "5,1", "5,1,0.5"])
def test_other_splits_are_refused(sizes):
    with pytest.raises(InputError, match="split"):
        Split.of(sizes, 10)


def test_training_without_a_test_says_how_far_the_weights_have_seen(tmp_path, capsys):
    links = write_links(turning_graph(), tmp_path / "links.csv", range(8))
    app(f"train {links} --split 2,5,1,0 --epochs 2 --out {tmp_path}/run".split(), standalone_mode=False)
    printed = capsys.readouterr().out
    assert "history only 2 (0 to 1)" in printed and "up to 6; dyood update trains on through 7" in printed
    assert "test" not in load_run(tmp_path / "run").metrics


def test_a_split_without_a_test_stays_so_before_an_unfinished_period():
    graph = turning_graph()
    graph = graph.with_events(graph.events.where(torch.arange(graph.ptr[9] + 3)))
    run = train(Dataset.from_graph(graph, split="2,7,1,0"), settings={"epochs": 1}, progress=False)
    assert run.metrics["split"] == {"train": [2, 8], "validation": [8, 9], "test": [9, 9]}
    assert update(run, progress=False).metrics["learnt_through"] == "8"


def test_callbacks_and_tensorboard_hear_every_epoch(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    heard, board = [], tmp_path / "board"
    options = {"settings": {"epochs": 3}, "progress": False, "tensorboard": board}
    options["callbacks"] = [lambda trainer: heard.append((trainer.method, len(trainer.log)))]
    run = train(small_dataset(), "dida", **options)
    assert heard == [("dida", 1), ("dida", 2), ("dida", 3)]
    logged = reader.EventAccumulator(str(board)).Reload().Scalars("validation")
    assert [each.value for each in logged] == pytest.approx([epoch.validation for epoch in run.log])
    compare(small_dataset(), [], out=tmp_path / "out", seeds=1, **options)
    assert ("erm", 3) in heard and any((board / "erm/seed-0").iterdir())
    with pytest.raises(InputError, match="callbacks must be a list"):
        train(small_dataset(), callbacks=print)


def test_other_containers_are_told_what_to_pass():
    pyg = pytest.importorskip("torch_geometric.data")
    ends = torch.arange(4)
    snapshot = pyg.Data(edge_index=ends.view(2, 2))
    for data, advice in [
        (pyg.TemporalData(src=ends, dst=ends + 1, t=ends), "from_temporal_data"),
        ([snapshot], "from_data_list"),
        (snapshot, "DynamicGraph.data.edge_index"),
        ("links.csv", "load_tables"),
    ]:
        with pytest.raises(InputError, match=advice):
            train(data)
