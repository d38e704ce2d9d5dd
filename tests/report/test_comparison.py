import csv
from dataclasses import replace

import pytest
from method_checks import small_dataset

from dyood import InputError, compare, load_run, register_method, write_table
from dyood.methods import AttentionEncoder, Method, Objective
from dyood.methods.registry import rules_for
from dyood.report.compare.results import Comparison
from dyood.report.compare.standings import choose_standings, verdicts
from dyood.report.compare.trials import Outcome, Trial, plan_trials
from dyood.tasks.intervals import Estimate


class Broken(Objective):
    def forward(self, model, batch):
        raise RuntimeError("<b>no</b> 100%")


register_method("broken", Method(AttentionEncoder, Broken))


def quick(out, methods, task="link", seeds=2, **options):
    return compare(
        small_dataset(task), methods, out=out, seeds=seeds, settings={"epochs": 3}, progress=False, **options
    )


@pytest.mark.parametrize("task", ["link", "node"])
def test_erm_and_the_rules_are_added_and_every_run_can_predict(tmp_path, task):
    quick(tmp_path, ["dida"], task)
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert sorted((row["method"], row["seed"]) for row in rows) == sorted(
        (method, seed) for method in ("dida", "erm", *rules_for(task)) for seed in "01"
    )
    for row in rows[::2]:
        assert 0 <= float(row["test"]) <= 1
        assert (
            len(load_run(tmp_path / row["run"]).predict([("1", "2")] if task == "link" else {"id": ["1"]})["score"])
            == 1
        )
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 3
    assert "Validation alone chose" in page
    assert r"$\pm$" in (tmp_path / "results.tex").read_text()


def test_a_failure_loses_nothing_and_a_second_call_goes_on(tmp_path):
    first = quick(tmp_path, ["broken"], seeds=1)
    assert first.failures() == ["broken/seed-0 failed: RuntimeError: <b>no</b> 100%"]
    assert "&lt;b&gt;no" in (tmp_path / "report.html").read_text()
    (kept,) = (row for row in first.rows() if row["method"] == "erm")
    written = (tmp_path / kept["run"] / "weights.safetensors").stat().st_mtime_ns
    assert kept in quick(tmp_path, ["dida"]).rows()
    assert (tmp_path / kept["run"] / "weights.safetensors").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="data, split or hold-out"):
        compare(replace(small_dataset(), shifted=None), [], out=tmp_path, settings={"epochs": 3})


@pytest.mark.parametrize(
    ("task", "scores", "header", "cells"),
    [
        (
            "link",
            {"auc": 0.9, "precision@10": 0.031, "recall@10": 0.2, "ndcg@10": 0.15},
            ["P@10", "R@10", "NDCG@10"],
            ["90.00", "3.10", "20.00", "15.00"],
        ),
        ("node", {"accuracy": 0.92, "macro_f1": 0.48, "auc": 0.55}, ["macro-F1", "AUC"], ["92.00", "48.00", "55.00"]),
    ],
)
def test_further_metrics_stand_beside_the_main_one_where_all_seeds_have_them(tmp_path, task, scores, header, cells):
    main, *others = scores
    (run,) = (each for each in quick(tmp_path, [], task, seeds=1).outcomes if each.trial.method == "erm")

    def scored(method, seed, keys):
        def part(name):
            return {"snapshots": run.metrics[name]["snapshots"], **{key: scores[key] for key in keys}}

        metrics = run.metrics | {name: part(name) for name in ("validation", "test", "shifted")}
        return replace(run, trial=replace(run.trial, method=method, seed=seed), metrics=metrics)

    comparison = Comparison(
        small_dataset(task), [scored("erm", 0, scores), scored("old", 0, [main]), scored("old", 1, scores)]
    )
    names, new, old = comparison.table()
    assert names[2:-3] == ["test", "95% interval", *header, "shifted", "95% interval", *header]
    assert [cell for cell in new[2:-3] if " to " not in cell] == 2 * cells and " to " in new[3]
    assert old[4 : 4 + len(others)] == ["-"] * len(others)
    assert (new[-1], old[-1]) == ("", "scored by an older dyood")
    comparison.write(tmp_path)
    for text in (comparison.text(), (tmp_path / "report.html").read_text()):
        assert all(each in text for each in header + cells)
    new, old, _ = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert float(new["test"]) == scores[main]
    assert [(float(new[f"shifted_{key}"]), old[f"test_{key}"]) for key in others] == [
        (scores[key], "") for key in others
    ]


