"""A saved run's task and split, on a history that may have grown since."""

from pathlib import Path

import torch

from dyood.data.dataset import Dataset, Split
from dyood.data.periods import whole_snapshots
from dyood.errors import InputError
from dyood.registry import TASKS
from dyood.tasks.task import Task
from dyood.training.devices import choose_device
from dyood.training.run import Run, load_run
from dyood.training.trainer import resolve


def opened(run: Run | str | Path, device: str | torch.device | None) -> Run:
    """The run, or the one in a folder. ``device`` applies to a folder's."""
    if not isinstance(run, Run):
        return load_run(run, device)
    if device is not None and choose_device(device) != run.model.device:
        raise InputError(f"the run is on {run.model.device}; give its folder, or open it with load_run(device=...)")
    return run


def split_of(run: Run) -> Split:
    """The split that a run was trained with. In an updated run, training includes the validation snapshots."""
    if "split" in run.metrics:
        split = Split(**{name: range(*ends) for name, ends in run.metrics["split"].items()})
    else:  # format 1 lists only the snapshots that it scored
        rows = (run.metrics[part]["snapshots"] for part in ("validation", "test"))
        validation, test = (range(each[0]["snapshot"], each[-1]["snapshot"] + 1) for each in rows)
        split = Split(range(validation.start), validation, test)
    if split.validation.stop > run.graph.num_snapshots:
        last = run.schema.timeline.names(split.validation.stop)[-1]
        raise InputError(f"this history ends before {last}, which the run has already seen; give --edges a longer one")
    return split._replace(test=split.test[: run.graph.num_snapshots - split.test.start])


def dataset_of(run: Run, split: Split) -> Dataset:
    return Dataset(run.graph, split, run.problem.task, schema=run.schema)


def task_on(run: Run, split: Split) -> Task:
    """The run's task, with its settings, on its whole history."""
    return resolve(run.method, run.problem.task, run.settings).build("task", dataset_of(run, split))


def known_end(run: Run) -> int:
    """Where the snapshots stop that can be scored. A task that looks ahead needs a period to be over."""
    return whole_snapshots(run.graph, run.schema) if TASKS[run.problem.task].lag else run.graph.num_snapshots
