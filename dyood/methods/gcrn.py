"""GCRN (Seo et al., Structured Sequence Modeling with Graph Convolutional Recurrent Networks, arXiv 1612.07659)."""

import torch
from torch import Tensor, nn

from dyood.checks import check_count
from dyood.data.graph import DynamicGraph
from dyood.methods.method import Method
from dyood.model.blocks.histories import pack_histories
from dyood.model.blocks.layers import GCN
from dyood.model.blocks.message_passing import plan_hops
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.ops.indexing import gather_rows
from dyood.ops.states import States


class RecurrentGCN(Encoder):
    """``z_t = GRU(GCN(x_t), z_{t-1})``, with the GCN on snapshot t alone (Seo et al., 2016)."""

    capturable = True

    def __init__(self, in_size: int, *, width: int = 16, layers: int = 2) -> None:
        super().__init__()
        check_count(1, width=width, layers=layers)
        self.width = width
        self.gcn, self.cell = GCN(in_size, *[width] * layers), nn.GRUCell(width, width)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        past, packing = pack_histories(graph, states, device)
        inputs, hops = plan_hops(graph, past, len(self.gcn), device)
        return Plan(inputs, (hops, packing))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        hops, packing = plan.work
        memory: list[Tensor] = []
        for step in self.gcn(x, hops).split(packing.sizes):
            memory.append(self.cell(step, memory[-1][: len(step)] if memory else None))
        return Encoding(gather_rows(torch.cat(memory), packing.rows))


GCRN = Method(RecurrentGCN, task_defaults={"node": {"width": 32}})
