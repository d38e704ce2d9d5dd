"""A graph's links: as they were given, by snapshot, and by node."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.errors import InputError
from dyood.ops import EdgeHistory
from dyood.ops.integers import contains, divide, search, sorted_unique
from dyood.ops.states import MAX_SNAPSHOTS

_DTYPES = {"exact_time": torch.float64, "values": torch.float32}


class Events(NamedTuple):
    """Links in any order, repeats included. The fields are arguments of :class:`DynamicGraph`."""

    edge_index: Tensor
    edge_time: Tensor
    exact_time: Tensor | None = None
    values: Tensor | None = None
    environment: Tensor | None = None

    def each(self, change: Callable[[str, Tensor], Tensor]) -> Events:
        columns = self._asdict().items()
        return self._replace(**{name: change(name, column) for name, column in columns if column is not None})

    def where(self, rows: Tensor) -> Events:
        return self.each(lambda name, column: column[:, rows] if name == "edge_index" else column[rows])

    def joined(self, other: Events) -> Events:
        """Both, without environments. Where one lacks exact times or values, they are NaN."""

        def join(name: str, like: Tensor) -> Tensor:
            parts = [(getattr(each, name), (len(each.edge_time), *like.shape[1:])) for each in (self, other)]
            filled = [like.new_full(shape, torch.nan) if part is None else part for part, shape in parts]
            return torch.cat(filled, int(name == "edge_index"))

        either = other._replace(**{name: column for name, column in self._asdict().items() if column is not None})
        return either._replace(environment=None).each(join)


class Links:
    """The links of a :class:`DynamicGraph`, once per snapshot and sorted by (time, source, target)."""

    def __init__(
        self, events: Events, num_nodes: int, num_snapshots: int, directed: bool = False, num_sources: int | None = None
    ) -> None:
        edge_index, edge_time, exact_time, values, _ = events
        if num_snapshots > MAX_SNAPSHOTS:
            raise InputError(
                f"{num_snapshots:,} snapshots is over the limit of {MAX_SNAPSHOTS:,}; "
                "edge_time must be a snapshot index, not a timestamp"
            )
        if num_snapshots * num_nodes**2 >= 2**63:
            raise InputError(f"{num_nodes:,} nodes in {num_snapshots:,} snapshots is over the limit of T * N^2 < 2^63")
        check_index("edge_index", edge_index, num_nodes)
        check_index("edge_time", edge_time, num_snapshots)
        for name, column in zip(events._fields[2:], events[2:], strict=True):
            if column is not None:
                check_shape(name, column, len(edge_time), *["V"] * (name == "values"))
        self.num_nodes, self.num_snapshots = num_nodes, num_snapshots
        self.directed, self.num_sources = directed and num_sources is None, num_sources
        events = events.each(lambda name, column: column.detach().to("cpu", _DTYPES.get(name, torch.int64)))
        if not (proper := events.edge_index[0] != events.edge_index[1]).all():
            events = events.where(proper)
        keys = self.link_keys(events.edge_index[0], events.edge_index[1], events.edge_time)
        self.keys, self.environment = sorted_unique(keys), None
        if events.environment is not None:
            self.environment = torch.zeros_like(self.keys).scatter_reduce_(
                0, search(self.keys, keys), events.environment, "amin", include_self=False
            )
        self.edge_time, pair = divide(self.keys, num_nodes**2)
        source, target = self.edge_index = torch.stack(divide(pair, num_nodes))
        self.ptr: list[int] = search(self.edge_time, torch.arange(num_snapshots + 1)).tolist()
        if num_sources is not None and ((source >= num_sources) | (target < num_sources)).any():
            raise InputError(f"edge_index has a link within one side of the split at node {num_sources}")
        plain = exact_time is None and values is None
        self.events = Events(self.edge_index, self.edge_time, environment=self.environment) if plain else events

    def link_keys(self, source: Tensor, target: Tensor, time: Tensor | int) -> Tensor:
        """One integer per link, in the order of ``self.keys``."""
        if not self.directed:
            source, target = torch.minimum(source, target), torch.maximum(source, target)
        return (time * self.num_nodes + source) * self.num_nodes + target

    def has_links(self, source: Tensor, target: Tensor, time: Tensor | int) -> Tensor:
        """Whether each pair is linked in its snapshot."""
        return contains(self.keys, self.link_keys(source, target, time))

    @property
    def num_links(self) -> int:
        return len(self.keys)

    @property
    def bipartite(self) -> bool:
        return self.num_sources is not None

    def links(self, time: int) -> Tensor:
        """``[2, E_t]`` links of one snapshot."""
        return self.edge_index[:, self.ptr[time] : self.ptr[time + 1]]

    def active_nodes(self, time: int) -> Tensor:
        """Sorted nodes that have a link in one snapshot."""
        return sorted_unique(self.links(time).flatten())

    @cached_property
    def first_seen(self) -> Tensor:
        """``[N]`` snapshot of each node's first link, and ``MAX_SNAPSHOTS`` for a node that has none."""
        never = torch.full((self.num_nodes,), MAX_SNAPSHOTS)
        return never.scatter_reduce_(0, self.edge_index.flatten(), self.edge_time.repeat(2), "amin")

    def messages(self) -> tuple[Tensor, Tensor]:
        """``(edge_index, edge_time)`` with every linked pair once in each direction, as encoders read the graph."""
        graph = (
            Links(Events(self.edge_index, self.edge_time), self.num_nodes, self.num_snapshots)
            if self.directed
            else self
        )
        return torch.cat([graph.edge_index, graph.edge_index.flip(0)], dim=1), graph.edge_time.repeat(2)

    @cached_property
    def history(self) -> EdgeHistory:
        """Each node's :meth:`messages` in order of time: the index that attention, hops, activity and walks read."""
        return EdgeHistory(*self.messages(), self.num_nodes, self.num_snapshots)
