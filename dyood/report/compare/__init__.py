"""Methods x seeds on one split, beside the simple baselines and the encoder with no penalty."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from dyood.checks import check_count
from dyood.data.dataset import Dataset, as_dataset
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.methods.settings import Setting
from dyood.report.compare.folder import check_folder, continue_trials
from dyood.report.compare.results import Comparison
from dyood.report.compare.trials import plan_trials, run_trial
from dyood.training.devices import choose_device, gather_from_ranks, world
from dyood.training.folder import reserved
from dyood.training.listeners import Callback, check_listeners


def compare(
    dataset: Dataset | DynamicGraph,
    methods: Sequence[str],
    *,
    out: str | Path,
    seeds: int | Sequence[int] = 3,
    settings: Mapping[str, Setting] | None = None,
    grid: Mapping[str, Sequence[Setting]] | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    tensorboard: str | Path | None = None,
) -> Comparison:
    """Run the methods, ``erm`` and the simple baselines; write results.csv, results.tex and report.html in ``out``.

    Each run is saved under ``out/runs``. Calling this again goes on where it stopped, and may add methods or seeds. The
    ranks of torch.distributed, if it is initialised, share the runs out.

    Args:
        methods: names, each of which may bring settings of its own, as in ``"idida:environment_weight=0:layers=1"``.
            A method may so be listed several times.
        seeds: a number of seeds from 0, or the seeds themselves.
        settings: given to each method that has the key. ``"METHOD.KEY"`` addresses one method.
        grid: values to try for some keys. Each method keeps the combination with its best mean validation score:
            the task's main metric, or macro-F1 for classes. grid.csv has every combination.
        callbacks: functions to call with each run's :class:`Trainer` after each epoch.
        tensorboard: a folder for TensorBoard logs, with one for each run.
    """
    dataset = as_dataset(dataset)
    check_listeners(callbacks, tensorboard)
    if not dataset.split.test:
        raise InputError("a comparison needs test snapshots, but --split gives none")
    seeds = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    check_count(1, seeds=len(seeds))
    if empty := [key for key, values in (grid or {}).items() if not len(values)]:
        raise InputError(f"the grid has no values for {', '.join(empty)}")
    out, chosen_device, (rank, world_size) = Path(out), choose_device(device), world()
    trials = plan_trials(methods, dataset.task, seeds, settings or {}, grid or {})
    with reserved(out):
        check_folder(out, with_grid=any(trial.point for trial in trials))
        trials = continue_trials(out, dataset, trials, [*(settings or {}), *(grid or {})])
        gather_from_ranks(None)  # no rank writes before all have looked
        outcomes = []
        for trial in trials[rank::world_size]:
            log = None if tensorboard is None else tensorboard / trial.path.relative_to("runs")
            shown = progress and world_size == 1
            outcomes.append(
                run_trial(dataset, trial, out, chosen_device, progress=shown, callbacks=callbacks, tensorboard=log)
            )
            if progress and outcomes[-1].error:
                print(f"{trial.path} failed: {outcomes[-1].error}", file=sys.stderr)
        by_rank = gather_from_ranks(outcomes)
        comparison = Comparison(dataset, [by_rank[i % world_size][i // world_size] for i in range(len(trials))])
        if rank == 0:
            comparison.write(out)
    return comparison
