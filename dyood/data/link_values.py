"""The values and labels of earlier links, as a model's inputs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.data.faded import HALF_LIVES, FadedSums, Floats, Index, once_per_graph, shrunk, totals
from dyood.data.links import Events, Links
from dyood.errors import InputError
from dyood.ops.states import States

_LIMIT = 20.0  # in standard deviations


@dataclass(frozen=True)
class LinkInputs:
    """How a model reads ``graph.events.values``, as fitted on the training snapshots.

    Attributes:
        centres, scales: a value becomes ``asinh((value - centre) * scale)``, which tames amounts, and 0 if missing.
        repeats: whether some pairs link more often within a snapshot than others.
        codes: the classes to read, if one more column holds the code of the link's class.
        standard: the mean and deviation, if one more column holds a numeric label.
        delay: the snapshots that pass before a link's label is known.
    """

    centres: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    repeats: bool = False
    codes: tuple[int, ...] = ()
    standard: tuple[float, ...] = ()
    delay: int = 0

    @classmethod
    def fit(cls, graph: Links, stop: int, labelled: bool = False) -> LinkInputs:
        """From the snapshots before ``stop``. If ``labelled``, the last column is a label, which the task describes."""
        events = graph.events.where(graph.events.edge_time < stop)
        columns: Any = [] if events.values is None else events.values.numpy().T[: -1 if labelled else None]
        fitted = [_centre_and_scale(column) for column in columns]
        links, counts = graph.ptr[stop], np.arange(1)
        if len(events.edge_time) > links:
            counts = np.unique(event_keys(graph, events).numpy(), return_counts=True)[1]
        return cls(tuple(each[0] for each in fitted), tuple(each[1] for each in fitted), bool(np.ptp(counts)))

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> LinkInputs:
        return cls(**{name: tuple(each) if isinstance(each, list) else each for name, each in record.items()})  # type: ignore[arg-type]

    @property
    def values(self) -> int:
        return len(self.centres)

    @property
    def labels(self) -> int:
        """The columns of a label: one for a number, or one a class."""
        return len(self.codes) or len(self.standard) // 2

    @property
    def attributes(self) -> int:
        """The columns of :meth:`LinkValues.attributes`. All later states share an edge's, so a late label is none."""
        return self.values + (0 if self.delay else self.labels) + 1

    def value_facts(self, roles: int) -> int:
        return roles * len(HALF_LIVES) * (self.values + 1)

    def label_facts(self, roles: int, of_nodes: bool = False) -> int:
        more = roles * self.labels + len(self.codes) if of_nodes else 0
        return roles * len(HALF_LIVES) * (self.labels + more + 1) * bool(self.labels)

    def of(self, graph: Links) -> LinkValues:
        return once_per_graph(LinkValues, graph, self)


def event_keys(graph: Links, events: Events) -> Tensor:
    return graph.link_keys(events.edge_index[0], events.edge_index[1], events.edge_time)


def _centre_and_scale(column: Floats) -> tuple[float, float]:
    known = np.sort(column[~np.isnan(column)]).astype(np.float64)
    if len(known) == 0 or known[0] == known[-1]:
        return 0.0, 0.0
    low, median, high = np.quantile(known, [0.25, 0.5, 0.75])
    return float(median), float(1 / (high - low or known.std()))


class _Dated(NamedTuple):
    ends: Index
    time: Index
    columns: Floats


