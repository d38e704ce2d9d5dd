"""Encoders without parameters, for the untrained rules."""

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph, States
from dyood.methods.protocols import Encoder, Encoding, Plan
from dyood.ops import CompactNeighborhood, EdgeHistory, disentangled_attention


class OwnFeatures(Encoder):
    """A state's scaled features, as they are."""

    def __init__(self, in_size: int) -> None:
        super().__init__()
        self.width = in_size

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        return Plan(states, None)

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        return Encoding(x)


class WithNeighbourMean(Encoder):
    """A state's features, then their mean over the partners of all its links so far."""

    def __init__(self, in_size: int) -> None:
        super().__init__()
        self.width = 2 * in_size

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        hood = EdgeHistory(*graph.messages(), graph.num_nodes, graph.num_snapshots).select(*states)
        return Plan(States(hood.key_node, hood.key_time), hood.to(device))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        mean = neighbour_mean(x, plan.work)
        return Encoding(torch.cat([x[: len(mean)], mean], dim=1))


def neighbour_mean(x: Tensor, hood: CompactNeighborhood) -> Tensor:
    """Attention with equal scores: the mean of each query's rows of ``[keys, F]``, or zeros without any."""
    values = x[:, :, None]
    blank = torch.zeros_like(values)
    return disentangled_attention(blank[: hood.query_shape[0]], blank, values, hood)[0].flatten(1)
