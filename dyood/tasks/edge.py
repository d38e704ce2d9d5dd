"""Predicting the label of a link of snapshot t + 1, given that it happens, from the states of snapshot t."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.labels import MOST_CLASSES_READ
from dyood.data.link_values import LinkInputs, event_keys
from dyood.data.schema import Schema
from dyood.data.tables.label_rows import MAX_CLASSES
from dyood.errors import InputError
from dyood.model.heads import PairClassifier
from dyood.tasks.classes import Classification, class_chances, one_against_rest
from dyood.tasks.labelled import Labelled, LabelTask
from dyood.tasks.metrics import auc, mean_of_known
from dyood.tasks.regression import Regression
from dyood.tasks.task import Part


class OfLinks(LabelTask):
    """The label is the last column of ``graph.events.values``: a number or a class's code, and NaN where unknown.

    Every labelled row is a sample, so a pair that links twice in a snapshot has two.
    """

    lag, ends, head, unit, labels_links = 1, 2, PairClassifier, "link", True

    def labelled(self, graph: DynamicGraph) -> Labelled:
        events = graph.events
        if events.values is None or events.values.shape[1] == 0:
            raise InputError("the edge task needs labels: give --label, or make them the last of the graph's values")
        label, keys = events.values[:, -1], event_keys(graph, events)
        groups = [] if events.environment is None else [events.environment.numpy()]
        order = torch.from_numpy(np.lexsort((*groups, label.numpy(), keys.numpy())))
        order = order[label[order].isfinite()]
        ends, time, *_, environment = events._replace(values=None).where(order)
        return Labelled(ends if graph.directed else ends.sort(0).values, time, label[order], environment)

    def class_names(self) -> tuple[str, ...]:
        if names := (self.dataset.schema or Schema()).link_classes:
            return names
        codes = torch.cat([self.labelled(each).target for each in (self.graph, self.dataset.shifted) if each])
        if ((codes < 0) | (codes >= MAX_CLASSES) | (codes != codes.round())).any():
            raise InputError(f"a link's class must be a whole number below {MAX_CLASSES:,}, or use edge_regression")
        return tuple(map(str, range(int(codes.numpy().max(initial=0)) + 1)))

    def inputs(self, codes: tuple[int, ...], standard: tuple[float, ...]) -> dict[str, Any]:
        graph, delay = self.graph, (self.dataset.schema or Schema()).label_delay or 0
        links = LinkInputs.fit(graph, self._train.stop, labelled=True)
        links = replace(links, codes=codes if len(codes) <= MOST_CLASSES_READ else (), standard=standard, delay=delay)
        return {"links": links, "ordered": graph.directed or graph.bipartite}


class EdgeTask(OfLinks, Classification):
    regression, scores_on_device = "edge_regression", False

    def mean_score(self, part: Part, logits: Tensor) -> float | None:
        """Half macro-AUC, and half the usual mean of macro-F1 and macro-AP.

        A rare class's links come in bursts at a few nodes, so the last two alone would pick an epoch by luck.
        """
        chances, actual = class_chances(logits.numpy(), self.problem), part.samples.target.numpy()
        aucs = (auc(*one_against_rest(chances, actual, each)) for each in np.unique(actual))
        ranked = mean_of_known([super().mean_score(part, logits), mean_of_known(aucs)])
        # A perfect ranking comes long before confident chances do, so those break its ties.
        return ranked if ranked != 1 else 1 + round(float(chances.max(1).mean()), 2) / 1000


class EdgeRegression(OfLinks, Regression):
    like = "edge"