class LinkValues:
    """Faded means of the values and labels of each node's and each pair's links, up to a snapshot.

    Each block of facts has, for each of ``HALF_LIVES``, the shrunk means and the logarithm of the number of links,
    repeats included. A directed graph has a block for each direction. A graph without values reads as all missing.
    Answers are on the device of their queries.
    """

    def __init__(self, graph: Links, inputs: LinkInputs) -> None:
        events, self._inputs = graph.events, inputs
        self._nodes, self._snapshots, self._directed = graph.num_nodes, graph.num_snapshots, graph.directed
        ends, time, raw = events.edge_index.numpy(), events.edge_time.numpy(), _raw_values(events, inputs)
        scaled = np.arcsinh((raw[:, : inputs.values] - np.array(inputs.centres)) * np.array(inputs.scales))
        self._values = _Dated(ends, time, np.nan_to_num(scaled.clip(-_LIMIT, _LIMIT)).astype(np.float32))
        known = ~np.isnan(label := raw[:, -1] if inputs.labels else np.full(len(raw), np.nan))
        self._labels = _Dated(ends[:, known], time[known], label_columns(label[known], inputs.codes, inputs.standard))

    def _pair(self, ends: Tensor, directed: bool) -> Tensor:
        source, target = ends if directed else (ends[0].minimum(ends[1]), ends[0].maximum(ends[1]))
        return target.add(source, alpha=self._nodes)

    def _stored_pair(self, links: _Dated, directed: bool) -> Index:
        return self._pair(torch.from_numpy(links.ends), directed).numpy()

    def _by_node(self, links: _Dated, *more: Floats) -> list[FadedSums]:
        """Of the links that a node gave and received, or of all. ``more`` has further columns for each end."""
        columns = [np.hstack([links.columns, each]) for each in more] or [links.columns] * 2
        if self._directed:
            return [FadedSums(links.ends[end], links.time, columns[end], self._snapshots) for end in (0, 1)]
        return [FadedSums(links.ends.ravel(), np.tile(links.time, 2), np.vstack(columns), self._snapshots)]

    def _by_pair(self, links: _Dated) -> FadedSums:
        return FadedSums(self._stored_pair(links, self._directed), links.time, links.columns, self._snapshots)

    @cached_property
    def _node_values(self) -> list[FadedSums]:
        return self._by_node(self._values)

    @cached_property
    def _node_labels(self) -> list[FadedSums]:
        """With the partner's own means at the time, which tell a harsh rater from a bad film."""
        links, plain = self._labels, self._by_node(self._labels)
        ends, time = torch.from_numpy(links.ends), torch.from_numpy(links.time)
        means = [torch.cat([shrunk(each.at(end, time)[:, -1])[:, :-1] for each in plain], 1).numpy() for end in ends]
        return self._by_node(links, *means[::-1])

    @cached_property
    def _pair_values(self) -> FadedSums:
        return self._by_pair(self._values)

    @cached_property
    def _pair_labels(self) -> FadedSums:
        return self._by_pair(self._labels)

    def node_values(self, states: States) -> Tensor:
        """``[n, directions, half-lives, values + 1]``."""
        return shrunk(torch.stack([each.at(*states) for each in self._node_values], 1))

    def node_labels(self, states: States) -> Tensor:
        """As :meth:`node_values`, with the partners' means after the labels' own.

        Last come the roots of the classes' shares, since the first link of a rare class says the most.
        """
        time = states.time - self._inputs.delay
        means = shrunk(torch.stack([each.at(states.node, time) for each in self._node_labels], 1))
        return torch.cat([means, means[..., : len(self._inputs.codes)].sqrt()], -1)

    def pair_values(self, pairs: Tensor, time: Tensor) -> Tensor:
        return self._both_ways(self._pair_values, pairs, time)

    def pair_labels(self, pairs: Tensor, time: Tensor) -> Tensor:
        return self._both_ways(self._pair_labels, pairs, time - self._inputs.delay)

    def _both_ways(self, sums: FadedSums, pairs: Tensor, time: Tensor) -> Tensor:
        ways = [pairs, pairs.flip(0)] if self._directed else [pairs]
        return shrunk(torch.stack([sums.at(self._pair(ends, self._directed), time) for ends in ways], 1))

    @cached_property
    def attributes(self) -> Tensor:
        """A row for each of ``graph.messages()``: its pair's mean values and labels in the snapshot, and log count.

        In a directed graph those of the links into the message's target come first, then of those out of it.
        """
        keys = np.unique(self._values.time * self._nodes**2 + self._stored_pair(self._values, False))
        blocks = []
        for links in (self._values, *([] if self._inputs.delay or not self._inputs.labels else [self._labels])):
            row = np.searchsorted(keys, links.time * self._nodes**2 + self._stored_pair(links, False))
            found, sums = totals(row + len(keys) * (self._directed & (links.ends[0] > links.ends[1])), links.columns)
            blocks.append(np.zeros((len(keys) * (1 + self._directed), sums.shape[1]), np.float32))
            blocks[-1][found] = np.column_stack([sums[:, :-1] / sums[:, -1:], np.log1p(sums[:, -1].copy())])
        table = torch.from_numpy(np.hstack([blocks[0], *(block[:, :-1] for block in blocks[1:])]))
        return torch.cat([table, table.roll(len(keys), 0)], 1) if self._directed else table.repeat(2, 1)


def label_columns(label: np.ndarray, codes: tuple[int, ...], standard: tuple[float, ...]) -> Floats:
    """A standardised number, or a column for each class of ``codes``."""
    if standard:
        return ((label[:, None] - standard[0]) / standard[1]).clip(-_LIMIT, _LIMIT).astype(np.float32)
    return (label[:, None] == np.array(codes)).astype(np.float32)


def _raw_values(events: Events, inputs: LinkInputs) -> Floats:
    width = inputs.values + bool(inputs.labels)
    if events.values is None or width == 0:
        return np.full((len(events.edge_time), width), np.nan, np.float32)
    if events.values.shape[1] < width:
        raise InputError(f"the model reads {width} values of each link, but the graph has {events.values.shape[1]}")
    return events.values.numpy()
