"""EvolveGCN (Pareja et al., AAAI 2020, arXiv 1902.10191)."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_choice, check_count
from dyood.data.graph import DynamicGraph
from dyood.methods.method import Method
from dyood.model.blocks.message_passing import Hop, active_keys, plan_hops
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.ops.indexing import gather_rows
from dyood.ops.integers import rows_among
from dyood.ops.states import States


class _Stage(NamedTuple):
    """A layer's edges, and its targets grouped by snapshot."""

    hop: Hop
    by_time: Tensor
    sizes: list[int]
    restore: Tensor


class EvolvingLayer(nn.Module):
    """The weights ``W_t = GRU(Q_t, W_{t-1})`` of one graph convolution, from a GRU whose states are matrices."""

    def __init__(self, in_size: int, out_size: int) -> None:
        super().__init__()
        bound = in_size**-0.5
        self.initial = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_size, out_size)))
        self.scorer = nn.Parameter(torch.empty(in_size).uniform_(-bound, bound))
        # The update gate, the reset gate and the candidate.
        self.on_input = nn.Parameter(torch.empty(3, in_size, in_size).uniform_(-bound, bound))
        self.on_state = nn.Parameter(torch.empty(3, in_size, in_size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(3, in_size, out_size))

    def summaries(self, h: Tensor, sizes: list[int]) -> Tensor:
        """``[T, in, out]``: each snapshot's best rows times the tanh of their scores, and zeros if it has too few.

        ``h`` begins with the snapshots' active states, ``sizes`` of each.
        """
        count, active = self.initial.shape[1], sum(sizes)
        h = F.pad(h[:active], (0, 0, 0, 1))
        score = h @ F.normalize(self.scorer, dim=0)
        best = torch.full((len(sizes), count), active, device=h.device)
        for rows, part, first in zip(best, score.detach()[:active].split(sizes), np.cumsum([0, *sizes]), strict=False):
            rows[: len(part)] = part.topk(min(count, len(part))).indices + int(first)
        chosen = gather_rows(h, best.flatten()) * gather_rows(score, best.flatten()).tanh()[:, None]
        return chosen.view(len(sizes), count, -1).mT

    def weights(self, snapshots: int, summaries: Tensor | None) -> list[Tensor]:
        """Each snapshot's weights. Without summaries, the cell reads its own state."""
        weights: list[Tensor] = [self.initial]
        on_update, on_reset, on_candidate = self.on_state
        for summary in [None] * snapshots if summaries is None else summaries.unbind():
            weight = weights[-1]
            update, reset, candidate = self.on_input @ (weight if summary is None else summary) + self.bias
            update, reset = (update + on_update @ weight).sigmoid(), (reset + on_reset @ weight).sigmoid()
            weights.append(weight + update * ((candidate + on_candidate @ (reset * weight)).tanh() - weight))
        return weights[1:]


class EvolvingGCN(Encoder):
    """A GCN on each snapshot, whose weights a GRU evolves from one snapshot to the next (Pareja et al., 2020).

    With ``evolution="O"`` the GRU reads only the previous weights. With ``"H"`` it reads a top-k summary of the layer's
    input, so every earlier snapshot is computed whole.
    """

    capturable = True

    def __init__(
        self, in_size: int, *, width: int = 16, layers: int = 2, evolution: str = "O", unit_summaries: bool = True
    ) -> None:
        super().__init__()
        check_count(1, width=width, layers=layers)
        check_choice("evolution", evolution, ("H", "O"))
        self.width, self.summarises, self.unit_summaries = width, evolution == "H", unit_summaries
        self.layers = nn.ModuleList(EvolvingLayer(width if depth else in_size, width) for depth in range(layers))

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        snapshots = int(states.time.numpy().max(initial=0)) + 1
        active = active_keys(graph, range(snapshots)) if self.summarises else [states.node[:0]]
        rows, idle = rows_among(torch.cat(active), states.keys())
        inputs, hops = plan_hops(graph, States.of(torch.cat([*active, idle])), len(self.layers), device)
        stages = []
        for hop in hops:
            time = inputs.time[: hop.targets]
            order, sizes = time.argsort(stable=True), time.bincount(minlength=snapshots).tolist()
            stages.append(_Stage(hop, order.to(device), sizes, order.argsort().to(device)))
        return Plan(inputs, (stages, [len(keys) for keys in active], rows.to(device)))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        stages, active, rows = plan.work
        for depth, (layer, stage) in enumerate(zip(self.layers, stages, strict=True)):
            assert isinstance(layer, EvolvingLayer)
            x = F.rrelu(x, training=self.training) if depth else x
            summaries = layer.summaries(x, active) if self.summarises else None
            if summaries is not None and self.unit_summaries:
                summaries = F.normalize(summaries.flatten(1)).view(summaries.shape)
            weights = layer.weights(len(stage.sizes), summaries)
            parts = gather_rows(stage.hop.propagate(x), stage.by_time).split(stage.sizes)
            x = gather_rows(torch.cat(list(map(torch.mm, parts, weights))), stage.restore)
        return Encoding(gather_rows(x, rows))


EVOLVEGCN = Method(EvolvingGCN, task_defaults={"node": {"width": 32}})
