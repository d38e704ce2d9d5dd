"""Views of the training snapshots: the same nodes and features, with some links flipped."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dyood.data.graph import DynamicGraph
from dyood.model.model import Model
from dyood.model.objective import Objective
from dyood.model.protocols import Batch, Task
from dyood.nn import ranks
from dyood.nn.augmentation import GraphViews, SpectralAugmentation
from dyood.ops.integers import contains, sorted_unique


class Views(nn.Module):
    """Serves each batch on every view. Views are drawn anew each epoch, so a mini-batch pays only for its own plans.

    A draw depends only on the run's seed and the epoch. All ranks therefore see the same views, as does a resumed run.
    """

    def prepare(self, model: Model, task: Task) -> None:
        graph, links = task.graph, slice(task.graph.ptr[task.steps.stop])
        self.graph = graph.replace(edge_index=graph.edge_index[:, links], edge_time=graph.edge_time[links])
        self._seed = int(torch.randint(2**62, ()))

    def draw_flips(self, generator: torch.Generator) -> list[Tensor]:
        """For each view, ``[3, n]`` flips: two nodes and a snapshot."""
        raise NotImplementedError

    def start_epoch(self, epoch: int) -> None:
        flips = self.draw_flips(torch.Generator().manual_seed(self._seed + epoch - 1))
        self.graphs = [flip_links(self.graph, each) for each in flips]

    def forward(self, model: Model, batch: Batch) -> list[Batch]:
        return [model.on_view(batch, graph) for graph in self.graphs]


class ViewObjective(Objective):
    """An objective whose ``views``, if it has any, are prepared with it and drawn at the start of each epoch."""

    views: Views | None

    def prepare(self, model: Model, task: Task) -> None:
        if self.views is not None:
            self.views.prepare(model, task)

    def start_epoch(self, epoch: int) -> None:
        if self.views is not None:
            self.views.start_epoch(epoch)


class FittedViews(Views):
    """Bernoulli flips whose probabilities are fitted once per training snapshot.

    Args:
        fit: solves one snapshot, with the arguments and result of :meth:`SpectralAugmentation.fit`.
    """

    def __init__(self, fit: Callable[..., GraphViews]) -> None:
        super().__init__()
        self.fit = fit

    def prepare(self, model: Model, task: Task) -> None:
        super().prepare(model, task)
        graph, generator = self.graph, torch.Generator().manual_seed(self._seed - 1)
        side = None if graph.num_sources is None else torch.arange(graph.num_nodes) >= graph.num_sources
        candidates, probabilities = [], []
        for time in range(task.steps.stop):
            fitted = self.fit(graph.links(time).to(model.device), side=side, generator=generator).to("cpu")
            pairs = fitted.candidates.nodes[fitted.candidates.pairs]
            candidates.append(torch.cat([pairs, torch.full_like(pairs[:1], time)]))
            probabilities.append(fitted.probability)
        self.candidates, self.probability = torch.cat(candidates, dim=1), torch.cat(probabilities, dim=1)

    def draw_flips(self, generator: torch.Generator) -> list[Tensor]:
        drawn = torch.rand(self.probability.shape, generator=generator) < self.probability
        return [self.candidates[:, chosen] for chosen in drawn]


def spectral_views(
    views: int, ratio: float, *, rank: int = 128, uniform: bool = False, exact: bool = False
) -> FittedViews:
    """DSPA's views. Only a graph declared bipartite is kept so, not a snapshot that happens to have no odd cycle."""
    augmentation = SpectralAugmentation(views, ratio, rank=rank, keep_bipartite=False, uniform=uniform, exact=exact)
    return FittedViews(augmentation.fit)


def flip_links(graph: DynamicGraph, flips: Tensor) -> DynamicGraph:
    """Unlink each of the ``[3, n]`` (node, node, snapshot) that is linked, and link the others. A repeat counts once.

    In a directed graph a flip removes or adds both directions, and the other links keep theirs.

    Example:
        >>> path = DynamicGraph(torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 0]))
        >>> flip_links(path, torch.tensor([[1, 0], [0, 2], [0, 0]])).links(0).tolist()
        [[0, 1], [2, 2]]
    """
    undirected = graph.replace(directed=False) if graph.directed else graph
    links = torch.cat([graph.edge_index, graph.edge_time[None]])
    kept = links[:, ~contains(sorted_unique(undirected.link_keys(*flips)), undirected.link_keys(*links))]
    added = flips[:, ~undirected.has_links(*flips)]
    links = torch.cat([kept, added, added[[1, 0, 2]]] if graph.directed else [kept, added], dim=1)
    return graph.replace(edge_index=links[:2], edge_time=links[2])


def variance(risks: Tensor) -> Tensor:
    """The sample variance of the views' ``[K]`` risks; 0 for one view."""
    return ranks.variance_among(risks, torch.ones_like(risks))
