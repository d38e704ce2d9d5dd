"""Methods x seeds on one split, beside the untrained rules and the encoder with no penalty."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dyood.atomic import write_atomically
from dyood.checks import check_count
from dyood.data.dataset import Dataset
from dyood.data.tables.output import write_table
from dyood.errors import InputError
from dyood.methods.settings import Setting
from dyood.report import comparison_folder
from dyood.report.standings import PART_NAMES, Spread, Standing, choose_standings, verdicts
from dyood.report.trials import Outcome, plan_trials, run_trial
from dyood.training.devices import choose_device, gather_from_ranks, world
from dyood.training.folder import reserved

_LATEX = {char: rf"\{char}" for char in "&%$#_{}"} | {"±": r"$\pm$", "\\": r"\textbackslash{}"}
_LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
# Each task's metrics beside its main one: those that the table shows, under their names, and those only in results.csv.
_SHOWN = {
    "link": {"precision@10": "P@10", "recall@10": "R@10", "ndcg@10": "NDCG@10"},
    "node": {"macro_f1": "macro-F1", "auc": "AUC"},
}
_RECORDED = {"link": ("average_precision", "mrr", "hits@10"), "node": ("average_precision", "majority_accuracy")}
_MEANINGS = {
    "link": "P@10, R@10 and NDCG@10 are the precision, recall and NDCG of ten new partners among all known nodes.",
    "node": "Macro-F1, which chooses among settings, and AUC show whether rare classes are found.",
}


@dataclass(frozen=True)
class Comparison:
    """The outcome of every run. ``standings`` has each method at the point of the grid that validation chose."""

    dataset: Dataset
    outcomes: Sequence[Outcome]

    @cached_property
    def standings(self) -> list[Standing]:
        return choose_standings(self.outcomes)

    @property
    def parts(self) -> list[str]:
        return [part for part in PART_NAMES if part != "shifted" or self.dataset.shifted is not None]

    @property
    def metric(self) -> str:
        return "AUC" if self.dataset.task == "link" else "accuracy"

    def failures(self) -> list[str]:
        return [f"{each.trial.path.relative_to('runs')} failed: {each.error}" for each in self.outcomes if each.error]

    def verdicts(self) -> dict[str, list[str]]:
        return {PART_NAMES[part]: list(verdicts(self.standings, part)) for part in self.parts[1:]}

    def protocol(self) -> str:
        seeds = sorted({outcome.trial.seed for outcome in self.outcomes})
        text = (
            f"{self.metric} in percent: mean ± standard deviation over seeds {', '.join(map(str, seeds))}. Validation "
            "alone chose epochs and settings, and orders the rows. Time and added memory are means per run. "
            f"{_MEANINGS[self.dataset.task]} Those columns are means in percent, for the part to their left."
        )
        negatives = next((each.metrics["negatives"] for each in self.outcomes if "negatives" in each.metrics), None)
        return text + (f" All methods meet the same {negatives} negatives." if negatives else "")

    def table(self) -> list[list[str]]:
        """A header, then a row per method."""
        shown = _SHOWN[self.dataset.task]
        names = [name for part in self.parts[1:] for name in (PART_NAMES[part], *shown.values())]
        rows = [["method", "validation", *names, "seconds", "memory (MB)", "notes"]]
        for standing in self.standings:
            runs = standing.outcomes
            costs = Spread.of(run.seconds for run in runs), Spread.of(run.memory_mb for run in runs)
            failed = len(runs) - len(standing.succeeded)
            notes = [
                "untrained" * standing.untrained,
                runs[0].trial.point,
                "scored by an older dyood"
                * any(key not in run.metrics["test"] for run in standing.succeeded for key in shown),
                f"{failed} of {len(runs)} failed" * bool(failed),
            ]
            scores = []
            for part in self.parts:
                scores.append(_percent(standing.score(part), standing.untrained))
                scores += [_mean_of_all_seeds(standing, part, metric) for metric in shown if part != "validation"]
            cost_cells = [
                f"{cost.mean:.{digits}f}" if cost else "-" for cost, digits in zip(costs, (1, 0), strict=True)
            ]
            rows.append([standing.method, *scores, *cost_cells, ", ".join(filter(None, notes))])
        return rows

    def text(self) -> str:
        """The table and the verdicts, for a terminal."""
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        lines += ["", self.protocol()]
        for part, sentences in self.verdicts().items():
            lines += [f"{part}:", *(f"  {sentence}" for sentence in sentences)]
        return "\n".join(lines + self.failures())

    def rows(self) -> list[dict[str, Any]]:
        """One record per method and seed, as in results.csv."""
        return [self._record(outcome) for standing in self.standings for outcome in standing.outcomes]

    def _record(self, outcome: Outcome) -> dict[str, Any]:
        trial = outcome.trial
        record: dict[str, Any] = {"method": trial.method, "seed": trial.seed}
        record |= {part: outcome.score(part) for part in self.parts}
        others = *_RECORDED[self.dataset.task], *_SHOWN[self.dataset.task]
        record |= {f"{part}_{name}": outcome.score(part, name) for part in self.parts[1:] for name in others}
        record |= {name: outcome.metrics.get(name) for name in ("epochs", "best_epoch")}
        record |= {"seconds": outcome.seconds, "memory_mb": outcome.memory_mb, "settings": trial.point}
        return record | {"run": trial.path.as_posix(), "error": outcome.error}

    def write(self, out: Path) -> None:
        from dyood.report.comparison_page import write_comparison_page

        comparison_folder.check_results_replaceable(out)
        records = self.rows()
        columns = {name: np.array([record[name] for record in records], object) for name in records[0]}
        write_table(columns, out / comparison_folder.TABLE)
        write_atomically(out / comparison_folder.LATEX, _latex(self.table()).encode())
        write_comparison_page(self, out / comparison_folder.REPORT)


def compare(
    dataset: Dataset,
    methods: Sequence[str],
    *,
    out: str | Path,
    seeds: int | Sequence[int] = 3,
    settings: Mapping[str, Setting] | None = None,
    grid: Mapping[str, Sequence[Setting]] | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Comparison:
    """Run the methods, ``erm`` and the untrained rules, and write results.csv, results.tex and report.html in ``out``.

    Each run is saved under ``out/runs``. Calling this again goes on where it stopped, and may add methods or seeds. The
    ranks of torch.distributed, if it is initialised, share the runs out.

    Args:
        seeds: a number of seeds from 0, or the seeds themselves.
        settings: given to each method that has the key. ``"METHOD.KEY"`` addresses one method.
        grid: values to try for some keys. Each method keeps the combination with its best mean validation score:
            AUC for links, and macro-F1 for classes.
    """
    seeds = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    check_count(1, seeds=len(seeds))
    if empty := [key for key, values in (grid or {}).items() if not len(values)]:
        raise InputError(f"the grid has no values for {', '.join(empty)}")
    out, chosen_device, (rank, world_size) = Path(out), choose_device(device), world()
    trials = plan_trials(methods, dataset.task, seeds, settings or {}, grid or {})
    with reserved(out):
        comparison_folder.check_folder(out)
        trials = comparison_folder.continue_trials(out, dataset, trials, [*(settings or {}), *(grid or {})])
        gather_from_ranks(None)  # no rank writes before all have looked
        outcomes = []
        for trial in trials[rank::world_size]:
            outcomes.append(run_trial(dataset, trial, out, chosen_device, progress and world_size == 1))
            if progress and outcomes[-1].error:
                print(f"{trial.path} failed: {outcomes[-1].error}", file=sys.stderr)
        by_rank = gather_from_ranks(outcomes)
        comparison = Comparison(dataset, [by_rank[i % world_size][i // world_size] for i in range(len(trials))])
        if rank == 0:
            comparison.write(out)
    return comparison


def _percent(score: Spread | None, exact: bool) -> str:
    if score is None:
        return "-"
    return f"{100 * score.mean:.2f}" + ("" if exact or score.deviation is None else f" ± {100 * score.deviation:.2f}")


def _mean_of_all_seeds(standing: Standing, part: str, metric: str) -> str:
    """A run that is older than a metric lacks it, and a mean of the other seeds would pass for that of all."""
    if any(metric not in outcome.metrics.get(part, {}) for outcome in standing.succeeded):
        return "-"
    return _percent(standing.score(part, metric), exact=True)


def _latex(table: list[list[str]]) -> str:
    header, *body = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in table)
    columns = "l" + "r" * (len(table[0]) - 2) + "l"
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )
