"""Predicting a label dated t from the node's state at snapshot t."""

from typing import Any

import torch

from dyood.data.graph import DynamicGraph
from dyood.data.labels import MOST_CLASSES_READ, NodeLabels
from dyood.data.link_values import LinkInputs
from dyood.errors import InputError
from dyood.model.heads import LinearClassifier
from dyood.tasks.classes import Classification
from dyood.tasks.labelled import Labelled, LabelTask
from dyood.tasks.regression import Regression
from dyood.tasks.task import Part


class OfNodes(LabelTask):
    reads_labels, head, unit = True, LinearClassifier, "node"

    @property
    def _labels(self) -> NodeLabels:
        labels = self.graph.labels
        if labels is None:
            raise InputError("the node task needs labels; name their column with --label")
        if bool(labels.classes) == self.numeric:
            raise InputError("labels with classes are for the task node, and those without for node_regression")
        return labels

    def labelled(self, graph: DynamicGraph) -> Labelled:
        labels = self._labels
        order = torch.argsort(labels.time * self.graph.num_nodes + labels.node, stable=True)
        environment = None if labels.environment is None else labels.environment[order]
        return Labelled(labels.node[None, order], labels.time[order], labels.target[order], environment)

    def class_names(self) -> tuple[str, ...]:
        return self._labels.classes

    def inputs(self, codes: tuple[int, ...], standard: tuple[float, ...]) -> dict[str, Any]:
        readable = self._labels.delay is not None and len(codes) <= MOST_CLASSES_READ
        return {"links": LinkInputs.fit(self.graph, self._train.stop), "earlier_labels": readable}

    def part(self, graph: DynamicGraph, snapshots: range) -> Part:
        # Held-out links may date an undated label earlier, which would make it an input to its own prediction.
        if self.problem.earlier_labels and graph.labels is not self._labels:
            graph = graph.replace(labels=self._labels)
        return super().part(graph, snapshots)


class NodeTask(OfNodes, Classification):
    regression = "node_regression"


class NodeRegression(OfNodes, Regression):
    like = "node"
