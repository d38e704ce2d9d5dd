"""Views of a graph whose spectra differ as much as a budget of edge flips allows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dyood.errors import InputError
from dyood.nn.guards import Stateless
from dyood.nn.randomness import draw_uniform
from dyood.nn.spectral.budget import project_onto_budget, projected_ascent
from dyood.nn.spectral.candidates import CandidatePairs, candidate_pairs
from dyood.nn.spectral.edge_lists import edges_by_graph
from dyood.nn.spectral_distance import SpectralDistance


@dataclass(frozen=True, eq=False)
class GraphViews:
    """K distributions over graphs: view ``k`` flips candidate ``c`` with ``probability[k, c]`` (DSPA, Eq. 3).

    Attributes:
        candidates: the graph and its ``C`` candidate pairs.
        probability: ``[K, C]``. A row's sum is that view's expected number of flips.
    """

    candidates: CandidatePairs
    probability: Tensor

    def __len__(self) -> int:
        return len(self.probability)

    def sample_flips(self, generator: torch.Generator | None = None) -> Tensor:
        """``[K, C]`` booleans: a fresh draw of the pairs that each view flips."""
        noise = draw_uniform(*self.probability.shape, generator=generator, device=self.probability.device)
        return noise < self.probability

    def sample(self, generator: torch.Generator | None = None) -> list[Any]:
        """A fresh ``edge_index`` for each view, with the input's node ids and each edge in both directions.

        A graph that was given weights gets ``(edge_index, edge_weight)`` for each view.
        """
        graph, drawn = self.candidates, self.sample_flips(generator)
        if graph.weight is None:
            return [graph.edge_index(flips) for flips in drawn]
        return [(graph.edge_index(flips), graph.edge_weight(flips)) for flips in drawn]

    def to(self, device: torch.device | str) -> GraphViews:
        return GraphViews(self.candidates.to(device), self.probability.to(device))


class SpectralAugmentation(Stateless):
    """Learned edge flips, from "Mitigating Dynamic Graph Distribution Shifts via Spectral Augmentation" (DSPA).

    Projected gradient ascent raises ``Var_k distance(probability_k)`` (Eq. 5), the variance over the views of the
    :class:`SpectralDistance` to the input graph. So some views move the spectrum far, and others hardly at all.

    The graph is read as undirected. Isolated nodes stay isolated, self-loops are kept, and a bipartite graph's views
    are bipartite. The module has no weights: :meth:`fit` solves one graph, and its result draws any number of views.

    Args:
        num_views: K.
        ratio: the budget, as a share of the number of undirected edges. It bounds a view's expected number of flips.
        steps: steps of the ascent.
        step_size: length of the first step, in budgets. Longer steps drive the far views to the same flips.
        rank: bound on the number of eigenpairs of the large components. Small ones are solved in full.
        cap: bound on each flip's probability.
        non_edge_ratio: non-edges that may be added, per edge; see :func:`candidate_pairs`. With 0, views only remove.
        spend_budget: every view uses its whole budget. Without this, the variance is largest when about half of the
            views flip nothing, and those are then copies of the input.
        keep_bipartite: add no edge within a side if the graph is bipartite.
        uniform: learn nothing, and flip every candidate with the same probability.
        exact: use exact eigenvalues, for graphs of up to 6,000 non-isolated nodes.

    Example:
        >>> ring = torch.stack([torch.arange(50), torch.arange(50).roll(1)])
        >>> generator = torch.Generator().manual_seed(0)
        >>> views = SpectralAugmentation(num_views=3, ratio=0.2).fit(ring, generator=generator)
        >>> views.probability.sum(1).round()
        tensor([10., 10., 10.])
        >>> first, second, third = views.sample(generator)  # each is an edge_index; draw again every epoch
    """

    def __init__(
        self,
        num_views: int = 4,
        ratio: float = 0.2,
        *,
        steps: int = 15,
        step_size: float = 0.2,
        rank: int = 128,
        cap: float = 0.8,
        non_edge_ratio: float = 2.0,
        spend_budget: bool = True,
        keep_bipartite: bool = True,
        uniform: bool = False,
        exact: bool = False,
    ) -> None:
        super().__init__()
        for name, value, valid, expected in (
            ("num_views", num_views, num_views >= (1 if uniform else 2), "at least 2, or 1 with uniform flips"),
            ("ratio", ratio, 0 <= ratio <= 1, "between 0 and 1"),
            ("steps", steps, steps >= 0, "at least 0"),
            ("step_size", step_size, 0 < step_size < math.inf, "positive and finite"),
            ("rank", rank, rank >= 1, "at least 1"),
            ("cap", cap, 0 < cap <= 1, "above 0 and at most 1"),
            ("exact", exact, not (exact and uniform), "False with uniform flips, which use no eigenvalues"),
        ):
            if not valid:
                raise InputError(f"{name} must be {expected}, got {value}")
        self.num_views, self.ratio, self.cap, self.spend_budget = num_views, ratio, cap, spend_budget
        self.steps, self.step_size, self.rank = steps, step_size, rank
        self.non_edge_ratio, self.keep_bipartite = non_edge_ratio, keep_bipartite
        self.uniform, self.exact = uniform, exact

    def forward(
        self,
        edge_index: Tensor,
        *,
        side: Tensor | None = None,
        batch: Tensor | None = None,
        edge_weight: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> list[Any]:
        """Fit, and draw one ``edge_index`` per view. To draw repeatedly from one graph, keep the result of ``fit``."""
        return self.fit(edge_index, side=side, batch=batch, edge_weight=edge_weight, generator=generator).sample(
            generator
        )

    @torch.inference_mode(False)
    def fit(
        self,
        edge_index: Tensor,
        *,
        side: Tensor | None = None,
        batch: Tensor | None = None,
        edge_weight: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> GraphViews:
        """Learn the flip probabilities of one graph, on its device.

        Args:
            edge_index: ``[2, E]``, in any order, with one or both directions of each edge.
            side: ``[N]`` booleans that tell the two kinds of node of a bipartite graph apart. It is needed only if the
                graph is disconnected and neither kind is numbered before the other.
            batch: ``[N]`` the graph of each node, as in PyG. Each graph is fitted alone, with its own budget.
            edge_weight: ``[E]`` positive weights, which the spectra follow; see :func:`candidate_pairs`.
            generator: source of all randomness, on any device; torch's global one by default.
        """
        if batch is not None:
            graphs = edges_by_graph(edge_index, edge_weight, batch)
            fitted = [self.fit(edges, side=side, edge_weight=weight, generator=generator) for edges, weight in graphs]
            probability = torch.cat([views.probability for views in fitted], dim=1)
            return GraphViews(CandidatePairs.join([views.candidates for views in fitted]), probability)
        candidates = candidate_pairs(
            edge_index,
            self.non_edge_ratio,
            keep_bipartite=self.keep_bipartite,
            side=side,
            edge_weight=edge_weight,
            generator=generator,
        )
        budget = self.ratio * int(candidates.is_edge.sum())
        if self.uniform or budget == 0:
            zeros = torch.zeros(self.num_views, len(candidates), dtype=torch.float32, device=edge_index.device)
            return GraphViews(candidates, project_onto_budget(zeros, budget, self.cap, spend_budget=True))
        distance = SpectralDistance(candidates, self.rank, exact=self.exact)
        probability = projected_ascent(
            lambda probability: distance(probability).var(),
            self._start_apart(candidates.is_edge, budget, generator),
            budget,
            steps=self.steps,
            step_size=self.step_size,
            cap=self.cap,
            spend_budget=self.spend_budget,
        )
        return GraphViews(candidates, probability)

    def _start_apart(self, is_edge: Tensor, budget: float, generator: torch.Generator | None) -> Tensor:
        """Equal views are a stationary point, so each starts at random, with its own share of removals."""
        noise = draw_uniform(self.num_views, len(is_edge), generator=generator, device=is_edge.device)
        removals = torch.arange(1, self.num_views + 1).to(noise)[:, None] / (self.num_views + 1)
        mean = torch.where(is_edge, removals / is_edge.sum(), (1 - removals) / (~is_edge).sum())
        return 2 * budget * mean * noise

    def extra_repr(self) -> str:
        kind = "uniform=True" if self.uniform else "exact=True" if self.exact else f"rank={self.rank}"
        return f"num_views={self.num_views}, ratio={self.ratio}, {kind}"
