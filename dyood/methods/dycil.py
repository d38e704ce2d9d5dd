"""DyCIL (arXiv 2603.01626), after its authors' code at github.com/KeepMovingXX/DyCIL."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_share
from dyood.data.graph import DynamicGraph
from dyood.methods.dida import Intervention
from dyood.methods.method import Method
from dyood.model.blocks.histories import Recall, TemporalAttention, time_code
from dyood.model.blocks.layers import GCN, draw_gaussian, edge_softmax, gaussian_kl
from dyood.model.blocks.message_passing import GraphConvolution, Hop, active_keys, plan_hops
from dyood.model.protocols import Encoder, Encoding, Plan
from dyood.nn.attention import FeedForward
from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.integers import rows_among
from dyood.ops.states import States

_DEGREES = 100


class Snapshot(NamedTuple):
    """One snapshot's active states: their edges with loops, those without, their degrees, and its time code."""

    hop: Hop
    links: Tensor
    degree: Tensor
    code: Tensor


class _Work(NamedTuple):
    """The inputs are the snapshots' active states, then idle ones. ``past`` holds the rows that ``recall`` reads."""

    snapshots: list[Snapshot]
    hop: Hop
    link_edges: Tensor  # the places in ``hop`` of the snapshots' links, in their order
    past: Tensor
    recall: Recall


class EdgeScorer(nn.Module):
    """The logit that a link is causal: an MLP on its ends' ``GCN(x + embedding of degree) + time code``."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.by_degree = nn.Parameter(torch.zeros(_DEGREES, width))
        self.gcn = GCN(width, 2 * width, width)
        self.as_target, self.as_source = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width, bias=False)
        self.output = nn.Linear(4 * width, 1)

    def forward(self, x: Tensor, snapshot: Snapshot) -> Tensor:
        y = self.gcn(x + gather_rows(self.by_degree, snapshot.degree), [snapshot.hop] * 2) + snapshot.code
        target, source = snapshot.links
        hidden = gather_rows(self.as_target(y), target).add_(gather_rows(self.as_source(y), source))
        return self.output(hidden.relu_()).squeeze(1)


class CausalAttention(nn.Module):
    """Multi-head attention along some links, with each link's score multiplying its attention logit."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.feature_mask, self.feed_forward = nn.Parameter(torch.zeros(width)), FeedForward(width)

    def forward(self, x: Tensor, links: Tensor, score: Tensor, rows: Tensor) -> Tensor:
        target, source = links
        q = self.query(gather_rows(x, target)).unflatten(1, (self.heads, -1))
        k, v = self.key_value(gather_rows(x, source)).unflatten(1, (2, self.heads, -1)).unbind(1)
        logits = score * (q * k).sum(2).T / q.shape[2] ** 0.5
        weight = torch.stack([edge_softmax(head, target, len(x)) for head in logits], dim=1)
        messages = (weight[:, :, None] * v).flatten(1) * self.feature_mask.softmax(0)
        return self.feed_forward(gather_rows(x + sum_by_group(messages, target, len(x)), rows))


class EnvironmentModel(nn.Module):
    """A Gaussian over each state's environment, from the links that are not causal, and a learned prior for it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.posterior = GraphConvolution(width, width), GraphConvolution(width, 2 * width)
        self.prior_first, self.prior = GraphConvolution(width, width), nn.Linear(width, 2 * width)

    def forward(
        self, x: Tensor, hop: Hop, present: Tensor, score: Tensor, rows: Tensor, code: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The environments of some rows, drawn in training, and their divergences from the prior.

        ``present`` is 1 for the edges of ``hop`` to follow. Only the first convolution weights them by their ``score``.
        """
        plain, scored = _normalised(present, hop), _normalised(present * score, hop)
        posterior = gather_rows(self.posterior(self.first(x, hop, scored).relu(), hop, plain), rows)
        prior = self.prior(gather_rows(self.prior_first(x, hop, plain), rows).relu() + code)
        (mean, spread), (prior_mean, prior_spread) = posterior.chunk(2, dim=1), prior.chunk(2, dim=1)
        log_sd, prior_log_sd = F.logsigmoid(spread), F.logsigmoid(prior_spread)
        divergence = gaussian_kl((mean - prior_mean) / prior_log_sd.exp(), log_sd - prior_log_sd)
        return draw_gaussian(mean, log_sd, self.training), divergence


