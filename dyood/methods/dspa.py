"""DSPA ("Mitigating Dynamic Graph Distribution Shifts via Spectral Augmentation", IJCAI 2026)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_choice, check_count, check_heads, check_share
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.methods.method import Method
from dyood.model.blocks.fitted_views import FittedViews, UnionPlan, spectral_views
from dyood.model.blocks.message_passing import GraphConvolution, plan_hops
from dyood.model.blocks.views import ViewObjective, variance
from dyood.model.model import Model
from dyood.model.objective import Terms
from dyood.model.protocols import Batch, Encoder, Encoding, Plan, Problem, Samples
from dyood.nn import ranks
from dyood.nn.contrastive import ContrastiveLoss, unit_rows
from dyood.ops.indexing import gather_rows
from dyood.ops.integers import contains, positions, search, sort_with_order, take
from dyood.ops.perceptron import perceptron
from dyood.ops.states import States


class SnapshotGCN(Encoder):
    """DSPA's shared encoder: two graph convolutions on a state's own snapshot, with no memory of earlier ones.

    As in the authors' code, the hidden layer is four times ``width``, and the output is cut into ``chunks`` that are
    each scaled to unit length. That code's dropout (0.5 and 0.9) is one setting here, and is off by default.
    """

    capturable = reads_link_weights = True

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
        (inner, outer), first, second = plan.work, self.first, self.second
        if (self.training and self.dropout) or first.in_features > first.out_features:
            hidden = first(F.dropout(x, self.dropout, self.training), inner).relu_()
            z = second(F.dropout(hidden, self.dropout, self.training), outer)
        else:  # both sums are over the narrow ends, so nothing comes between the dense layers
            z = outer.propagate(perceptron(inner.propagate(x), first.weight, first.bias, second.weight, None))
            z = z + second.bias
        return Encoding(unit_rows(z.unflatten(1, (self.chunks, -1))).flatten(1))


class _Planned(NamedTuple):
    views: UnionPlan | None
    changeable: Tensor
    keys: Tensor  # of the states, sorted
    rows: Tensor


class SpectralInvariance(ViewObjective):
    """Task loss on the graph + ``variance_weight`` * its variance over spectral views + ``alpha`` * InfoNCE.

    The ablations are ``alpha=0`` (no contrastive loss), ``views=0`` (no augmentation), ``flips=uniform`` and
    ``flips=exact`` (exact eigenvalues).
    """

    views: FittedViews | None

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

    def plan(self, model: Model, samples: Samples) -> _Planned | None:
        if self.views is None:
            return None
        states = samples.states.to(model.device)
        changeable = self.views.changeable(states)  # most states have no link, and so the same embedding in every view
        views = self.views.plan(model, States(*(take(each, changeable) for each in states)))
        return _Planned(views, changeable, *sort_with_order(states.keys()))

    def forward(self, model: Model, batch: Batch) -> Terms:
        original = model(batch)
        if self.views is None:
            return {"task": original.risk}
        planned = batch.objective_plan or self.plan(model, batch.samples)
        assert planned is not None
        shifted = [model.encoder(view.x, view.plan).z for view in self.views(model, batch, planned.views)]
        if planned.views is not None:
            shifted = [original.encoding.z.index_copy(0, planned.changeable, z) for z in shifted]
        losses = [model.loss(model.head(z, batch.rows, batch.features), batch.target) for z in shifted]
        spread = variance(torch.stack([ranks.batch_mean(each) for each in losses]))
        terms = {"task": original.risk, "variance": self.variance_weight * spread}
        if not self.alpha:
            return terms
        z = self._at_anchors(planned, [original.encoding.z, *shifted])
        return terms | {"contrast": self.alpha * self.contrast(z[0], z[1:], shuffle=False)}

    def _at_anchors(self, planned: _Planned, embeddings: list[Tensor]) -> Tensor:
        """``[1 + K, n, width]`` embeddings of distinct states of the whole batch, in an order that all ranks draw."""
        keys, everyones = planned.keys, ranks.union(planned.keys)
        lots = ranks.agreed(torch.rand(len(everyones), device=keys.device))
        chosen = lots.topk(min(self.anchors, len(lots))).indices
        if everyones is keys:
            rows = take(planned.rows, chosen)
            return torch.stack([gather_rows(z, rows) for z in embeddings])
        anchors = take(everyones, chosen)
        held = positions(contains(keys, anchors))
        own = torch.stack([gather_rows(z, take(planned.rows, search(keys, anchors[held]))) for z in embeddings])
        # A state that several ranks hold is summed once for each, which a cosine ignores.
        return ranks.sum_over_ranks(own.new_zeros(len(own), len(anchors), own.shape[2]).index_copy(1, held, own))


DSPA = Method(
    SnapshotGCN,
    SpectralInvariance,
    defaults={"epochs": 200, "patience": 20},
    task_defaults={"link": {"scaling": "whiten"}, "node": {"chunks": 8}},
)
