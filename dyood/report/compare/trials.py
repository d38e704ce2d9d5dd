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
from dyood.methods.registry import method_names, rules_for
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
    """One method, one point of the grid and one seed.

    ``settings`` has them all. Among them, ``pinned`` are those that the method was listed with, and ``values`` the
    point's.
    """

    method: str
    point: str
    seed: int
    settings: Settings
    task: str = "link"
    pinned: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The method as it was listed."""
        return ":".join([self.method, *_assignments(self.pinned)])

    @property
    def path(self) -> Path:
        entry = ",".join([self.method, *(quote(each, safe="=") for each in _assignments(self.pinned))])
        return Path("runs", entry, quote(self.point, safe="=,"), f"seed-{self.seed}")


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
    entries = dict.fromkeys(map(_parse_entry, [*methods, "erm", *rules_for(task)]))
    keys = [*settings, *grid, *(f"{method}.{key}" for method, pairs in entries for key, _ in pairs)]
    if "negatives" in grid or any(key.endswith(".negatives") for key in keys):
        raise InputError("all methods must meet the same negatives; choose them with --set negatives=KIND")
    trials, unused = [], {*settings, *grid}
    for method, pairs in entries:
        pinned, points = dict(pairs), dict[str, Trial]()
        for values in itertools.product(*grid.values()):
            offered = {**settings, **dict(zip(grid, values, strict=True))}
            taken = _keys_for(method, task, offered, pinned.get("encoder"))
            unused -= set(taken.values())
            point = {name: str(offered[key]) for name, key in taken.items() if key in grid and name not in pinned}
            chosen = resolve(method, task, {name: offered[key] for name, key in taken.items()} | pinned).settings
            label = ",".join(_assignments(point))
            points[label] = Trial(method, label, 0, chosen, task, pinned, point)
        trials += [replace(trial, seed=seed) for trial in points.values() for seed in seeds]
    if unused:
        raise InputError(f"none of the compared methods has the setting {', '.join(sorted(unused))}")
    return trials


def _assignments(values: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]


def _parse_entry(entry: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The method of ``METHOD:KEY=VALUE:KEY=VALUE``, and its own settings."""
    if entry in method_names():
        return entry, ()
    method, *items = (each.strip() for each in entry.split(":"))
    pairs = {key.strip().replace("-", "_"): value.strip() for key, _, value in (each.partition("=") for each in items)}
    if "=" in method or len(pairs) < len(items) or not all(pairs.values()):
        raise InputError(f"list a method's own settings as METHOD:KEY=VALUE:KEY=VALUE, each key once; got {entry!r}")
    return method, tuple(pairs.items())


def _keys_for(method: str, task: str, offered: Mapping[str, Setting], encoder: Setting) -> dict[str, str]:
    """Which offered key gives each of a method's settings."""
    own = {key.partition(".")[2]: key for key in offered if key.startswith(f"{method}.")}
    if method in rules_for(task):
        return {key: key for key in offered if key in _PROTOCOL} | own
    encoder = encoder or offered.get(own.get("encoder", "encoder"))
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
