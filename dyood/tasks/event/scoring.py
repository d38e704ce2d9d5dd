"""Any model's logits of pairs at exact times."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.stream import Integers, Stream, Times, exact_times
from dyood.data.timeline import Timeline
from dyood.model.model import Model
from dyood.model.protocols import Samples
from dyood.model.scorer import score
from dyood.tasks.event.heads import ExactHead
from dyood.tasks.metrics import check_scores

_EXACT_PAIRS, _SNAPSHOT_PAIRS = 1 << 14, 1 << 20  # at once: facts should stay in cache, and embeddings be shared


class View:
    """A graph as an encoder reads it: in its own snapshots, or in those of another ``step``.

    Attributes:
        stream: the links, with the snapshots of the given graph.
        graph, timeline: with those of the step.
    """

    def __init__(self, graph: DynamicGraph, timeline: Timeline, step: Timeline | None) -> None:
        self.stream, self.timeline = Stream(graph), step or timeline
        self.graph = graph if step is None else _in_steps(graph, timeline, step)
        self._filled = np.append(-1, np.flatnonzero(np.diff(self.graph.ptr)))

    def states(self, time: Times) -> Integers:
        """The last snapshot with a link that is over by each time; -1 if there is none."""
        return self._filled[np.searchsorted(self._filled, self.timeline.snapshots(time).clip(min=0)) - 1]

    def samples(self, pairs: Integers, time: Times, target: Tensor | None = None) -> Samples:
        state = torch.from_numpy(self.states(time).clip(min=0))
        return replace(
            Samples.at(self.graph, torch.from_numpy(pairs), state, target), exact_time=torch.from_numpy(time)
        )

    def logits(self, model: Model, pairs: Integers, time: Times, batch_size: int) -> np.ndarray:
        exact, logits = isinstance(model.head, ExactHead), np.empty(len(time), np.float32)
        early = (self.states(time) < 0) & getattr(model.head, "reads_states", True)
        size = _EXACT_PAIRS if exact else _SNAPSHOT_PAIRS
        for rows, is_early in ((np.flatnonzero(~early), False), (np.flatnonzero(early), True)):
            graph = self._before_first_snapshot(exact) if is_early and len(rows) else self.graph
            for part in (rows[start : start + size] for start in range(0, len(rows), size)):
                samples = replace(self.samples(pairs[:, part], time[part]), graph=graph)
                logits[part] = score(model, samples, 0 if exact else batch_size).numpy()
        check_scores(logits)
        return logits

    def _before_first_snapshot(self, exact: bool) -> DynamicGraph:
        """Without dated features, and without links unless the head picks them by their exact times."""
        graph, features = self.graph, self.graph.features
        if features is not None and features.time.any():
            features = replace(features, values=features.values[:0], node=features.node[:0], time=features.time[:0])
        events = graph.events if exact else graph.events.where(torch.zeros(0, dtype=torch.int64))
        return graph.with_events(events, features=features)


def _in_steps(graph: DynamicGraph, timeline: Timeline, step: Timeline) -> DynamicGraph:
    time, features = exact_times(graph), graph.features
    snapshots = step.snapshots(time.numpy()).clip(min=0)
    if features is not None and features.time.any():
        # A row may date from anywhere in its snapshot, so it counts from the step in which that snapshot ends.
        end = timeline.starts(features.time.numpy() + 1)
        features = replace(features, time=torch.from_numpy(step.snapshots(end - 1e-6 * step.duration).clip(min=0)))
    events = graph.events._replace(edge_time=torch.from_numpy(snapshots), exact_time=time)
    count = step.count(time.numpy()) if len(time) else 1
    return graph.with_events(events, num_snapshots=max(1, count), features=features, labels=None)
