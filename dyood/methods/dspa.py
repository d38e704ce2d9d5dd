"""DSPA ("Mitigating Dynamic Graph Distribution Shifts via Spectral Augmentation", IJCAI 2026)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_choice, check_count, check_heads, check_share
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.methods.method import Method
from dyood.model.blocks.message_passing import GraphConvolution, plan_hops
from dyood.model.blocks.views import ViewObjective, Views, spectral_views, variance
from dyood.model.model import Model
from dyood.model.objective import Terms
from dyood.model.protocols import Batch, Encoder, Encoding, Plan, Problem
from dyood.nn import ranks
from dyood.nn.contrastive import ContrastiveLoss, unit_rows
from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.integers import contains
from dyood.ops.states import States


class SnapshotGCN(Encoder):
    """DSPA's shared encoder: two graph convolutions on a state's own snapshot, with no memory of earlier ones.

    As in the authors' code, the hidden layer is four times ``width``, and the output is cut into ``chunks`` that are
    each scaled to unit length. That code's dropout (0.5 and 0.9) is one setting here, and is off by default.
    """

    capturable = memoryless = True

    def __init__(self, in_size: int, *, width: int = 32, chunks: int = 4, dropout: float = 0.0) -> None:
        super().__init__()
        check_heads(width, chunks, "chunks")
        check_share(dropout=dropout)
        if width == chunks:
            raise InputError(f"width must be above chunks, since a chunk of one number is only a sign; got {width}")
        self.width, self.chunks, self.dropout = width, chunks, dropout
        self.first, self.second = GraphConvolution(in_size, 4 * width), GraphConvolution(4 * width, width)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        return plan_hops(graph, states, 2, device)

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        hidden = self.first(F.dropout(x, self.dropout, self.training), plan.work[0]).relu_()
        z = self.second(F.dropout(hidden, self.dropout, self.training), plan.work[1])
        return Encoding(unit_rows(z.unflatten(1, (self.chunks, -1))).flatten(1))


class SpectralInvariance(ViewObjective):
    """Task loss on the graph + ``variance_weight`` * its variance over spectral views + ``alpha`` * InfoNCE.

    The ablations are ``alpha=0`` (no contrastive loss), ``views=0`` (no augmentation), ``flips=uniform`` and
    ``flips=exact`` (exact eigenvalues).
    """

    def __init__(
        self,
        problem: Problem,
        width: int,
        *,
        views: int = 3,
        ratio: float = 0.2,
        alpha: float = 0.1,
        variance_weight: float = 1.0,
        flips: str = "spectral",
        rank: int = 128,
        temperature: float = 0.9,
        anchors: int = 2048,
    ) -> None:
        super().__init__(problem, width)
        check_choice("flips", flips, ("spectral", "uniform", "exact"))
        check_count(2, anchors=anchors)
        if views == 1 and flips != "uniform":
            raise InputError("views must be at least 2, so that their spectra can differ, or 0 for no augmentation")
        self.alpha, self.variance_weight, self.anchors = alpha, variance_weight, anchors
        self.contrast = ContrastiveLoss(temperature)
        uniform, exact = flips == "uniform", flips == "exact"
        self.views = spectral_views(views, ratio, rank=rank, uniform=uniform, exact=exact) if views else None

    def forward(self, model: Model, batch: Batch) -> Terms:
        original = model(batch)
        if self.views is None:
            return {"task": original.risk}
        shifted = self._embed_views(model, batch, self.views, original.encoding.z)
        losses = [model.loss(model.head(z, batch.rows, batch.features), batch.target) for z in shifted]
        spread = variance(torch.stack([ranks.batch_mean(each) for each in losses]))
        terms = {"task": original.risk, "variance": self.variance_weight * spread}
        if not self.alpha:
            return terms
        z = self._at_anchors(batch, [original.encoding.z, *shifted])
        shuffle = torch.Generator().manual_seed(int(ranks.agreed(torch.randint(2**62, (), device=model.device))))
        return terms | {"contrast": self.alpha * self.contrast(z[0], z[1:], shuffle)}

    def _embed_views(self, model: Model, batch: Batch, views: Views, z: Tensor) -> list[Tensor]:
        graph, states = batch.samples.graph, batch.samples.states
        if not model.encoder.memoryless:
            return [model.encoder(*model.plan(graph, states, view)).z for view in views.graphs]
        # A state without a link has none in any view, so this encoder would repeat its embedding. Most states are so.
        (rows,) = torch.where(contains(views.graph.history.target, states.keys()))
        linked, rows = States(states.node[rows], states.time[rows]), rows.to(z.device)
        return [z.index_copy(0, rows, model.encoder(*model.plan(graph, linked, view)).z) for view in views.graphs]

    def _at_anchors(self, batch: Batch, embeddings: list[Tensor]) -> Tensor:
        """``[1 + K, n, width]`` embeddings of distinct states drawn from the whole batch, the same on every rank."""
        keys = batch.samples.states.keys().to(batch.rows.device)
        anchors = ranks.draw_samples(keys, self.anchors, batch.rows.T.flatten()).unique()
        place = torch.searchsorted(anchors, keys).clamp_max_(len(anchors) - 1)
        (rows,) = torch.where(anchors[place] == keys)
        own = torch.stack([gather_rows(z, rows) for z in embeddings], dim=1)
        # A state that several ranks hold is summed once for each, which a cosine ignores.
        return ranks.sum_over_ranks(sum_by_group(own, place[rows], len(anchors))).transpose(0, 1)


DSPA = Method(
    SnapshotGCN, SpectralInvariance, defaults={"epochs": 200, "patience": 20}, task_defaults={"node": {"chunks": 8}}
)
