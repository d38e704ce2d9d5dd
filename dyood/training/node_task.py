"""Predicting a label dated t from the node's state at snapshot t."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph, States
from dyood.errors import InputError
from dyood.methods.protocols import Problem, Samples
from dyood.training import metrics
from dyood.training.scorer import Scorer
from dyood.training.task import Metrics, Part, SnapshotTask, groups, in_size, is_cold


class NodeTask(SnapshotTask):
    """The model knows only the classes that training saw. A node of another class counts as an error."""

    main_metric = "accuracy"
    needs = "a snapshot needs a labelled node"

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        if self.graph.labels is None:
            raise InputError("the node task needs labels; name their column with --label")
        self._labels, self.steps = self.graph.labels, dataset.split.train
        labels, chosen = self._labels, self._in(self.steps)
        known = torch.bincount(labels.target[chosen], minlength=len(labels.classes)) > 0
        if known.sum() < 2:
            raise InputError(f"the training snapshots have labels of {int(known.sum())} class(es), but need two")
        order = torch.argsort(~known, stable=True)
        self._names = [labels.classes[index] for index in order.tolist()]
        self._class_index = torch.argsort(order)
        self.problem = Problem("node", in_size(self.graph), tuple(self._names[: int(known.sum())]))
        environment = None if labels.environment is None else labels.environment[chosen]
        self._samples = replace(self.part(self.graph, self.steps).samples, environment=environment)

    def _in(self, snapshots: range) -> Tensor:
        """The labels dated in these snapshots, ordered by time and node."""
        labels = self._labels
        chosen = ((labels.time >= snapshots.start) & (labels.time < snapshots.stop)).nonzero().flatten()
        return chosen[torch.argsort((labels.time * self.graph.num_nodes + labels.node)[chosen], stable=True)]

    def seen_states(self) -> States:
        return self._samples.states

    def draw(self, rng: np.random.Generator) -> Samples:
        return self._samples

    def part(self, graph: DynamicGraph, snapshots: range) -> Part:
        labels, chosen = self._labels, self._in(snapshots)
        time = labels.time[chosen]
        samples = Samples.at(graph, labels.node[None, chosen], time, self._class_index[labels.target[chosen]])
        return Part(
            samples, snapshots, torch.searchsorted(time, torch.arange(snapshots.start, snapshots.stop + 1)).tolist()
        )

    def main_score(self, logits: NDArray[np.floating], target: NDArray[Any]) -> float | None:
        return metrics.accuracy(metrics.predicted_classes(logits), target)

    def snapshot_metrics(self, part: Part, scorer: Scorer) -> list[dict[str, Metrics]]:
        predicted = metrics.predicted_classes(scorer.logits(part.samples).numpy())
        actual, cold = part.samples.target.numpy(), is_cold(part.samples)

        def measure(predicted: NDArray[np.int64], actual: NDArray[np.int64]) -> Metrics:
            return {
                "accuracy": metrics.accuracy(predicted, actual),
                "macro_f1": metrics.macro_f1(predicted, actual),
                "nodes": len(actual),
                "unseen_class_nodes": int((actual >= len(self.problem.classes)).sum()),
            }

        return [
            {
                group: measure(predicted[span][member], actual[span][member])
                for group, member in groups(cold[span]).items()
            }
            for span in part.spans()
        ]
