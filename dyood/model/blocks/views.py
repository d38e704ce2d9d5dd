"""Views of the training snapshots: the same nodes and features, with some links flipped."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from dyood.data.graph import DynamicGraph
from dyood.model.model import Model
from dyood.model.objective import Objective
from dyood.model.protocols import Batch, Samples, Task
from dyood.ops.integers import contains, sorted_unique
from dyood.ops.states import States


class Views(nn.Module):
    """Serves each batch on every view. Views are drawn anew each epoch.

    A draw depends only on the run's seed and the epoch. All ranks therefore see the same views, as does a resumed run.
    """

    def prepare(self, model: Model, task: Task) -> None:
        graph, links = task.graph, slice(task.graph.ptr[task.steps.stop])
        self.graph = graph.replace(edge_index=graph.edge_index[:, links], edge_time=graph.edge_time[links])
        self._seed = int(torch.randint(2**62, ()))

    def draw(self, seed: int) -> None:
        """Draw an epoch's views."""
        raise NotImplementedError

    def flips(self) -> list[Tensor]:
        """For each view of the latest draw, ``[3, n]`` flips on the CPU: two nodes and a snapshot."""
        raise NotImplementedError

    def start_epoch(self, epoch: int) -> None:
        self.draw(self._seed + epoch - 1)
        vars(self).pop("graphs", None)

    @cached_property
    def graphs(self) -> list[DynamicGraph]:
        return [flip_links(self.graph, each) for each in self.flips()]

    def keep_shapes(self, model: Model) -> bool:
        """Whether a step on these views has the same shapes in every epoch, and reads nothing from the device."""
        return False

    def plan(self, model: Model, states: States) -> Any:
        """What ``forward`` can use in every epoch, if anything. Without it, each view is planned as a graph."""

    def forward(self, model: Model, batch: Batch, planned: Any = None) -> list[Batch]:
        return [model.on_view(batch, graph) for graph in self.graphs]


class ViewObjective(Objective):
    """An objective whose ``views``, if it has any, are prepared with it and drawn at the start of each epoch."""

    views: Views | None

    def prepare(self, model: Model, task: Task) -> None:
        if self.views is not None:
            self.views.prepare(model, task)
        self.capturable = self.views is None or self.views.keep_shapes(model)

    def plan(self, model: Model, samples: Samples) -> Any:
        return None if self.views is None else self.views.plan(model, samples.states)

    def start_epoch(self, epoch: int) -> None:
        if self.views is not None:
            self.views.start_epoch(epoch)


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
    return risks.var(correction=min(1, len(risks) - 1))
