import csv

import pytest
from matplotlib.figure import Figure
from method_checks import small_dataset

from dyood import InputError, compare, load_run
from dyood.report.compare.results import Comparison
from dyood.report.compare.trials import Outcome, plan_trials


def scored(methods, grid, score):
    trials = [each for each in plan_trials(methods, "link", [0], {}, grid) if each.method == "dida"]
    parts = ("validation", "test", "shifted")
    outcomes = [Outcome(each, {part: {"auc": score(each.settings)} for part in parts}) for each in trials]
    return Comparison(small_dataset(), outcomes).studies


def test_a_methods_own_settings_come_before_shared_ones_and_the_grid():
    methods = ["dida", "dida:lr=0.5:time-size=0", "dida: lr=0.5 : time_size=0", "erm:encoder=dspa"]
    trials = plan_trials(methods, "link", [0], {"time_size": 4, "chunks": 2}, {"dida.lr": [1, 2]})[:5]
    assert [(each.name, each.point, each.settings["lr"], each.settings.get("time_size")) for each in trials] == [
        ("dida", "lr=1", 1, 4),
        ("dida", "lr=2", 2, 4),
        ("dida:lr=0.5:time_size=0", "", 0.5, 0),
        ("erm:encoder=dspa", "", 0.01, None),
        ("erm", "", 0.01, 4),
    ]
    assert trials[3].settings["chunks"] == 2
    assert trials[2].path.as_posix() == "runs/dida,lr=0.5,time_size=0/seed-0"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("dida:lr", "METHOD:KEY=VALUE"),
        ("lr=1", "METHOD:KEY=VALUE"),
        ("dida:lr=1:lr=2", "each key once"),
        ("dida:widht=8", "no setting 'widht'"),
        ("dida:negatives=uniform", "same negatives"),
    ],
)
def test_a_bad_entry_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        plan_trials([entry], "link", [0], {}, {})


def test_a_curve_holds_the_other_settings_at_their_chosen_values():
    studies = scored(["dida"], {"lr": [0.3, 0.1], "layers": [1, 2]}, lambda given: given["lr"] * given["layers"])
    studies.sensitivity(canvas := Figure(), "lr")
    curve, ring = canvas.axes[1].lines
    assert [label.get_text() for label in canvas.axes[1].get_xticklabels()] == ["0.1", "0.3"]
    assert curve.get_ydata() == pytest.approx([20, 60])
    assert ring.get_xydata()[0] == pytest.approx([1, 60])
    assert not studies.ablations


def test_bars_are_changes_from_the_plain_method():
    studies = scored(["dida:layers=1", "dida", "dida:layers=3"], {}, lambda given: given["layers"] / 10)
    studies.ablation(canvas := Figure(), "dida")
    assert [bar.get_width() for bar in canvas.axes[1].patches] == pytest.approx([0, -10, 10])
    assert not studies.curves


def test_every_entry_and_point_is_trained_kept_and_drawn(tmp_path):
    options = {"out": tmp_path, "seeds": 1, "settings": {"epochs": 2}, "grid": {"lr": [0.01, 0.1]}, "progress": False}
    (tmp_path / "grid.csv").write_text("mine")
    with pytest.raises(InputError, match=r"grid\.csv"):
        compare(small_dataset("node"), ["erm:layers=1"], **options)
    (tmp_path / "grid.csv").unlink()
    comparison = compare(small_dataset("node"), ["erm:layers=1"], **options)
    results, grid = (list(csv.DictReader((tmp_path / f).read_text().splitlines())) for f in ("results.csv", "grid.csv"))
    assert [(row["method"], row["settings"]) for row in grid[:4]] == [
        (method, f"lr={lr}") for method in ("erm:layers=1", "erm") for lr in (0.01, 0.1)
    ]
    assert {row["run"] for row in grid if row["chosen"] == "1"} == {row["run"] for row in results}
    assert [load_run(tmp_path / row["run"]).settings["layers"] for row in grid[:4]] == [1, 1, 2, 2]
    assert (tmp_path / "report.html").read_text().count("<img") == 5
    assert "erm:layers=1" in comparison.text()
