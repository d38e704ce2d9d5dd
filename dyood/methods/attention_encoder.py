"""I-DIDA's encoder on a DynamicGraph, computing only the states that are needed."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph, States
from dyood.methods.protocols import Encoder, Encoding, Plan
from dyood.nn.attention import DisentangledEncoder
from dyood.ops import EdgeHistory

_histories: WeakKeyDictionary[DynamicGraph, dict[tuple[int, int], EdgeHistory]] = WeakKeyDictionary()


class AttentionEncoder(Encoder):
    """:class:`~dyood.nn.DisentangledEncoder`. A ``window`` or ``max_neighbors`` of 0 means no limit."""

    has_variant = capturable = True

    def __init__(
        self,
        in_size: int,
        *,
        width: int = 16,
        heads: int = 4,
        layers: int = 2,
        time_size: int = 8,
        dropout: float = 0.0,
        disentangle: bool = True,
        window: int = 0,
        max_neighbors: int = 0,
    ) -> None:
        super().__init__()
        self.network = DisentangledEncoder(in_size, width, heads, layers, time_size, dropout, disentangle)
        self.width, self.limits = width, (window, max_neighbors)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        histories = _histories.setdefault(graph, {})
        if self.limits not in histories:
            limits = (limit or None for limit in self.limits)
            histories[self.limits] = EdgeHistory(*graph.messages(), graph.num_nodes, graph.num_snapshots, *limits)
        hoods = self.network.plan(histories[self.limits], *states)
        return Plan(States(hoods[0].key_node, hoods[0].key_time), [hood.to(device) for hood in hoods])

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        z_inv, z_var = self.network(x, plan.work)
        return Encoding(z_inv, z_var if self.network.disentangle else None)
