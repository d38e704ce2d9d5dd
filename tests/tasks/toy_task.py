"""A task from outside the package: how many links will a node have in the next snapshot?"""

from typing import ClassVar

import torch
from torch import nn

from dyood.methods import Head, Problem, Samples
from dyood.tasks import Part, Task, register_task


class Count(Head):
    def __init__(self, problem, width):
        super().__init__()
        self.linear = nn.Linear(width, 1)

    def forward(self, z, rows, features):
        return self.linear(z[rows[0]])[:, 0]


class NextDegree(Task):
    lag, head, lower_is_better = 1, Count, True
    titles: ClassVar = {"mae": "MAE"}

    def __init__(self, dataset, *, cap: int | None = None):
        super().__init__(dataset)
        self.cap, self.steps = cap, range(dataset.split.train.stop - 1)
        self.problem = Problem(dataset.task, self.graph.inputs(self.draw(None).states).shape[1])

    @staticmethod
    def loss(logits, target):
        return (logits - target).square()

    @staticmethod
    def columns(logits, problem):
        return {"links": logits.numpy()}

    def draw(self, rng):
        train = self.dataset.split.train
        return self.part(self.graph, range(max(1, train.start), train.stop)).samples

    def part(self, graph, snapshots):
        size = graph.num_nodes
        degree = torch.cat([graph.links(time).flatten().bincount(minlength=size) for time in snapshots]).float()
        nodes, time = torch.arange(size).repeat(1, len(snapshots)), torch.tensor(snapshots).repeat_interleave(size)
        samples = Samples.at(graph, nodes, time - 1, degree.clamp(0, self.cap))
        return Part(samples, snapshots, list(range(0, len(degree) + 1, size)))

    def mean_score(self, part, logits):
        return float((logits - part.samples.target).abs().mean())


register_task("degree", NextDegree)