def test_text_in_results_csv_is_written_as_in_any_other_table(tmp_path):
    failed = Outcome(Trial("erm", "", 0, {}), error="=1+10")
    Comparison(small_dataset(), [failed]).write(tmp_path)
    write_table({"error": ["=1+10"]}, tmp_path / "other.csv")
    (ours,), (other,) = (
        csv.DictReader((tmp_path / name).read_text().splitlines()) for name in ("results.csv", "other.csv")
    )
    assert ours["error"] == other["error"]


def test_names_stay_text_in_every_table_and_the_results_can_be_written_again(tmp_path):
    name = r"<b>[red]R&D_50%$\x :smile:"
    comparison = Comparison(small_dataset(), [Outcome(Trial(each, "", 0, {}), error="no") for each in (name, "1e3")])
    for _ in range(2):
        comparison.write(tmp_path)
    assert [line[: len(name)].strip() for line in comparison.text().splitlines()[1:3]] == [name, "1e3"]
    assert r"[red]R\&D\_50\%\$\textbackslash{}x" in (tmp_path / "results.tex").read_text()
    assert "<td>&lt;b&gt;[red]R&amp;D" in (tmp_path / "report.html").read_text()


def test_settings_go_to_the_methods_that_have_them():
    trials = plan_trials(
        ["dida"], "link", [0], {"dida.width": 8, "negatives": "uniform"}, {"intervention_weight": [1, 2]}
    )
    assert [(trial.method, trial.point) for trial in trials[:3]] == [
        ("dida", "intervention_weight=1"),
        ("dida", "intervention_weight=2"),
        ("erm", ""),
    ]
    assert [trial.settings["width"] for trial in trials[:3]] == [8, 8, 16]
    assert {trial.settings["negatives"] for trial in trials} == {"uniform"}
    with pytest.raises(InputError, match="has the setting widht"):
        plan_trials(["dida"], "link", [0], {"widht": 8}, {})
    with pytest.raises(InputError, match="same negatives"):
        plan_trials(["dida"], "link", [0], {}, {"negatives": ["active", "uniform"]})


def outcomes(method, tests, validation=0.5, point=""):
    return [
        Outcome(Trial(method, point, seed, {}), {"validation": {"auc": validation}, "test": {"auc": test}})
        for seed, test in enumerate(tests)
    ]


def test_the_grid_is_chosen_on_validation_only():
    runs = outcomes("erm", [0.9], 0.6, "lr=1") + outcomes("erm", [0.5], 0.7, "lr=2")
    assert [(row["settings"], row["test"]) for row in Comparison(small_dataset(), runs).rows()] == [("lr=2", 0.5)]


def test_the_grid_does_not_choose_rare_classes_away():
    points = {"lr=1": {"accuracy": 0.95, "macro_f1": 0.49}, "lr=2": {"accuracy": 0.9, "macro_f1": 0.7}}
    (chosen,) = choose_standings(
        Outcome(Trial("erm", key, 0, {}, "node"), {"validation": points[key]}) for key in points
    )
    assert chosen.outcomes[0].trial.point == "lr=2"


def test_the_report_does_without_a_runs_log_or_an_unscored_snapshot(tmp_path):
    runs = [replace(each, log=()) if each.trial.seed else each for each in quick(tmp_path, []).outcomes]
    runs[0].metrics["test"]["snapshots"].pop()
    Comparison(small_dataset(), runs).write(tmp_path)
    assert (tmp_path / "report.html").read_text().count("<img") == 3


@pytest.mark.parametrize(
    ("dida", "rule", "expected"),
    [
        ([0.81, 0.83], 0.9, ["A simple baseline wins: cosine leads dida by 8.00", "within the seeds' spread"]),
        (
            [0.9, 0.91],
            0.7,
            ["dida leads cosine by 20.50 points (more than", "dida leads erm by 9.50 points (more than"],
        ),
        ([0.9], 0.7, ["one seed cannot tell", "one seed cannot tell"]),
    ],
)
def test_verdicts_are_plain_about_small_gaps_and_winning_rules(dida, rule, expected):
    standings = choose_standings(outcomes("dida", dida) + outcomes("erm", [0.8, 0.82]) + outcomes("cosine", [rule]))
    for sentence, phrase in zip(verdicts(standings, "test"), expected, strict=True):
        assert phrase in sentence


@pytest.mark.parametrize(("error", "words"), [(0.1, "within the samples' interval"), (0.001, "and the samples' inte")])
def test_a_gap_must_also_exceed_the_luck_of_the_samples(error, words):
    runs = outcomes("dida", [0.9, 0.9]) + outcomes("erm", [0.8, 0.8])
    runs = [replace(each, estimates={"test": Estimate(each.score("test"), error**2)}) for each in runs]
    (sentence,) = verdicts(choose_standings(runs), "test")
    assert "by 10.00 ± " in sentence and words in sentence
