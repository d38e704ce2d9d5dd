"""A graph's links: as they were given, by snapshot, and by node."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.data.splice import Splice
from dyood.errors import InputError
from dyood.ops import EdgeHistory
from dyood.ops.integers import contains, divide, positions, search, sort_with_order, sorted_unique
from dyood.ops.states import MAX_SNAPSHOTS, States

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

    def where(self, rows: Tensor | slice) -> Events:
        return self.each(lambda name, column: column[:, rows] if name == "edge_index" else column[rows])

    def starts_with(self, other: Events) -> bool:
        """Whether the other's links come first, unchanged. A missing column of numbers counts as NaN."""
        head = self.where(slice(len(other.edge_time)))
        if self.environment is not None and self.environment is not other.environment:
            return False
        return all(_same(*each) for each in zip(head[:-1], other[:-1], strict=True))

    def joined(self, other: Events) -> Events:
        """Both, without environments. Where one lacks exact times or values, they are NaN."""

        def join(name: str, like: Tensor) -> Tensor:
            parts = [(getattr(each, name), (len(each.edge_time), *like.shape[1:])) for each in (self, other)]
            filled = [like.new_full(shape, torch.nan) if part is None else part for part, shape in parts]
            return torch.cat(filled, int(name == "edge_index"))

        either = other._replace(**{name: column for name, column in self._asdict().items() if column is not None})
        return either._replace(environment=None).each(join)


