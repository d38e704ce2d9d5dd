"""Folders that dyood 0.1.0 wrote. They stand for users' own, so they must never be regenerated.

The reports are cut off before their bodies.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from method_checks import community_graph

from dyood import InputError, compare, load_run, train
from dyood.data import Dataset
from dyood.data.timeline import Timeline
from dyood.report.shift import shift_report

pytestmark = pytest.mark.usefixtures("command_line_wording")

RELEASED = Path(__file__).parent / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
SETTINGS = {"epochs": 6, "width": 4, "layers": 1, "evolution": "H"}


def dataset(**options):
    return Dataset.from_graph(community_graph(nodes=30, links=30, features=False, **options), split=(4, 1, 1))


def evolvegcn(out, data=None, settings=SETTINGS, **options):
    return train(data or dataset(), "evolvegcn", settings=settings, out=out, device="cpu", progress=False, **options)


def assert_old_scores(run, name):
    columns = run.predict(EXPECTED["queries"])
    np.testing.assert_allclose(columns.get("if_active", columns["score"]), EXPECTED[name], atol=1e-4)


@pytest.mark.parametrize("name", ["evolvegcn-h", "dycil"])
def test_runs_of_methods_that_have_changed_give_their_old_scores(name):
    assert_old_scores(load_run(RELEASED / name), name)


def test_an_unfinished_run_resumes_as_the_model_that_it_was(tmp_path):
    out = shutil.copytree(RELEASED / "evolvegcn-h-unfinished", tmp_path / "run")
    later = replace(dataset(), schema=replace(dataset().schema, timeline=Timeline(origin=2000)))
    with pytest.raises(InputError, match="other dates"):
        evolvegcn(out, later, resume=True)
    with pytest.raises(InputError, match="unit_summaries: False, not True"):
        evolvegcn(out, settings=SETTINGS | {"unit_summaries": True}, resume=True)
    begun = (out / "log.csv").read_text()
    assert_old_scores(evolvegcn(out, resume=True), "evolvegcn-h")
    assert_old_scores(load_run(out), "evolvegcn-h")
    assert (out / "log.csv").read_text().startswith(begun)


def test_a_finished_run_refuses_other_ids_and_can_be_replaced(tmp_path):
    out = shutil.copytree(RELEASED / "evolvegcn-h", tmp_path / "run")
    with pytest.raises(InputError, match="other node ids"):
        evolvegcn(out, dataset(node_ids=[f"n{node}" for node in range(30)]), resume=True)
    assert_old_scores(evolvegcn(out, resume=True), "evolvegcn-h")
    evolvegcn(out, overwrite=True)
    assert load_run(out).settings["unit_summaries"]


def test_a_comparison_goes_on_with_one_model_for_all_seeds(tmp_path):
    out = shutil.copytree(RELEASED / "comparison", tmp_path / "comparison")
    shutil.copytree(RELEASED / "evolvegcn-h", out / "runs/evolvegcn/seed-0")
    comparison = compare(dataset(), ["evolvegcn"], out=out, seeds=2, settings=SETTINGS, progress=False)
    old, new = (load_run(out / f"runs/evolvegcn/seed-{seed}") for seed in (0, 1))
    assert not comparison.failures() and old.settings == new.settings
    assert_old_scores(old, "evolvegcn-h")
    assert all("evolvegcn" in (out / name).read_text() for name in ("results.csv", "results.tex", "report.html"))


def test_a_shift_report_is_replaced(tmp_path):
    assert "<body>" in shift_report(dataset(), shutil.copytree(RELEASED / "shift", tmp_path / "shift")).read_text()
