"""DySAT (Sankar et al., WSDM 2020, arXiv 1812.09430)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_share
from dyood.data.graph import DynamicGraph
from dyood.methods.method import Method
from dyood.model.blocks.histories import TemporalAttention
from dyood.model.blocks.layers import GraphAttention
from dyood.model.blocks.message_passing import plan_hops
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.ops.states import States


class SelfAttentionNetwork(Encoder):
    """Graph attention within each snapshot, then self-attention over each node's history (Sankar et al., 2020).

    A structural layer is ``ELU(GAT(h)) + linear(h)``, with its heads side by side.
    """

    capturable = True

    def __init__(self, in_size: int, *, width: int = 16, heads: int = 4, layers: int = 2, dropout: float = 0.1) -> None:
        super().__init__()
        check_count(1, layers=layers)
        check_share(dropout=dropout)
        self.width, self.temporal = width, TemporalAttention(width, heads)
        sizes = [in_size, *[width] * (layers - 1)]
        self.structural = nn.ModuleList(GraphAttention(size, heads, width // heads, dropout) for size in sizes)
        self.skips = nn.ModuleList(nn.Linear(size, width, bias=False) for size in sizes)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        past, recall = self.temporal.plan(graph, states, device)
        inputs, hops = plan_hops(graph, past, len(self.structural), device)
        return Plan(inputs, (hops, recall))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        hops, recall = plan.work
        for attend, skip, hop in zip(self.structural, self.skips, hops, strict=True):
            x = F.elu(attend(x, hop)).flatten(1) + skip(x[: hop.targets])
        return Encoding(self.temporal(x, recall))


DYSAT = Method(SelfAttentionNetwork, task_defaults={"node": {"width": 32}})
