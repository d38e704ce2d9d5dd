"""SPAN (Lin et al., "Spectral Augmentation for Self-Supervised Learning on Graphs", ICLR 2023)."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_share
from dyood.methods.dspa import DSPA
from dyood.model.blocks.fitted_views import FittedViews
from dyood.model.blocks.views import ViewObjective
from dyood.model.model import Model
from dyood.model.objective import Terms
from dyood.model.protocols import Batch, Problem
from dyood.nn import ranks
from dyood.nn.augmentation import GraphViews
from dyood.nn.spectral.budget import projected_ascent
from dyood.nn.spectral.candidates import CandidatePairs, candidate_pairs
from dyood.ops.indexing import gather_rows, sum_by_group

_STEPS, _CAP = 40, 0.8


def spectrum_norm(candidates: CandidatePairs, probability: Tensor) -> Tensor:
    """The Euclidean norm of the eigenvalues of ``D^-1/2 (A + I) D^-1/2``, for the expected graph of ``[C]`` flips.

    The matrix is symmetric, so that is its Frobenius norm, and no eigenvalue is needed.
    """
    weight, (first, second) = candidates.weights(probability), candidates.pairs
    inverse = 1 / (1 + sum_by_group(weight.repeat(2), candidates.pairs.flatten(), len(candidates.nodes)))
    off_diagonal = weight.square() * gather_rows(inverse, first) * gather_rows(inverse, second)
    return (inverse.square().sum() + 2 * off_diagonal.sum()).sqrt()


def opposite_views(ratio: float, edge_index: Tensor, *, side: Tensor | None, generator: torch.Generator) -> GraphViews:
    """Two views of one graph: the first raises the norm of its spectrum, and the second lowers it."""
    candidates = candidate_pairs(edge_index, keep_bipartite=False, side=side, generator=generator)
    budget = ratio * int(candidates.is_edge.sum())

    def climb(sign: int, step_size: float) -> Tensor:
        return projected_ascent(
            lambda probability: sign * spectrum_norm(candidates, probability[0]),
            torch.zeros(1, len(candidates), device=edge_index.device),
            budget,
            steps=_STEPS,
            step_size=step_size,
            cap=_CAP,
        )

    # Most of the ascent's gradient points out of the feasible set, so it needs longer steps, as in SPAN's code.
    return GraphViews(candidates, torch.cat([climb(1, 100.0), climb(-1, 1.0)]))


class SpectralContrast(ViewObjective):
    """Task loss + ``alpha`` * a contrast between the nodes of each view and the other view's summary of their snapshot.

    Each view flips up to a share ``ratio`` of the links and zeroes each feature with probability ``feature_drop``.
    Negatives are the same nodes, embedded with the features shuffled within the snapshot. Ranks shuffle only the states
    that they read, so they get other negatives than one process does.
    """

    views: FittedViews

    def __init__(
        self, problem: Problem, width: int, *, alpha: float = 1.0, ratio: float = 0.3, feature_drop: float = 0.4
    ) -> None:
        super().__init__(problem, width)
        check_share(ratio=ratio, feature_drop=feature_drop)
        self.alpha, self.feature_drop = alpha, feature_drop
        self.views = FittedViews(partial(opposite_views, ratio))
        self.project = nn.Linear(width, width)

    def forward(self, model: Model, batch: Batch) -> Terms:
        return {"task": model(batch).risk} | (
            {"contrast": self.alpha * self.contrast(model, batch)} if self.alpha else {}
        )

    def contrast(self, model: Model, batch: Batch) -> Tensor:
        time, ends = batch.samples.states.time.to(model.device), batch.rows.flatten()
        snapshots = batch.samples.graph.num_snapshots
        # A state counts once per sample that reads it, which makes the means independent of how ranks split a batch.
        uses = sum_by_group(batch.x.new_ones(len(ends)), ends, len(time))
        sizes = ranks.sum_over_ranks(sum_by_group(uses, time, snapshots))
        real, corrupted, summaries = [], [], []
        for view in self.views(model, batch, batch.objective_plan):
            x = view.x * ranks.agreed((torch.rand(view.x.shape[1], device=model.device) >= self.feature_drop).float())
            real.append(model.encoder(x, view.plan).z)
            shuffled = gather_rows(x, _shuffle_within(view.plan.inputs.time.to(model.device)))
            corrupted.append(model.encoder(shuffled, view.plan).z)
            totals = ranks.sum_over_ranks(sum_by_group(real[-1] * uses[:, None], time, snapshots))
            totals.register_hook(ranks.sum_over_ranks)  # the other ranks' samples read these totals too
            summaries.append(gather_rows(self.project((totals / sizes.clamp_min(1)[:, None]).sigmoid()), time))
        losses = [
            F.softplus(-(summary * positive).sum(1)) + F.softplus((summary * negative).sum(1))
            for summary, positive, negative in zip(summaries[::-1], real, corrupted, strict=True)
        ]
        return ranks.sum_over_ranks(torch.stack(losses).mean(0) @ uses) / sizes.sum()


def _shuffle_within(time: Tensor) -> Tensor:
    """A random permutation of the rows that moves none to another snapshot."""
    shuffled = torch.rand(len(time), device=time.device).argsort()
    shuffled = shuffled[time[shuffled].argsort(stable=True)]
    return torch.empty_like(shuffled).index_copy_(0, time.argsort(stable=True), shuffled)


SPAN = replace(DSPA, objective=SpectralContrast)
