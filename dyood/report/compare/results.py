"""A comparison's results: for a terminal, and as results.csv, results.tex and report.html."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from dyood.atomic import write_atomically
from dyood.data.dataset import Dataset
from dyood.data.tables.output import write_table
from dyood.registry import TASKS
from dyood.report.compare.figures import Figures
from dyood.report.compare.folder import GRID, LATEX, LATEX_MARK, REPORT, TABLE, TITLE, check_results_replaceable
from dyood.report.compare.standings import PART_NAMES, Spread, Standing, choose_standings, every_point, verdicts
from dyood.report.compare.studies import Studies
from dyood.report.compare.trials import Outcome
from dyood.report.page import write_page
from dyood.tasks import Task
from dyood.tasks.intervals import as_record, as_text, bounds


@dataclass(frozen=True)
class Comparison:
    """The outcome of every run. ``standings`` has each method at the point of the grid that validation chose."""

    dataset: Dataset
    outcomes: Sequence[Outcome]

    @cached_property
    def standings(self) -> list[Standing]:
        return choose_standings(self.outcomes)

    @cached_property
    def studies(self) -> Studies:
        unit = 100 if self.task.in_percent else 1
        return Studies(every_point(self.outcomes), self.standings, self.parts, self.metric, unit)

    @property
    def has_grid(self) -> bool:
        return any(outcome.trial.point for outcome in self.outcomes)

    @property
    def parts(self) -> list[str]:
        return [part for part in PART_NAMES if part != "shifted" or self.dataset.shifted is not None]

    @property
    def task(self) -> type[Task]:
        return TASKS[self.dataset.task]

    @property
    def metric(self) -> str:
        return self.task.titles[self.task.main_metric()] + " in percent" * self.task.in_percent

    def failures(self) -> list[str]:
        return [f"{each.trial.path.relative_to('runs')} failed: {each.error}" for each in self.outcomes if each.error]

    def verdicts(self) -> dict[str, list[str]]:
        return {PART_NAMES[part]: list(verdicts(self.standings, part)) for part in self.parts[1:]}

    def protocol(self) -> str:
        seeds = sorted({outcome.trial.seed for outcome in self.outcomes})
        text = (
            f"{self.metric}: mean ± standard deviation over seeds {', '.join(map(str, seeds))}. Validation "
            "alone chose epochs and settings, and orders the rows. Time and added memory are means per run. "
            f"{self.task.titles_explained} Further columns are means, for the part to their left. The interval is "
            "how far the luck of that part's samples could move the mean; a gap has its own, on the same samples."
        )
        negatives = next((each.metrics["negatives"] for each in self.outcomes if "negatives" in each.metrics), None)
        return text + (f" All methods meet the same {negatives} negatives." if negatives else "")

    def table(self) -> list[list[str]]:
        """A header, then a row per method."""
        shown = dict(list(self.task.titles.items())[1:])
        names = [name for part in self.parts[1:] for name in (PART_NAMES[part], "95% interval", *shown.values())]
        header = ["method", "validation", *names, "seconds", "memory (MB)", "notes"]
        return [header, *(_row(standing, self.parts, shown) for standing in self.standings)]

    def text(self) -> str:
        """The table and the verdicts, for a terminal."""
        lines = [tabulate(self.table(), tablefmt="plain", disable_numparse=True), "", self.protocol()]
        for part, sentences in self.verdicts().items():
            lines += [f"{part}:", *(f"  {sentence}" for sentence in sentences)]
        return "\n".join(lines + self.failures())

    def rows(self) -> list[dict[str, Any]]:
        """One record per method and seed, as in results.csv."""
        return [self._record(outcome) for standing in self.standings for outcome in standing.outcomes]

    def grid_rows(self) -> list[dict[str, Any]]:
        """One record per method, point of the grid and seed, as in grid.csv. ``chosen`` is 1 for those of ``rows``."""
        kept = {outcome.trial.path for standing in self.standings for outcome in standing.outcomes}
        return [self._record(each) | {"chosen": int(each.trial.path in kept)} for each in self.outcomes]

    def _record(self, outcome: Outcome) -> dict[str, Any]:
        trial = outcome.trial
        record: dict[str, Any] = {"method": trial.name, "seed": trial.seed}
        record |= {part: outcome.score(part) for part in self.parts}
        others = *self.task.recorded, *list(self.task.titles)[1:]
        record |= {f"{part}_{name}": outcome.score(part, name) for part in self.parts[1:] for name in others}
        for part in self.parts[1:]:
            ends = as_record(self.task, outcome.estimates[part]) if part in outcome.estimates else {}
            record |= {f"{part}_{end}": ends.get(end) for end in ("low", "high")}
        record |= {name: outcome.metrics.get(name) for name in ("epochs", "best_epoch")}
        record |= {"seconds": outcome.seconds, "memory_mb": outcome.memory_mb, "settings": trial.point}
        return record | {"run": trial.path.as_posix(), "error": outcome.error}

    def write(self, out: Path) -> None:
        check_results_replaceable(out, self.has_grid)
        _write_records(self.rows(), out / TABLE)
        if self.has_grid:
            _write_records(self.grid_rows(), out / GRID)
        header, *rows = self.table()
        alignment = ["left", *["right"] * (len(header) - 2), "left"]
        latex = tabulate(rows, header, "latex", disable_numparse=True, colalign=alignment).replace("±", r"$\pm$")
        write_atomically(out / LATEX, f"{LATEX_MARK}{latex}\n".encode())
        figures = Figures(self.dataset, self.standings, self.parts[1:], self.metric)
        write_page(out / REPORT, "compare.html", TITLE, comparison=self, header=header, rows=rows, figures=figures)


def _write_records(records: Sequence[dict[str, Any]], path: Path) -> None:
    write_table({name: np.array([each[name] for each in records], object) for name in records[0]}, path)


def _row(standing: Standing, parts: Sequence[str], shown: Collection[str]) -> list[str]:
    runs, succeeded, cells = standing.outcomes, standing.succeeded, [standing.method]
    for part in parts:
        cells.append(_cell(standing, part, None, standing.simple))
        cells += [_interval(standing, part)] * (part != "validation")
        for metric in shown if part != "validation" else ():
            # A run that is older than a metric lacks it, and a mean of the other seeds would pass for that of all.
            complete = all(metric in run.metrics.get(part, {}) for run in succeeded)
            cells.append(_cell(standing, part, metric, exact=True) if complete else "-")
    seconds, memory = Spread.of(run.seconds for run in runs), Spread.of(run.memory_mb for run in runs)
    cells += [f"{seconds.mean:.1f}" if seconds else "-", f"{memory.mean:.0f}" if memory else "-"]
    notes = [
        "simple baseline" * standing.simple,
        runs[0].trial.point,
        "scored by an older dyood" * any(key not in run.metrics["test"] for run in succeeded for key in shown),
        f"{len(runs) - len(succeeded)} of {len(runs)} failed" * (len(succeeded) < len(runs)),
    ]
    return [*cells, ", ".join(filter(None, notes))]


def _cell(standing: Standing, part: str, metric: str | None, exact: bool) -> str:
    if (score := standing.score(part, metric)) is None:
        return "-"
    shown = score[: 1 if exact or score.deviation is None else 2]
    return " ± ".join(as_text(standing.task, each) for each in shown if each is not None)


def _interval(standing: Standing, part: str) -> str:
    if (estimate := standing.estimate(part)) is None or not np.isfinite(estimate.error):
        return "-"
    return " to ".join(as_text(standing.task, end) for end in bounds(standing.task, estimate))
