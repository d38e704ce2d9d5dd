"""dyood's own recipe, and its default. ``docs/choosing.md`` has the ablation behind each part."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dyood.data.features import NodeFeatures
from dyood.data.graph import States
from dyood.methods.method import Method
from dyood.methods.model import Model
from dyood.methods.protocols import Batch, Objective, Problem, Task
from dyood.methods.robust_encoder import RobustEncoder
from dyood.methods.robust_head import PairDecoder
from dyood.nn import ranks
from dyood.ops.indexing import gather_rows

_MOST_COMPARED_STATES = 200_000


class FeatureSwap:
    """Moves states to other snapshots before ``stop``, among those in which their node has features."""

    def __init__(self, features: NodeFeatures, num_nodes: int, stop: int) -> None:
        self._features, self._stop = features, stop
        self._first = torch.full((num_nodes,), stop).scatter_reduce_(0, features.node, features.time, "amin")

    def __call__(self, states: States) -> States:
        """Each state at a random other snapshot. It stays if it has no features yet, or nowhere else to go."""
        first = self._first[states.node]
        span = (self._stop - first).clamp_min(1)
        step = 1 + (torch.rand(len(span)) * (span - 1)).long()
        return States(
            states.node, torch.where(states.time < first, states.time, first + (states.time - first + step) % span)
        )

    def persistence(self, states: States) -> Tensor:
        """``[F]`` correlation of each feature with itself after a swap, at least 0, and 1 without evidence."""
        stride = 1 + len(states.node) // _MOST_COMPARED_STATES
        states = States(states.node[::stride], states.time[::stride])
        moved = self(states)
        own, other = (self._features.at(*each)[moved.time != states.time].double() for each in (states, moved))
        change = (own - other).square().nanmean(0)
        both = torch.cat([own, other])
        variance = (both - both.nanmean(0)).square().nanmean(0)
        return (1 - change / (2 * variance)).nan_to_num(1).clamp(0, 1).float()


class RecentRisk(Objective):
    """The task loss, optionally weighted towards the latest training snapshots, which are most like those to come.

    Args:
        halvings: how often a sample's weight halves from the last training snapshot back to the first.
        swap_features: train with each node's features drawn from its other training snapshots. Each feature is also
            scaled by how well it survives the swap, or validation would pick an epoch that still leans on short-lived
            ones. It changes nothing where features are constant or absent.
    """

    def __init__(self, problem: Problem, width: int, *, halvings: float = 0.0, swap_features: bool = False) -> None:
        super().__init__(problem, width)
        self.halvings, self.swap_features, self.capturable = halvings, swap_features, not swap_features
        self._swap: FeatureSwap | None = None
        self._weighted: States | None = None

    def prepare(self, model: Model, task: Task) -> None:
        self._steps, graph = task.steps, task.graph
        if self.swap_features and graph.features is not None:
            self._swap = FeatureSwap(graph.features, graph.num_nodes, task.steps.stop)
            persistence = self._swap.persistence(task.draw(np.random.default_rng(0)).states)
            model.scaler.scale.mul_(persistence.to(model.device))

    def forward(self, model: Model, batch: Batch) -> Tensor:
        if self._swap is not None:
            batch = replace(batch, x=model.inputs(batch.samples.graph, self._swap(batch.plan.inputs)))
        prediction, weight = model(batch), self._weights(batch)
        return ranks.batch_mean(weight * prediction.losses) / ranks.batch_mean(weight) + prediction.regulariser

    def _weights(self, batch: Batch) -> Tensor:
        # Kept while the states stay the same, because a CUDA graph cannot copy from the host.
        states = batch.samples.states
        if self._weighted is not states:
            age = (self._steps.stop - 1 - states.time) / len(self._steps)
            self._weighted, self._state_weight = states, (0.5 ** (self.halvings * age)).clamp_min(1e-20).to(batch.x)
        return gather_rows(self._state_weight, batch.rows[0])


ROBUST = Method(
    RobustEncoder,
    RecentRisk,
    link_head=PairDecoder,
    defaults={"scaling": "whiten", "lr": 0.02},
    node_defaults={"width": 32, "layers": 3, "dropout": 0.25, "activity": False, "halvings": 3.0},
)
