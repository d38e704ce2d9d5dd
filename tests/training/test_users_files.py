"""dyood writes only over what it wrote for that purpose, and takes no run for another."""

import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from method_checks import small_dataset

from dyood import InputError, Trainer, atomic, compare, load_run, train
from dyood.data.timeline import Timeline
from dyood.methods import registry
from dyood.report.shift import shift_report
from dyood.training import folder, pipeline

pytestmark = pytest.mark.usefixtures("command_line_wording")


def quick(out, method="erm", data=None, **options):
    return train(data or small_dataset(), method, settings={"epochs": 4}, out=out, progress=False, **options)


def compared(out, methods=()):
    return compare(small_dataset(), methods, out=out, seeds=1, settings={"epochs": 2}, progress=False)


def contents(path):
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def write(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)


def in_epoch(patch, number, action):
    run_epoch = Trainer.run_epoch

    def disturbed(trainer):
        if len(trainer.log) + 1 == number:
            action()
        return run_epoch(trainer)

    patch.setattr(Trainer, "run_epoch", disturbed)
    patch.setattr(pipeline, "_CHECKPOINT_SECONDS", 0)


def interrupt():
    raise KeyboardInterrupt


def interrupted(start, epoch=3):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        in_epoch(patch, epoch, interrupt)
        start()


@pytest.mark.parametrize("description", [b'{"tool": "other"}', b'{"format": 1}', b"[1]", b"\xff", b""])
@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}])
def test_another_programs_run_json_does_not_make_a_run(tmp_path, description, options):
    write(tmp_path, theirs := {"run.json": description, "history/2020.csv": b"mine", "log.csv": b"mine"})
    with pytest.raises(InputError, match="not a dyood run"):
        quick(tmp_path, **options)
    assert contents(tmp_path) == theirs


def test_a_replacement_keeps_the_users_files_and_leaves_nothing_behind(tmp_path):
    quick(tmp_path)
    write(tmp_path, {"history/notes.txt": b"mine"})
    before = set(tmp_path.rglob("*"))
    quick(tmp_path, seed=1, overwrite=True)
    assert set(tmp_path.rglob("*")) == before and load_run(tmp_path).metrics["seed"] == 1


def test_an_interrupted_replacement_leaves_the_old_run_whole_and_resumes(tmp_path):
    old, unbroken = quick(tmp_path), quick(None, seed=1)
    before = contents(tmp_path)
    interrupted(lambda: quick(tmp_path, seed=2, overwrite=True))
    interrupted(lambda: quick(tmp_path, seed=1, overwrite=True))
    assert contents(tmp_path).items() >= before.items()
    assert load_run(tmp_path).log == quick(tmp_path, resume=True).log == old.log
    with pytest.raises(InputError, match="unfinished replacement"):
        quick(tmp_path, seed=1)
    with pytest.raises(InputError, match="seed: 1, not 2"):
        quick(tmp_path, seed=2, resume=True)
    begun = (tmp_path / folder.REPLACEMENT / "log.csv").read_text()
    assert quick(tmp_path, seed=1, resume=True).metrics == load_run(tmp_path).metrics == unbroken.metrics
    assert (tmp_path / "log.csv").read_text().startswith(begun) and contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("copied", [0, 2, 5])
def test_a_swap_that_is_cut_short_shows_the_new_run_and_is_completed_later(tmp_path, monkeypatch, copied):
    quick(tmp_path, "gae")
    names, written = contents(tmp_path).keys(), []

    def failing(path, content):
        if folder.REPLACEMENT not in path.parts:
            if len(written) == copied:
                interrupt()
            written.append(path)
        atomic.write_atomically(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "write_atomically", failing)
        quick(tmp_path, overwrite=True)
    shown = load_run(tmp_path)
    assert shown.method == shown.metrics["method"] == "erm"
    assert quick(tmp_path, resume=True).log == shown.log and contents(tmp_path).keys() == names


@pytest.mark.parametrize("first", [quick, compared])
def test_a_second_writer_is_refused(tmp_path, monkeypatch, first):
    refused = []

    def intrude():
        for second in (quick, lambda out: quick(out, overwrite=True), lambda out: quick(out, resume=True), compared):
            with pytest.raises(InputError, match="another dyood is writing"):
                second(tmp_path / "out")
            refused.append(second)

    in_epoch(monkeypatch, 1, intrude)
    first(tmp_path / "out")
    assert len(refused) >= 4 and contents(tmp_path / "out")


def test_a_killed_writer_leaves_no_lock(tmp_path):
    program = "import pathlib, sys, dyood.atomic as a\nwith a.locked(pathlib.Path(sys.argv[1])): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(InputError, match="another dyood is writing"):
            quick(tmp_path)
        holder.kill()
    assert quick(tmp_path).log == load_run(tmp_path).log


