"""The two kinds of head that score a pair at a time: from exact times, or from the last whole snapshot."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.stream import exact_times, usual_gap
from dyood.data.timeline import Timeline
from dyood.model.heads import InnerProduct
from dyood.model.model import Head, Model
from dyood.model.protocols import Problem, Samples
from dyood.ops.pair_facts import TIME_SCALES, EventIndex, pair_facts

_UNITS = ("number", "second", "month")
# Not on the head, which the trainer copies, and not past the life of the graph.
_INDEXED = WeakKeyDictionary[DynamicGraph, dict[str, tuple[Any, Any]]]()


class EventHead(Head):
    """Remembers the step of the snapshots that the model's encoder was trained on."""

    view: Tensor
    reads_states = True  # False if the logits ignore the embeddings

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.register_buffer("view", torch.zeros(3, dtype=torch.float64))

    def prepare(self, model: Model, task: Any) -> None:
        if (line := task.step) is not None:
            self.view.copy_(torch.tensor([_UNITS.index(line.unit), line.origin, line.step], dtype=torch.float64))

    @property
    def step(self) -> Timeline | None:
        unit, origin, step = self.view.tolist()
        return Timeline(_UNITS[int(unit)], origin, step) if step else None


class SnapshotProduct(EventHead):
    """The link task's head, for methods that read snapshots."""

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__(problem, width)
        self.product = InnerProduct(problem, width)

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        return self.product(z, rows, features)


class ExactHead(EventHead):
    """Reads the links before each sample's exact time. Its time scales run from the usual gap to the training span."""

    scales: Tensor
    reads_states = False

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__(problem, width)
        self.register_buffer("scales", torch.ones(TIME_SCALES, dtype=torch.float64))

    def prepare(self, model: Model, task: Any) -> None:
        super().prepare(model, task)
        time = task.stream.time[task.training_links]
        gap = usual_gap(time)
        self.scales.copy_(torch.from_numpy(np.geomspace(gap, max(gap, time[-1] - time[0]), TIME_SCALES)))
        task.train_at_exact_times(model, self)

    def describe(self, graph: DynamicGraph, pairs: Tensor, time: Tensor) -> Tensor:
        """``[n, ...]`` what ``forward`` takes as features, for training on pairs in their given order."""
        raise NotImplementedError

    def raw_facts(self, samples: Samples) -> Tensor:
        assert samples.exact_time is not None
        return self.facts(samples.graph, samples.nodes, samples.exact_time)[0]

    def facts(self, graph: DynamicGraph, pairs: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        return pair_facts(self.index(graph), pairs.to(self.scales.device), time.to(self.scales.device))

    def index(self, graph: DynamicGraph) -> EventIndex:
        def build() -> EventIndex:
            links, time = (each.to(self.scales.device) for each in (graph.events.edge_index, exact_times(graph)))
            return EventIndex.of(links, time, graph.num_nodes, self.scales, graph.directed)

        return self.remembered(graph, "index", build)

    def remembered(self, graph: DynamicGraph, name: str, build: Any) -> Any:
        """What ``build()`` makes of a graph and this head's buffers, made anew only once they change."""
        kept = _INDEXED.setdefault(graph, {})
        key = self.scales.device, [buffer.tolist() for buffer in self.buffers()]
        if name not in kept or kept[name][0] != key:
            kept[name] = key, build()
        return kept[name][1]
