"""What the link and node tasks share: scoring by snapshot, and the layout of their metrics."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph, States
from dyood.errors import InputError
from dyood.methods.model import Model
from dyood.methods.protocols import Problem, Samples
from dyood.training.metrics import mean_of_known
from dyood.training.scorer import Scorer

Metrics = dict[str, Any]
_MOST_FITTED_STATES = 200_000
_COUNTS = ("links", "negatives", "nodes", "unseen_class_nodes")


class Part(NamedTuple):
    """The fixed samples of some snapshots, with where each snapshot's samples start."""

    samples: Samples
    snapshots: range
    ptr: list[int]

    def spans(self) -> list[slice]:
        return [slice(self.ptr[i], self.ptr[i + 1]) for i in range(len(self.snapshots))]


class SnapshotTask:
    """A task on a data set. Every metric is computed per snapshot, and then averaged over those that have one."""

    problem: Problem
    steps: range
    main_metric: str
    needs: str  # what a snapshot must hold to be scored

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.graph = dataset, dataset.graph

    def draw(self, rng: np.random.Generator) -> Samples:
        raise NotImplementedError

    def part(self, graph: DynamicGraph, snapshots: range) -> Part:
        raise NotImplementedError

    def main_score(self, logits: NDArray[np.floating], target: NDArray[Any]) -> float | None:
        """The metric that picks the epoch, for one snapshot."""
        raise NotImplementedError

    def snapshot_metrics(self, part: Part, scorer: Scorer) -> list[dict[str, Metrics]]:
        """For each snapshot, the metrics of "all" its samples, of the "seen" ones and of the "cold" ones."""
        raise NotImplementedError

    def seen_states(self) -> States:
        """The states whose features fit the scaler."""
        raise NotImplementedError

    def fit_scaler(self, model: Model) -> None:
        states = self.seen_states()
        stride = 1 + len(states.node) // _MOST_FITTED_STATES
        model.scaler.fit(self.graph.inputs(States(*(column[::stride].contiguous() for column in states))))

    def validation_part(self) -> Part:
        part = self.part(self.graph, self.dataset.split.validation)
        if self.mean_score(part, self.blank_logits(part)) is None:
            raise InputError(
                f"nothing in the validation snapshots can be scored, so no epoch could be chosen: {self.needs}. "
                "Change --split or --every."
            )
        return part

    def blank_logits(self, part: Part) -> torch.Tensor:
        return torch.zeros(len(part.samples), *([len(self.problem.classes)] if self.problem.classes else []))

    def mean_score(self, part: Part, logits: torch.Tensor) -> float | None:
        scores, target = logits.numpy(), part.samples.target.numpy()
        return mean_of_known(self.main_score(scores[span], target[span]) for span in part.spans())

    def evaluate(self, model: Model, batch_size: int = 0) -> dict[str, Metrics]:
        """Metrics under "validation", "test" and, with a hold-out, "shifted"."""
        split, shifted = self.dataset.split, self.dataset.shifted
        parts = {"validation": (self.graph, split.validation), "test": (self.graph, split.test)}
        if shifted is not None:
            parts["shifted"] = shifted, split.test
        return {name: self._report(self.part(*where), model, batch_size) for name, where in parts.items()}

    def _report(self, part: Part, model: Model, batch_size: int) -> Metrics:
        rows = self.snapshot_metrics(part, Scorer(model, part.samples.graph, part.samples.states, batch_size))
        names = self.dataset.snapshot_names

        def pooled(group: str) -> Metrics:
            columns = {name: [row[group][name] for row in rows] for name in rows[0][group]}
            return {name: sum(each) if name in _COUNTS else mean_of_known(each) for name, each in columns.items()}

        by_snapshot = [
            {"snapshot": time, "name": names[time], **row["all"]}
            for time, row in zip(part.snapshots, rows, strict=True)
        ]
        return pooled("all") | {"seen": pooled("seen"), "cold": pooled("cold"), "snapshots": by_snapshot}


def is_cold(samples: Samples) -> NDArray[np.bool_]:
    """Whether any of a sample's nodes has had no link up to the state that is read."""
    cold_state = samples.graph.first_seen[samples.states.node] > samples.states.time
    return cold_state[samples.rows].any(0).numpy()


def groups(cold: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
    return {"all": np.ones_like(cold), "seen": ~cold, "cold": cold}


def in_size(graph: DynamicGraph) -> int:
    return len((graph.activity if graph.features is None else graph.features).names)