@pytest.mark.parametrize("finished", [False, True])
def test_resume_refuses_other_names_and_dates(tmp_path, finished):
    data = small_dataset()
    quick(tmp_path) if finished else interrupted(lambda: quick(tmp_path))
    graph, before = data.graph, contents(tmp_path)
    for cause, change in [
        ("node ids", {"graph": graph.replace(node_ids=[f"n{node}" for node in range(60)])}),
        ("class names", {"graph": graph.replace(labels=replace(graph.labels, classes=("x", "y", "z")))}),
        ("dates", {"schema": replace(data.schema, timeline=Timeline(origin=2000))}),
        ("dates", {"schema": replace(data.schema, timeline=Timeline(step=7))}),
        ("column names", {"schema": replace(data.schema, source="buyer")}),
    ]:
        with pytest.raises(InputError, match=f"cannot resume.*{cause}"):
            quick(tmp_path, data=replace(data, **change), resume=True)
    assert contents(tmp_path) == before


PLUGIN = """
import torch
import plugin_helper
from dyood import register_method
from dyood.methods import AttentionEncoder, Method, Objective

WEIGHTS = {"risk": torch.tensor(2.0)}
CALLS = []

def scaled(loss):
    CALLS.append(1)
    return loss * WEIGHTS["risk"]

class Base(Objective):
    power = 1

    @torch.enable_grad()
    def risk(self, model, batch):
        return super().forward(model, batch) ** self.power

class Own(Base):
    def forward(self, model, batch):
        return scaled(self.risk(model, batch)) + plugin_helper.offset()

register_method("own", Method(AttentionEncoder, Own))
"""
HELPER = "def offset():\n    return 0.5\n"


@pytest.fixture
def load_plugin(tmp_path, monkeypatch):
    """Runs the plugin as a new process would, after an edit."""
    monkeypatch.setattr(registry.METHODS, "added", {})
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write(tmp_path, {"plugin_helper.py": b""})
    monkeypatch.syspath_prepend(tmp_path)

    def load(old="", new="", name="dyood_plugin"):
        sys.modules.pop("plugin_helper", None)
        for file, text in (("plugin.py", PLUGIN), ("plugin_helper.py", HELPER)):
            (tmp_path / file).write_text(text.replace(old, new))
        runpy.run_path(str(tmp_path / "plugin.py"), run_name=name)

    yield load
    sys.modules.pop("plugin_helper", None)


def test_results_are_not_reused_after_a_plugin_is_edited(tmp_path, load_plugin):
    load_plugin()
    first = compared(tmp_path / "comparison", ["own"])
    interrupted(lambda: quick(tmp_path / "run", "own"))
    for edit in [
        (") + plugin", ") - plugin"),
        ("loss * W", "loss / W"),
        ("2.0", "3.0"),
        ("= 1\n", "= 2\n"),
        ("** self", "* self"),
        ("0.5", "0.6"),
    ]:
        load_plugin(*edit)
        with pytest.raises(InputError, match="other plugin code.*remove .*runs/own to train"):
            compared(tmp_path / "comparison", ["own"])
        with pytest.raises(InputError, match="other plugin code"):
            quick(tmp_path / "run", "own", resume=True)
    load_plugin("CALLS = []", "# A comment.\npower = 5\nCALLS = []", name="__main__")
    assert compared(tmp_path / "comparison", ["own"]).rows() == first.rows() and not first.failures()
    assert len(quick(tmp_path / "run", "own", resume=True).log) == 4
    load_plugin("2.0", "3.0")
    shutil.rmtree(tmp_path / "comparison/runs/own")
    assert not compared(tmp_path / "comparison", ["own"]).failures()


@pytest.mark.parametrize("name", ["results.csv", "results.tex", "report.html"])
def test_a_comparison_replaces_only_its_own_results(tmp_path, name):
    compared(tmp_path)
    write(tmp_path, {name: b"source,target,time\na,b,1\n"})
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} exists and is not part of a dyood comparison"):
        compared(tmp_path, ["gae"])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("names", [["runs/tensorboard/events"], ["runs/a/seed-0/run.json"], ["runs/a", "results.csv"]])
def test_a_folder_named_runs_does_not_make_a_comparison(tmp_path, names):
    write(tmp_path, theirs := dict.fromkeys(names, b"{}"))
    with pytest.raises(InputError, match="exists and is not"):
        compared(tmp_path)
    assert contents(tmp_path) == theirs


@pytest.mark.parametrize("epoch", [1, 2])
def test_an_interrupted_comparison_goes_on(tmp_path, epoch):
    interrupted(lambda: compared(tmp_path), epoch)
    assert not compared(tmp_path).failures()


def test_a_shift_report_replaces_only_a_shift_report(tmp_path):
    assert shift_report(small_dataset(), tmp_path / "shift") == shift_report(small_dataset(), tmp_path / "shift")
    compared(tmp_path / "comparison")
    write(tmp_path, {"mine/report.html": b"<!doctype html><title>Distribution shift</title>"})
    before = contents(tmp_path)
    for name in ("comparison", "mine"):
        with pytest.raises(InputError, match="report.html exists and is not"):
            shift_report(small_dataset(), tmp_path / name)
    with pytest.raises(InputError, match="report.html exists and is not"):
        compared(tmp_path / "shift")
    assert contents(tmp_path) == before
