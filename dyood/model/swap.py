"""Training on features from other snapshots, so that no weight comes to rest on a short-lived one."""

import torch
from torch import Tensor

from dyood.data.features import NodeFeatures
from dyood.ops.resident import resident
from dyood.ops.states import States

_MOST_COMPARED_STATES = 200_000


class FeatureSwap:
    """Moves states to other snapshots before ``stop``, among those in which their node has features."""

    def __init__(self, features: NodeFeatures, num_nodes: int, stop: int) -> None:
        self._features, self._stop = features, stop
        self._first = torch.full((num_nodes,), stop).scatter_reduce_(0, features.node, features.time, "amin")

    def __call__(self, states: States) -> States:
        """Each state at a random other snapshot. It stays if it has no features yet, or nowhere else to go."""
        first = resident(self._first, states.node.device)[states.node]
        span = (self._stop - first).clamp_min(1)
        step = 1 + (torch.rand(len(span), device=span.device) * (span - 1)).long()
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
