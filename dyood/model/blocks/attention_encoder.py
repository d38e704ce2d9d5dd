"""I-DIDA's encoder on a DynamicGraph, computing only the states that are needed."""

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.protocols import Encoder, Encoding, Plan, Problem
from dyood.nn.attention import DisentangledEncoder
from dyood.ops.integers import take
from dyood.ops.resident import resident
from dyood.ops.states import States


class AttentionEncoder(Encoder):
    """:class:`~dyood.nn.DisentangledEncoder`. A ``window`` or ``max_neighbors`` of 0 means no limit.

    Where links have values or labels, these and the number of a pair's links in a snapshot are its edges' attributes.
    """

    has_variant = capturable = True

    def __init__(
        self,
        in_size: int,
        problem: Problem | None = None,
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
        self._links, edge_dim = None, None
        if problem is not None and problem.links.attributes > 1:
            self._links, edge_dim = problem.links, problem.links.attributes * (1 + problem.directed)
        self.network = DisentangledEncoder(in_size, width, heads, layers, time_size, dropout, disentangle, edge_dim)
        self.width, self.limits = width, (window or None, max_neighbors or None)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        hoods = self.network.plan(graph.history.to(device).limited(*self.limits), *states.to(device))
        table = None if self._links is None else resident(self._links.of(graph).attributes, device)
        attributes = None if table is None else [take(table, hood.edge_id) for hood in hoods]
        return Plan(States(hoods[0].key_node, hoods[0].key_time), (hoods, attributes))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        z_inv, z_var = self.network(x, *plan.work)
        return Encoding(z_inv, z_var if self.network.disentangle else None)
