"""A graph with its split over time and its held-out links."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.schema import Schema
from dyood.errors import InputError, listing
from dyood.registry import TASKS


class Split(NamedTuple):
    """The snapshots whose links or labels each part predicts."""

    train: range
    validation: range
    test: range

    @classmethod
    def of(cls, sizes: Sequence[float] | str | None, num_snapshots: int, task: str = "link") -> Split:
        """Split by three counts of snapshots or three fractions; 70/10/20 by default. The test's may be 0.

        Snapshot 0 has no past to predict its links from, so the link task needs two training snapshots. Counts that
        fall short of the total leave the last snapshots unused. Of four sizes, the first is of the snapshots before
        training starts, which serve as history alone.

        Example:
            >>> Split.of("10,1,5", 16)
            Split(train=range(0, 10), validation=range(10, 11), test=range(11, 16))
            >>> Split.of("4,11,1,0", 16)
            Split(train=range(4, 15), validation=range(15, 16), test=range(16, 16))
        """
        parts, least = _four_sizes((0.7, 0.1, 0.2) if sizes is None else sizes), 1 + TASKS[task].lag
        tested = int(parts[3] > 0)
        if num_snapshots < least + 1 + tested:
            raise InputError(
                f"the {task} task needs at least {least + 1 + tested} snapshots ({least} to train, 1 to validate"
                f"{', 1 to test' * tested}), but the data has {num_snapshots}; give a shorter step with --every, or a "
                "longer history"
            )
        if max(parts) < 1:
            test = min(max(tested, round(parts[3] * num_snapshots)), num_snapshots - least - 1)
            validation = min(max(1, round(parts[2] * num_snapshots)), num_snapshots - least - test)
            start = min(round(parts[0] * num_snapshots), num_snapshots - validation - test - 1)
            stop = num_snapshots - validation - test
        else:
            start, train, validation, test = map(int, parts)
            stop = start + train
        if stop < least:
            raise InputError("--split needs at least 2 training snapshots, since the first is only history")
        end = stop + validation + test
        if end > num_snapshots:
            raise InputError(
                f"--split {f'{start},' * (start > 0)}{stop - start},{validation},{test} needs {end} snapshots, but the "
                f"data has {num_snapshots}; give smaller counts, fractions such as 0.7,0.1,0.2, or a shorter step with "
                "--every"
            )
        return cls(range(start, stop), range(stop, stop + validation), range(stop + validation, end))

    def ending_at(self, end: int, least: int) -> Split | None:
        """The split moved back to stop at ``end``, with training up to at least ``least``. None if that cannot be."""
        if end >= self.test.stop:
            return self
        if end > self.test.start:
            return self._replace(test=range(self.test.start, end))
        tested = end - bool(self.test)
        stop = max(least, tested - len(self.validation))
        start = min(self.train.start, stop - 1)
        return Split(range(start, stop), range(stop, tested), range(tested, end)) if stop < tested else None


def _four_sizes(sizes: Sequence[float] | str) -> list[float]:
    try:
        parts = [float(size) for size in (sizes.split(",") if isinstance(sizes, str) else sizes)]
    except (TypeError, ValueError):
        parts = []
    parts = [0.0, *parts] if len(parts) == 3 else parts
    counts = all(part >= 0 and part.is_integer() for part in parts)
    fractions = all(0 <= part < 1 for part in parts) and math.isclose(sum(parts), 1, abs_tol=0.011)
    if len(parts) != 4 or 0 in parts[1:3] or not (counts or fractions):
        raise InputError(
            "--split must be three counts of snapshots, as in 10,1,5, or three fractions that add up to 1, as in "
            "0.7,0.1,0.2. Only the test's may be 0, and a fourth in front skips the first snapshots; "
            f"got {sizes!r}"
        )
    return parts


@dataclass(frozen=True, eq=False)
class Dataset:
    """What a run trains and is scored on.

    Attributes:
        graph: the in-distribution graph, over all snapshots.
        shifted: the held-out links, on the same nodes and snapshots.
        schema: how the tables were read, so that later ones are read the same way.
        negatives: a data set's own evaluation negatives, under "graph" and "shifted": one ``[2, n]`` tensor a snapshot.
        notes: what a user should know about this data, printed with the summary.
        environment_names: a name for each number in ``graph.environment``.
    """

    graph: DynamicGraph
    split: Split
    task: str = "link"
    shifted: DynamicGraph | None = None
    schema: Schema | None = None
    negatives: dict[str, list[Tensor]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    environment_names: tuple[str, ...] = ()

    @classmethod
    def from_graph(
        cls,
        graph: DynamicGraph,
        *,
        split: Split | Sequence[float] | str | None = None,
        task: str = "link",
        shifted: DynamicGraph | None = None,
    ) -> Dataset:
        """Split a graph over time, as :meth:`Split.of` does. ``shifted`` holds other links on the same nodes.

        Example:
            >>> import torch
            >>> graph = DynamicGraph(torch.tensor([[0, 1, 2, 0], [1, 2, 3, 3]]), torch.arange(4))
            >>> Dataset.from_graph(graph).split.test
            range(3, 4)
        """
        if TASKS[task].reads_labels and graph.labels is None:
            raise InputError(f"the {task} task needs labels; give the graph labels=NodeLabels(...)")
        if shifted is not None:
            for name in ("num_nodes", "num_snapshots", "directed", "num_sources"):
                if getattr(shifted, name) != getattr(graph, name):
                    raise InputError(f"shifted must have {name}={getattr(graph, name)}, got {getattr(shifted, name)}")
            if shifted.features is None and graph.features is not None:
                shifted = shifted.replace(features=graph.features)
            if shifted.labels is None and graph.labels is not None:
                shifted = shifted.replace(labels=graph.labels)
        if not isinstance(split, Split):
            split = Split.of(split, graph.num_snapshots, task)
        return cls(graph, split, task, shifted, Schema.default(graph))

    @property
    def snapshot_names(self) -> list[str]:
        """Each snapshot's start, in the table's own times."""
        return (self.schema or Schema()).timeline.names(self.graph.num_snapshots)

    def summary(self) -> str:
        """What was understood of the data, one fact a line."""
        graph, everything = self.graph, range(self.graph.num_snapshots)
        nodes, kind = f"{graph.num_nodes:,}", "directed" if graph.directed else "undirected"
        if graph.num_sources is not None:
            nodes += f" ({graph.num_sources:,} sources, {graph.num_nodes - graph.num_sources:,} targets)"
            kind = "bipartite"
        snapshots = f"{self._period(everything)}, in steps of {(self.schema or Schema()).timeline.step_name}"
        if empty := sum(graph.ptr[time] == graph.ptr[time + 1] for time in everything):
            snapshots += f"; {empty:,} without links"
        parts = {"history only": everything[: self.split.train.start], **self.split._asdict()}
        parts["unused"] = everything[self.split.test.stop :]
        lines = [
            ("nodes", nodes),
            ("links", f"{graph.num_links:,} {kind}"),
            ("snapshots", snapshots),
            ("features", self._features()),
        ]
        if graph.labels is not None:
            classes = graph.labels.classes
            kinds = f"in {len(classes):,} classes: {listing(classes)}" if classes else "numbers"
            lines.append(("labels", f"{len(graph.labels.node):,} {kinds}"))
        lines.append(("split", ", ".join(f"{name} {self._period(part)}" for name, part in parts.items() if part)))
        lines.append(("hold-out", "none" if self.shifted is None else f"{self.shifted.num_links:,} links"))
        lines += [("note", note) for note in self.notes]
        return "\n".join(f"{name:<11}{text}" for name, text in lines)

    def name_of(self, snapshots: range) -> str:
        names = self.snapshot_names
        return names[snapshots[0]] + f" to {names[snapshots[-1]]}" * (len(snapshots) > 1)

    def _period(self, part: range) -> str:
        return f"{len(part):,} ({self.name_of(part)})"

    def _features(self) -> str:
        features = self.graph.features
        if features is None:
            return "none given; each node is described by its past activity"
        text = f"{len(features.names):,} ({listing(features.names, 6)})"
        if features.time.any():
            text += ", dated"
        if missing := int(features.values.isnan().sum()):
            text += f"; {missing:,} values are missing"
        if absent := self.graph.num_nodes - len(features.node.unique_consecutive()):
            text += f"; {absent:,} nodes have no row"
        return text + "; a missing value is replaced by the training mean"

    def whole_graph(self) -> DynamicGraph:
        """The graph with its held-out links put back."""
        return (
            self.graph
            if self.shifted is None
            else self.graph.with_events(self.graph.events.joined(self.shifted.events))
        )


def as_dataset(data: Dataset | DynamicGraph) -> Dataset:
    """A data set as it is, or a graph with the link task and the default split. Anything else is told what to pass."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, DynamicGraph):
        return Dataset.from_graph(data)
    if hasattr(data, "src") and hasattr(data, "t") and not hasattr(data, "columns"):
        advice = "dyood.data.from_temporal_data(data, every=STEP, directed=...), where STEP is a snapshot's length in t"
    elif hasattr(data, "edge_index") and not hasattr(data, "columns"):
        advice = "dyood.DynamicGraph(data.edge_index, edge_time, features=data.x), with each link's snapshot"
    elif isinstance(data, list | tuple) and data and hasattr(data[0], "edge_index"):
        advice = "dyood.data.from_data_list(data)"
    else:
        advice = "dyood.load_tables(data) for a table of links, or dyood.load_dataset(name)"
    raise InputError(f"data must be a Dataset or a DynamicGraph, got {type(data).__name__}; pass {advice}")
