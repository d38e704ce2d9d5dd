"""Views whose flips are drawn on the model's device, with probabilities that are fitted once.

All views are parts of one graph, the *union* of the links and of the pairs that some view may add. An encoder that
reads link weights is planned on that once, and a view is then just other weights: no draw changes a shape.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.model.blocks.views import Views
from dyood.model.model import Model
from dyood.model.protocols import Batch, Plan, Task
from dyood.nn.augmentation import GraphViews, SpectralAugmentation
from dyood.ops.integers import contains, distinct, positions, search, take
from dyood.ops.resident import resident
from dyood.ops.states import States


class UnionPlan(NamedTuple):
    """A plan on the union, its inputs if they are fixed, and each hop's edges as columns of the table of weights."""

    plan: Plan
    x: Tensor | None
    entries: list[Tensor]


class FittedViews(Views):
    """Bernoulli flips of the ``union``'s links, with a ``[K, links]`` ``probability``.

    Args:
        fit: solves one snapshot, with the arguments and result of :meth:`SpectralAugmentation.fit`.
    """

    def __init__(self, fit: Callable[..., GraphViews]) -> None:
        super().__init__()
        self.fit = fit

    def prepare(self, model: Model, task: Task) -> None:
        super().prepare(model, task)
        graph, device, (candidates, probability) = self.graph, model.device, self._fit_snapshots(model, task)
        links = torch.cat([graph.edge_index, graph.edge_time[None]])
        both = torch.cat([links, candidates], dim=1)
        self.union = union = DynamicGraph(
            both[:2], both[2], num_nodes=graph.num_nodes, num_snapshots=graph.num_snapshots
        )
        place = search(union.keys, union.link_keys(*candidates))
        self.probability = (
            probability.new_zeros(len(probability), union.num_links).index_copy_(1, place, probability).to(device)
        )
        linked = torch.zeros(union.num_links, dtype=torch.bool).index_fill_(
            0, search(union.keys, union.link_keys(*links)), True
        )
        states, _, ends = distinct(States(union.edge_index, union.edge_time).keys())
        self._linked, self._states, self._ends = (each.to(device) for each in (linked, states, ends))
        # A view's weights of the links, of the states' loops, and of an idle state's. A replay reads them here.
        self._weights = self.probability.new_empty(len(probability), union.num_links + len(states) + 1)
        self.start_epoch(1)

    def _fit_snapshots(self, model: Model, task: Task) -> tuple[Tensor, Tensor]:
        """The ``[3, C]`` pairs that some view may flip, and their ``[K, C]`` probabilities."""
        graph, generator = self.graph, torch.Generator().manual_seed(self._seed - 1)
        side = None if graph.num_sources is None else torch.arange(graph.num_nodes) >= graph.num_sources
        candidates, probabilities = [], []
        for time in range(task.steps.stop):
            fitted = self.fit(graph.links(time).to(model.device), side=side, generator=generator).to("cpu")
            possible = fitted.probability.any(0)
            pairs = fitted.candidates.nodes[fitted.candidates.pairs[:, possible]]
            candidates.append(torch.cat([pairs, torch.full_like(pairs[:1], time)]))
            probabilities.append(fitted.probability[:, possible])
        return torch.cat(candidates, dim=1), torch.cat(probabilities, dim=1)

    def draw(self, seed: int) -> None:
        device = self.probability.device
        noise = torch.rand(self.probability.shape, generator=torch.Generator(device).manual_seed(seed), device=device)
        self._flipped = noise < self.probability
        present = (self._flipped ^ self._linked).float()
        # Sums of ones are exact, so a GPU's atomic ones are the same on every run.
        degree = present.new_ones(len(present), len(self._states) + 1)
        first, second = (end.expand_as(present) for end in self._ends)
        degree.scatter_add_(1, first, present).scatter_add_(1, second, present)
        shared = (degree.gather(1, first) * degree.gather(1, second)).rsqrt_()
        torch.cat([present * shared, degree.reciprocal()], dim=1, out=self._weights)

    def flips(self) -> list[Tensor]:
        links = torch.cat([self.union.edge_index, self.union.edge_time[None]])
        return [links[:, chosen] for chosen in self._flipped.cpu()]

    def keep_shapes(self, model: Model) -> bool:
        return model.encoder.reads_link_weights and not model.swap

    def changeable(self, states: States) -> Tensor:
        """The rows of the states that have a link in some view."""
        return positions(contains(self._states, states.keys()))

    def plan(self, model: Model, states: States) -> UnionPlan | None:
        if not model.encoder.reads_link_weights:
            return None
        union, entries = self.union, []
        node, time = inputs = (plan := model.encoder.plan(union, states, model.device)).inputs
        own = union.num_links + torch.where(
            contains(self._states, inputs.keys()), search(self._states, inputs.keys()), len(self._states)
        )
        for target, source in (hop.pairs for hop in plan.work):
            u, v = take(node, target), take(node, source)
            link = search(resident(union.keys, model.device), union.link_keys(u, v, take(time, source)))
            entries.append(torch.where(u == v, take(own, source), link))
        return UnionPlan(plan, None if model.swap else model.inputs(self.graph, inputs), entries)

    def forward(self, model: Model, batch: Batch, planned: UnionPlan | None = None) -> list[Batch]:
        if planned is None:
            return super().forward(model, batch)
        (inputs, hops), views = planned.plan, []
        x = model.inputs(self.graph, inputs) if planned.x is None else planned.x
        for weights in self._weights:
            weighted = [
                hop._replace(weight=take(weights, each)) for hop, each in zip(hops, planned.entries, strict=True)
            ]
            views.append(replace(batch, x=x, plan=Plan(inputs, weighted)))
        return views


def spectral_views(
    views: int, ratio: float, *, rank: int = 128, uniform: bool = False, exact: bool = False
) -> FittedViews:
    """DSPA's views. Only a graph declared bipartite is kept so, not a snapshot that happens to have no odd cycle."""
    augmentation = SpectralAugmentation(views, ratio, rank=rank, keep_bipartite=False, uniform=uniform, exact=exact)
    return FittedViews(augmentation.fit)
