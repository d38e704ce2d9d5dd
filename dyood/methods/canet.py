"""CaNet (Wu et al., Graph Out-of-Distribution Generalization via Causal Intervention, WWW 2024)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_positive, check_share
from dyood.data.graph import DynamicGraph
from dyood.methods.method import Method
from dyood.model.blocks.message_passing import Hop, plan_hops
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.ops.states import States


class ExpertLayer(nn.Module):
    """``relu(h + sum_k e_k [A h, h] W_k)``, where ``e`` is the node's inferred environment."""

    def __init__(self, width: int, experts: int, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.estimator, self.experts = nn.Linear(width, experts), nn.Linear(2 * width, experts * width, bias=False)

    def forward(self, h: Tensor, hop: Hop) -> tuple[Tensor, Tensor]:
        """The targets' new rows, and their ``sum_k e_k log softmax(a)_k``."""
        own = h[: hop.targets]
        logits = self.estimator(own)
        shares = F.gumbel_softmax(logits, self.temperature) if self.training else logits.softmax(1)
        opinions = self.experts(torch.cat([hop.propagate(h), own], dim=1)).chunk(shares.shape[1], dim=1)
        for share, opinion in zip(shares.split(1, dim=1), opinions, strict=True):
            own = torch.addcmul(own, share, opinion)
        return own.relu(), (shares * logits.log_softmax(1)).sum(1)


class EnvironmentMixture(Encoder):
    """Each layer infers a node's environment and mixes ``experts`` convolutions by it (Wu et al., 2024).

    Training draws the environment by Gumbel-softmax, and ``prior_weight`` pulls the estimator towards a uniform prior.
    """

    capturable = True

    def __init__(
        self,
        in_size: int,
        *,
        width: int = 64,
        layers: int = 2,
        experts: int = 3,
        gumbel_temperature: float = 1.0,
        prior_weight: float = 1.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_count(1, width=width, layers=layers, experts=experts)
        check_positive(gumbel_temperature=gumbel_temperature)
        check_share(dropout=dropout)
        self.width, self.prior_weight, self.dropout = width, prior_weight, nn.Dropout(dropout)
        self.embed, self.output = nn.Linear(in_size, width), nn.Linear(width, width)
        self.layers = nn.ModuleList(ExpertLayer(width, experts, gumbel_temperature) for _ in range(layers))

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        return plan_hops(graph, states, len(self.layers), device, loops=False)

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        h, terms = self.embed(self.dropout(x)).relu(), []
        for layer, hop in zip(self.layers, plan.work, strict=True):
            h, term = layer(self.dropout(h), hop)
            terms.append(term[: plan.work[-1].targets])
        return Encoding(self.output(self.dropout(h)), penalty=self.prior_weight * torch.stack(terms).mean(0))


CANET = Method(EnvironmentMixture, defaults={"weight_decay": 5e-4, "epochs": 400})
