"""Which folders a comparison may write in, and which of their runs it may use."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from dyood.atomic import check_replaceable
from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.methods.settings import Settings
from dyood.report.compare.trials import Trial
from dyood.report.page import page_pattern
from dyood.training.folder import RunFolder
from dyood.training.identity import describe_data, describe_method

TABLE, GRID, LATEX, REPORT = "results.csv", "grid.csv", "results.tex", "report.html"
LATEX_MARK = "% Written by dyood compare, which replaces this file\n"
TITLE = "Comparison of methods"
_BEGINNINGS = {
    TABLE: r"method,seed,validation,test,.*,seconds,memory_mb,settings,run,error\n",
    # The second is how the first release began it.
    LATEX: LATEX_MARK + r"|\\begin\{tabular\}\{lr+l\}\n\\hline\n *method +& +validation & +test \(no shift\) & ",
    REPORT: page_pattern(TITLE),
}


def check_results_replaceable(out: Path, with_grid: bool) -> None:
    grid = {GRID: r"method,seed,validation,test,.*,settings,run,error,chosen\n"} if with_grid else {}
    for name, beginning in (_BEGINNINGS | grid).items():
        check_replaceable(out / name, beginning, "part of a dyood comparison")


def check_folder(out: Path, with_grid: bool) -> None:
    """Require a folder that is empty, or that a comparison has written in."""
    check_results_replaceable(out, with_grid)
    runs = (RunFolder(path) for pattern in ("runs/*/seed-*", "runs/*/*/seed-*") for path in out.glob(pattern))
    if any((out / name).exists() for name in _BEGINNINGS) or any(run.is_run() for run in runs):
        return
    # One that was stopped in its first epoch has left only empty folders under runs.
    if any(path.name != "runs" or path.is_file() for path in out.glob("[!.]*")) or any(
        path.is_file() for path in out.glob("runs/**/[!.]*")
    ):
        raise InputError(f"{out} exists and is not a dyood comparison; give --out a new or empty folder")


def continue_trials(out: Path, dataset: Dataset, trials: Sequence[Trial], given: Iterable[str]) -> list[Trial]:
    """Check the trials against the runs in ``out``.

    Where a saved run is older than a setting, all its seeds keep that setting's former value, unless it is ``given``.
    """
    named, former = {key.rpartition(".")[2] for key in given}, dict[tuple[str, str], Settings]()
    for trial in trials:
        pinned = {key.rpartition(".")[2] for key in trial.pinned}
        if found := RunFolder(out / trial.path).former_settings(trial.settings.keys() - named - pinned):
            former[trial.name, trial.point] = found
    trials = [replace(each, settings=each.settings | former.get((each.name, each.point), {})) for each in trials]
    data = describe_data(dataset)
    for trial in trials:
        wanted = describe_method(trial.method, trial.task, trial.seed, trial.settings) | data
        folder = RunFolder(out / trial.path)
        try:
            folder.destination(wanted, resume=True, overwrite=False)
        except InputError as error:
            advice = f". Choose another --out, or remove {folder.path.parent} to train those runs again"
            raise InputError(f"{error.args[0]}{advice * folder.is_run()}") from None
    return trials
