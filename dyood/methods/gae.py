"""GAE (Kipf and Welling, Variational Graph Auto-Encoders, arXiv 1611.07308)."""

import torch
from torch import Tensor

from dyood.checks import check_count
from dyood.data.graph import DynamicGraph
from dyood.methods.method import Method
from dyood.model.blocks.layers import GCN
from dyood.model.blocks.message_passing import plan_hops
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.ops.states import States


class GraphAutoEncoder(Encoder):
    """``z = GCN(relu(GCN(x)))``, with hidden layers of twice the width (Kipf and Welling, 2016)."""

    capturable = True
    outputs = 1  # vectors of ``width`` values that the last layer gives

    def __init__(self, in_size: int, *, width: int = 16, layers: int = 2) -> None:
        super().__init__()
        check_count(1, width=width, layers=layers)
        self.width = width
        self.gcn = GCN(in_size, *[2 * width] * (layers - 1), self.outputs * width)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        return plan_hops(graph, states, len(self.gcn), device, union=True)

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        return Encoding(self.gcn(x, plan.work))


GAE = Method(GraphAutoEncoder, task_defaults={"node": {"width": 32}})
