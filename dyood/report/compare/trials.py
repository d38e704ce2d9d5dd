"""The runs that a comparison consists of, and what each one cost."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.methods.registry import rules_for
from dyood.methods.settings import Setting, Settings
from dyood.model.scorer import score
from dyood.registry import TASKS
from dyood.report.memory import memory_growth
from dyood.tasks.intervals import Estimate, estimates
from dyood.training import folder as files
from dyood.training.pipeline import train
from dyood.training.run import Run
from dyood.training.trainer import Epoch, resolve

_COST = "cost.json"
# These belong to the protocol, not to a method, so the simple baselines follow them too.
_PROTOCOL = ("negatives", "batch_size")


@dataclass(frozen=True)
class Trial:
    """One method, one point of the grid and one seed. ``settings`` has the point's values too."""

    method: str
    point: str
    seed: int
    settings: Settings
    task: str = "link"

    @property
    def path(self) -> Path:
        return Path("runs", self.method, quote(self.point, safe="=,"), f"seed-{self.seed}")


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    metrics: dict[str, Any] = field(default_factory=dict)
    log: Sequence[Epoch] = ()
    seconds: float | None = None
    memory_mb: float | None = None
    error: str = ""
    estimates: Mapping[str, Estimate] = field(default_factory=dict)  # of the main metric, by part

    def score(self, part: str, metric: str | None = None) -> float | None:
        """A metric of "validation", "test" or "shifted": the task's main one by default."""
        return self.metrics.get(part, {}).get(metric or TASKS[self.trial.task].main_metric())


def plan_trials(
    methods: Sequence[str],
    task: str,
    seeds: Sequence[int],
    settings: Mapping[str, Setting],
    grid: Mapping[str, Sequence[Setting]],
) -> list[Trial]:
    """Every run, with its settings checked. A key goes to the methods that have it, and ``METHOD.KEY`` to that one."""
    if "negatives" in grid or any(key.endswith(".negatives") for key in (*settings, *grid)):
        raise InputError("all methods must meet the same negatives; choose them with --set negatives=KIND")
    trials, unused = [], {*settings, *grid}
    for method in dict.fromkeys([*methods, "erm", *rules_for(task)]):
        points: dict[str, Settings] = {}
        for values in itertools.product(*grid.values()):
            offered = {**settings, **dict(zip(grid, values, strict=True))}
            taken = _keys_for(method, task, offered)
            unused -= set(taken.values())
            label = ",".join(f"{name}={offered[key]}" for name, key in taken.items() if key in grid)
            points[label] = resolve(method, task, {name: offered[key] for name, key in taken.items()})[1]
        trials += [Trial(method, label, seed, chosen, task) for label, chosen in points.items() for seed in seeds]
    if unused:
        raise InputError(f"none of the compared methods has the setting {', '.join(sorted(unused))}")
    return trials


def _keys_for(method: str, task: str, offered: Mapping[str, Setting]) -> dict[str, str]:
    """Which offered key gives each of a method's settings."""
    own = {key.partition(".")[2]: key for key in offered if key.startswith(f"{method}.")}
    if method in rules_for(task):
        return {key: key for key in offered if key in _PROTOCOL} | own
    encoder = offered.get(own.get("encoder", "encoder"))
    _, known = resolve(method, task, {} if encoder is None else {"encoder": encoder})
    shared = {key.partition(".")[2] for key in known}  # these are refused, with the keys to give
    return {key: key for key in offered if key in known or key in shared} | own


def run_trial(dataset: Dataset, trial: Trial, out: Path, device: torch.device, **listening: Any) -> Outcome:
    """Train, resume or just open one run. A failure is returned, so that the others go on."""
    folder = files.RunFolder(out / trial.path)
    was_started, was_finished = folder.has(files.DESCRIPTION), folder.has(files.METRICS)
    start = time.perf_counter()
    try:
        with memory_growth(device) as growth:
            run = train(
                dataset,
                trial.method,
                settings=trial.settings,
                seed=trial.seed,
                device=device,
                out=folder.path,
                resume=True,
                shared=False,
                **listening,
            )
        if not (was_finished and folder.has(_COST)):
            seconds = sum(epoch.seconds for epoch in run.log) if was_started else time.perf_counter() - start
            folder.write_json(_COST, {"seconds": seconds, "memory_mb": None if was_finished else growth[0] / 1e6})
        return Outcome(trial, run.metrics, run.log, estimates=_estimates(dataset, run), **folder.read_json(_COST))
    except Exception as error:
        return Outcome(
            trial, error=f"{type(error).__name__}: {error.args[0] if isinstance(error, InputError) else error}"
        )


def _estimates(dataset: Dataset, run: Run) -> dict[str, Estimate]:
    task, found = resolve(run.method, dataset.task, run.settings).build("task", dataset), dict[str, Estimate]()
    for name, graph in (("test", task.graph), ("shifted", dataset.shifted)):
        if graph is not None and len((part := task.part(graph, task.dataset.split.test)).samples):
            found |= estimates(task, part, {name: score(run.model, part.samples, int(run.settings["batch_size"]))})
    return {name: replace(each, value=run.metrics[name][task.main_metric()]) for name, each in found.items()}