class CausalSubgraphEncoder(Encoder):
    """Splits each snapshot into a causal subgraph and an environment, and predicts from the first (DyCIL).

    The best-scored ``causal_share`` of a snapshot's directed edges feed spatial and then temporal attention. The others
    feed a variational model, whose draws are the variant patterns and whose divergence has the weight ``kl_weight``.
    Every snapshot that a history touches is computed whole.
    """

    has_variant = True

    def __init__(
        self, in_size: int, *, width: int = 32, heads: int = 4, causal_share: float = 0.2, kl_weight: float = 0.01
    ) -> None:
        super().__init__()
        check_share(causal_share=causal_share)
        self.width, self.causal_share, self.kl_weight = width, causal_share, kl_weight
        self.temporal = TemporalAttention(width, heads)
        self.embed, self.scorer = nn.Linear(in_size, width, bias=False), EdgeScorer(width)
        self.spatial, self.environment = CausalAttention(width, heads), EnvironmentModel(width)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        past, recall = self.temporal.plan(graph, states, device)
        active = [keys for keys in active_keys(graph, past.time.unique().tolist()) if len(keys)]
        snapshots = [self._snapshot(graph, States.of(keys), device) for keys in active]
        keys = torch.cat([past.node[:0], *active])
        rows, idle = rows_among(keys, past.keys())
        inputs, (hop,) = plan_hops(graph, States.of(torch.cat([keys, idle])), 1, device)
        return Plan(inputs, _Work(snapshots, hop, _link_edges(hop), rows.to(device), recall))

    def _snapshot(self, graph: DynamicGraph, states: States, device: torch.device) -> Snapshot:
        (hop,) = plan_hops(graph, states, 1, device).work
        degree = (hop.target_ptr.diff() - 1).clamp_max(_DEGREES - 1)
        return Snapshot(hop, hop.pairs[:, _link_edges(hop)], degree, time_code(states.time[:1], self.width).to(device))

    def split_links(self, x: Tensor, snapshots: list[Snapshot]) -> tuple[Tensor, Tensor]:
        """Each directed edge's score, and whether it is causal."""
        sizes = [snapshot.hop.targets for snapshot in snapshots]
        logits, causal = [x.new_empty(0)], [x.new_empty(0, dtype=torch.bool)]
        # One snapshot at a time, so that rounding at the cut cannot depend on which others were asked for.
        for part, snapshot in zip(x[: sum(sizes)].split(sizes), snapshots, strict=True):
            logits.append(self.scorer(self.embed(part), snapshot))
            best = logits[-1].detach().topk(math.ceil(self.causal_share * len(logits[-1])), sorted=False).values
            causal.append(logits[-1] >= F.pad(best, (0, 1), value=math.inf).min())
        return torch.cat(logits).sigmoid(), torch.cat(causal)

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        snapshots, hop, link_edges, past, recall = plan.work
        h, (score, causal) = self.embed(x), self.split_links(x, snapshots)
        kept = causal.nonzero().flatten()
        spatial = self.spatial(h, hop.pairs[:, link_edges[kept]], gather_rows(score, kept), past)
        z = self.temporal(spatial, recall)
        ones = torch.ones_like(hop.weight)
        present, score = ones.index_fill(0, link_edges[kept], 0), ones.index_copy(0, link_edges, score)
        variant, divergence = self.environment(h, hop, present, score, past[: len(z)], recall.code[: len(z)])
        return Encoding(z, variant, self.kl_weight * divergence)


def _normalised(weight: Tensor, hop: Hop) -> Tensor:
    target, source = hop.pairs
    scale = sum_by_group(weight, target, hop.targets).rsqrt()
    return weight * gather_rows(scale, target) * gather_rows(scale, source)


def _link_edges(hop: Hop) -> Tensor:
    return (hop.pairs[0] != hop.pairs[1]).nonzero().flatten()


DYCIL = Method(
    CausalSubgraphEncoder,
    Intervention,
    defaults={"weight_decay": 5e-4, "epochs": 300},
    task_defaults={"node": {"causal_share": 0.5, "kl_weight": 1e-3, "lr": 0.03, "interventions": 100}},
)
