"""Encoders without parameters, for the untrained rules."""

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.ops import disentangled_attention
from dyood.ops.states import States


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
        hood = graph.history.select(*states)
        return Plan(States(hood.key_node, hood.key_time), hood.to(device))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        # Attention with equal scores is a mean, and stores nothing per link.
        states, blank = plan.work.query_shape[0], torch.zeros_like(x[:, :, None])
        mean, _ = disentangled_attention(blank[:states], blank, x[:, :, None], plan.work)
        return Encoding(torch.cat([x[:states], mean.flatten(1)], dim=1))