def _same(one: Tensor | None, other: Tensor | None) -> bool:
    if one is None or other is None:
        return all(each is None or bool(each.isnan().all()) for each in (one, other))
    if not one.is_cpu or one.requires_grad or one.dtype != other.dtype:
        return False
    bits = f"i{one.element_size()}"  # so that NaN equals itself
    return np.array_equal(one.numpy().view(bits), other.numpy().view(bits))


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
        events = _stored(events)
        keys = self.keys_of(events)
        self.keys, self.environment = sorted_unique(keys), None
        if events.environment is not None:
            self.environment = torch.zeros_like(self.keys).scatter_reduce_(
                0, search(self.keys, keys), events.environment, "amin", include_self=False
            )
        self.edge_index, self.edge_time, *_ = self._links_of(self.keys)
        source, target = self.edge_index
        self.ptr: list[int] = search(self.edge_time, torch.arange(num_snapshots + 1)).tolist()
        if num_sources is not None and ((source >= num_sources) | (target < num_sources)).any():
            raise InputError(f"edge_index has a link within one side of the split at node {num_sources}")
        plain = exact_time is None and values is None
        self.events = Events(self.edge_index, self.edge_time, environment=self.environment) if plain else events

    def _put_after(self, earlier: Links, events: Events) -> Events:
        """Take in the links of a graph on the first nodes and snapshots. Returns those here that it did not have.

        ``events`` are that graph's and then this one's. Whatever it has indexed is spliced, and not sorted again.
        """
        keys = earlier.keys if self.num_nodes == earlier.num_nodes else self._rekeyed(earlier.keys, earlier)
        splice, added = Splice.of(keys, self.keys)
        fresh = self._links_of(added)
        self.keys, self.edge_time = splice(keys, added), splice(earlier.edge_time, fresh.edge_time)
        self.edge_index, self.environment = earlier.edge_index, events.environment
        if len(added):
            self.edge_index = torch.from_numpy(np.empty((2, len(self.keys)), np.int64))
            for end in range(2):
                splice(earlier.edge_index[end], fresh.edge_index[end], self.edge_index[end])
        if self.environment is not None:
            self.environment = earlier.environment
        self.ptr = search(self.edge_time, torch.arange(self.num_snapshots + 1)).tolist()
        plain = events.exact_time is None and events.values is None
        self.events = (
            Events(self.edge_index, self.edge_time, environment=self.environment) if plain else _stored(events)
        )
        if "first_seen" in vars(earlier):
            self.first_seen = self._first_seen(fresh)
            self.first_seen[: earlier.num_nodes].clamp_max_(earlier.first_seen)
        if "history" in vars(earlier):
            self.history = self._history_after(earlier, *(self._undirected_after(earlier, fresh) or (splice, added)))
        return fresh

    def _undirected_after(self, earlier: Links, fresh: Events) -> tuple[Splice, Tensor] | None:
        if not self.directed:
            return None
        keys = self._rekeyed(earlier._undirected_keys, earlier)
        splice, added = Splice.of(keys, self.keys_of(fresh._replace(edge_index=fresh.edge_index.sort(0).values)))
        self._undirected_keys = splice(keys, added)
        return splice, added

    def _history_after(self, earlier: Links, links: Splice, added: Tensor) -> EdgeHistory:
        old, fresh = earlier.history, self._links_of(added)
        (source, target), time = _both_ways(fresh.edge_index, fresh.edge_time)
        _, order = sort_with_order((target * self.num_snapshots + time) * self.num_nodes + source)
        source, target = (States(end[order], time[order]).keys() for end in (source, target))
        # Within a state's edges, which are sorted by source, each new one finds its place by bisection.
        low, high = search(old.target, target), search(old.target, target, "right")
        while (open_ := low < high).any():
            middle = (low + high) // 2
            beyond = open_ & (old.source[middle.clamp_max(len(old.source) - 1)] < source)
            low, high = torch.where(beyond, middle + 1, low), torch.where(beyond, high, middle)
        splice, history = Splice(low, len(old.target)), copy.copy(old)
        numbers = Splice(torch.cat([links.before, links.before + links.count]), 2 * links.count)
        history.target, history.source = splice(old.target, target), splice(old.source, source)
        history.edge_id = splice(numbers.moved(old.edge_id), numbers.new[order])
        history.num_nodes, history.num_snapshots = self.num_nodes, self.num_snapshots
        ptr = torch.cat([old.ptr, old.ptr[-1].expand(self.num_nodes - earlier.num_nodes)])
        history.ptr = ptr + search(States.of(target).node, torch.arange(len(ptr)))
        return history

    def _rekeyed(self, keys: Tensor, earlier: Links) -> Tensor:
        """Another graph's keys, as this one packs them."""
        size, more = earlier.num_nodes, self.num_nodes - earlier.num_nodes
        if not more or not len(keys):
            return keys
        row = keys.numpy() // size  # time * size + source
        return torch.from_numpy(keys.numpy() + more * (row + row // size * self.num_nodes))

    def _links_of(self, keys: Tensor) -> Events:
        time, pair = divide(keys, self.num_nodes**2)
        return Events(torch.stack(divide(pair, self.num_nodes)), time)

    def link_keys(self, source: Tensor, target: Tensor, time: Tensor | int) -> Tensor:
        """One integer per link, in the order of ``self.keys``."""
        if not self.directed:
            source, target = torch.minimum(source, target), torch.maximum(source, target)
        return (time * self.num_nodes + source) * self.num_nodes + target

    def keys_of(self, events: Events) -> Tensor:
        return self.link_keys(events.edge_index[0], events.edge_index[1], events.edge_time)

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
        ends = self.links(time).flatten()
        if 8 * len(ends) < self.num_nodes:
            return sorted_unique(ends)
        return positions(torch.zeros(self.num_nodes, dtype=torch.bool).index_fill_(0, ends, True))

    @cached_property
    def first_seen(self) -> Tensor:
        """``[N]`` snapshot of each node's first link, and ``MAX_SNAPSHOTS`` for a node that has none."""
        return self._first_seen(Events(self.edge_index, self.edge_time))

    def _first_seen(self, links: Events) -> Tensor:
        never = torch.full((self.num_nodes,), MAX_SNAPSHOTS)
        return never.scatter_reduce_(0, links.edge_index.flatten(), links.edge_time.repeat(2), "amin")

    @cached_property
    def _undirected_keys(self) -> Tensor:
        source, target = self.edge_index
        return sorted_unique(self.link_keys(source.minimum(target), source.maximum(target), self.edge_time))

    def messages(self) -> tuple[Tensor, Tensor]:
        """``(edge_index, edge_time)`` with every linked pair once in each direction, as encoders read the graph."""
        links = self._links_of(self._undirected_keys) if self.directed else self
        return _both_ways(links.edge_index, links.edge_time)

    @cached_property
    def history(self) -> EdgeHistory:
        """Each node's :meth:`messages` in order of time: the index that attention, hops, activity and walks read."""
        return EdgeHistory(*self.messages(), self.num_nodes, self.num_snapshots)


def _both_ways(edge_index: Tensor, edge_time: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([edge_index, edge_index.flip(0)], dim=1), edge_time.repeat(2)


def _stored(events: Events) -> Events:
    """On the CPU, in the stored types, and without self-links."""
    events = events.each(lambda name, column: column.detach().to("cpu", _DTYPES.get(name, torch.int64)))
    return events if (proper := events.edge_index[0] != events.edge_index[1]).all() else events.where(proper)
