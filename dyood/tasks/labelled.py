"""What the tasks that predict a column share, whether it is of nodes or links, and of classes or numbers."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.model.protocols import Problem, Samples
from dyood.tasks.task import Part, Task, in_size


class Labelled(NamedTuple):
    """The ``[ends, n]`` nodes of the labelled things, with their snapshots and labels, in order of time."""

    nodes: Tensor
    time: Tensor
    target: Tensor
    environment: Tensor | None

    def within(self, snapshots: range) -> Tensor:
        return torch.arange(*torch.searchsorted(self.time, torch.tensor([snapshots.start, snapshots.stop])).tolist())


class LabelTask(Task):
    """A subclass joins a source of labels (``labelled``, ``inputs``) with a kind of label (``targets``, metrics)."""

    unit: str  # what has a label

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        train = dataset.split.train
        self._train = range(max(self.lag, train.start), train.stop)
        self.steps, self._own = range(self._train.start - self.lag, train.stop - self.lag), self.labelled(self.graph)
        self.needs = f"a snapshot needs a labelled {self.unit}"

    def labelled(self, graph: DynamicGraph) -> Labelled:
        raise NotImplementedError

    def class_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def inputs(self, codes: tuple[int, ...], standard: tuple[float, ...]) -> dict[str, Any]:
        """The fields of the problem that say how links and earlier labels are read."""
        raise NotImplementedError

    def targets(self, labels: Tensor) -> Tensor:
        """Labels as the loss takes them."""
        raise NotImplementedError

    def pose(self, chosen: Tensor, codes: tuple[int, ...] = (), **fields: Any) -> None:
        """Set the problem, and train on the ``chosen`` labels. ``codes`` are those of the problem's classes."""
        graph, environment = self.graph, self._own.environment
        fields |= self.inputs(codes, fields.get("standard", ()))
        self.problem = Problem(self.dataset.task, in_size(graph), directed=graph.directed, **fields)
        samples = self.samples_of(graph, self._own, chosen)
        self._samples = replace(samples, environment=None if environment is None else environment[chosen])

    def samples_of(self, graph: DynamicGraph, labels: Labelled, chosen: Tensor) -> Samples:
        return Samples.at(
            graph, labels.nodes[:, chosen], labels.time[chosen] - self.lag, self.targets(labels.target[chosen])
        )

    def draw(self, rng: np.random.Generator) -> Samples:
        return self._samples

    def part(self, graph: DynamicGraph, snapshots: range) -> Part:
        labels = self._own if graph is self.graph else self.labelled(graph)
        samples = self.samples_of(graph, labels, labels.within(snapshots))
        starts = torch.searchsorted(samples.time + self.lag, torch.arange(snapshots.start, snapshots.stop + 1))
        return Part(samples, snapshots, starts.tolist())

    @classmethod
    def counted(cls, count: int) -> str:
        return f"{count:,} {cls.unit}{'s' * (count != 1)}"
