"""Rules that repeat earlier labels. Where they know none, they give the training snapshots' shares or mean."""

import numpy as np
import torch
from torch import Tensor

from dyood.data.earlier_labels import OWN, PROPAGATED, earlier_labels
from dyood.methods.method import Method
from dyood.methods.rules.encoders import OwnFeatures
from dyood.model.model import Head, Model
from dyood.model.protocols import Problem, Samples, Task

_TRACE = 1e-3  # the weight of the training shares beside a node's labels


class Repeating(Head):
    """``features`` are a mean number, or the classes' shares, which may fall short of 1."""

    share: Tensor

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.problem = problem
        self.register_buffer("share", torch.zeros(len(problem.classes)))

    def prepare(self, model: Model, task: Task) -> None:
        if self.problem.classes:
            target = task.draw(np.random.default_rng(0)).target
            counts = torch.bincount(target, minlength=len(self.share)) / torch.tensor(self.problem.repeats)
            self.share.copy_(counts / counts.sum())

    def features(self, samples: Samples) -> Tensor:
        return torch.zeros(len(samples), self.problem.outputs)

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        assert features is not None
        if not self.problem.classes:
            return features[:, 0]
        chances = features + (1 - features.sum(1, keepdim=True)).clamp_min(1e-6) * self.share
        return (chances * chances.new_tensor(self.problem.repeats)).log()  # as a model trained on those repeats would


class LabelPropagation(Repeating):
    """A node's own earlier labels, or else three rounds of its partners' mean (Zhu and Ghahramani, 2002)."""

    def features(self, samples: Samples) -> Tensor:
        if not self.problem.earlier_labels:
            return super().features(samples)
        sums = earlier_labels(samples.graph, samples.states, self.problem.classes, self.problem.standard)
        sums = torch.where(sums[:, OWN, -1:] > 0, sums[:, OWN], sums[:, PROPAGATED])[samples.rows[0]]
        return sums[:, :-1] / (sums[:, -1:] + _TRACE)


class EndMeans(Repeating):
    """The labels of the source's and of the target's earlier links: the mean of the shares, or the summed offsets."""

    def features(self, samples: Samples) -> Tensor:
        links = self.problem.links
        if not links.labels:
            return super().features(samples)
        means = links.of(samples.graph).node_labels(samples.states)[:, :, -1, : links.labels]
        both = means[samples.rows[0], 0] + means[samples.rows[1], -1]
        return both / 2 if self.problem.classes else both


class PairMean(Repeating):
    """The labels of the pair's own earlier links."""

    def features(self, samples: Samples) -> Tensor:
        if not self.problem.links.labels:
            return super().features(samples)
        return self.problem.links.of(samples.graph).pair_labels(samples.nodes, samples.time)[:, 0, -1, :-1]


def _rule(head: type[Head], *tasks: str) -> Method:
    return Method(OwnFeatures, heads=dict.fromkeys(tasks, head), rule=True)


MEAN = _rule(Repeating, "node_regression", "edge_regression")
LABEL_PROPAGATION = _rule(LabelPropagation, "node", "node_regression")
END_MEANS = _rule(EndMeans, "edge", "edge_regression")
PAIR_MEAN = _rule(PairMean, "edge", "edge_regression")
