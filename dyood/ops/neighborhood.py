"""Which states attend to which: the index behind :func:`disentangled_attention`."""

from __future__ import annotations

import json
import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from dyood.checks import check_index, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.integers import count_up, take
from dyood.ops.schedule import Spans, cpu_schedule, gpu_schedule, keyed_by_edge

_DERIVED = ("schedule", "sizes", "_upload")


class Neighborhood:
    """A checked attention index on one device.

    Attributes:
        query_shape, key_shape: the leading sizes of q and of k.
        edge_id: for each row of a bias, its edge's position in ``edge_index``.
        spans, schedule, sizes: what the kernels read. The sizes are the pairs, the keys and each GPU wave's slots.
    """

    num_snapshots: int

    def __init_subclass__(cls) -> None:
        """Let ``torch.export`` take a neighbourhood as an input, and the default ``torch.load`` read one."""
        torch.serialization.add_safe_globals([cls])
        pytree.register_pytree_node(
            cls,
            _flatten,
            lambda tensors, layout: _unflatten(cls, tensors, layout),
            serialized_type_name=f"{cls.__module__}.{cls.__qualname__}",
            flatten_with_keys_fn=_flatten_with_keys,
        )

    def __init__(self, spans: Spans, edge_id: Tensor, query_shape: tuple[int, ...], key_shape: tuple[int, ...]) -> None:
        self.spans, self.edge_id, self.query_shape, self.key_shape = spans, edge_id, query_shape, key_shape
        self.schedule, self.sizes = self._scheduled(native.runs_gpu_kernels(edge_id))

    def _scheduled(self, for_gpu: bool) -> tuple[list[Tensor], list[int]]:
        keys = math.prod(self.key_shape)
        schedule, slots = gpu_schedule(self.spans, keys) if for_gpu else (cpu_schedule(self.spans), [])
        return schedule, [int((self.spans.end - self.spans.begin).sum()), keys, *slots]

    def _with(self, attributes: dict[str, Any]) -> Self:
        other = object.__new__(type(self))
        vars(other).update(attributes)
        return other

    @property
    def device(self) -> torch.device:
        return self.edge_id.device

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """This neighbourhood on another device. Only after :meth:`pin_memory` does an upload wait for nothing."""
        if (device := torch.device(device)) == self.device:
            return self
        attributes = self.__getstate__()
        if (device.type == "cpu") == self.edge_id.is_cpu:
            attributes.update(schedule=self.schedule, sizes=self.sizes)
        else:
            attributes.update(getattr(self, "_upload", {}))
        non_blocking = non_blocking and device.type != "cpu"  # the host reads its copy at once
        moved = self._with(pytree.tree_map_only(Tensor, lambda x: x.to(device, non_blocking=non_blocking), attributes))
        moved.spans = Spans(*moved.spans)
        if "schedule" not in attributes:
            moved.schedule, moved.sizes = moved._scheduled(native.runs_gpu_kernels(moved.edge_id))
        return moved

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: torch.device | str | int | None = None, non_blocking: bool = False) -> Self:
        return self.to("cuda" if device is None else device, non_blocking)

    def pin_memory(self) -> Self:
        """A copy in pinned memory, with the GPU's schedule ready. ``DataLoader(pin_memory=True)`` calls this."""
        schedule, sizes = self._scheduled(for_gpu=True)
        attributes = vars(self) | {"_upload": {"schedule": schedule, "sizes": sizes}}
        return self._with(pytree.tree_map_only(Tensor, lambda tensor: tensor.pin_memory(), attributes))

    def __copy__(self) -> Self:
        return self._with(vars(self))

    def __getstate__(self) -> dict[str, Any]:
        """No schedule is saved, because it suits one kind of device."""
        return {name: value for name, value in vars(self).items() if name not in _DERIVED} | {"spans": [*self.spans]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name not in _DERIVED})
        self.spans = Spans(*state["spans"])
        _check_spans(self.spans, math.prod(self.query_shape), math.prod(self.key_shape), len(self.edge_id))
        self.schedule, self.sizes = self._scheduled(native.runs_gpu_kernels(self.edge_id))

    def by_edge(self) -> tuple[Neighborhood, Tensor]:
        """The same neighbourhoods with a key for each row of ``edge_id``, and those edges' rows of k here."""
        spans, edges = self.spans, self.edge_id.shape[0]
        other = Neighborhood.__new__(Neighborhood)
        other.spans, other.edge_id = Spans(*spans[:4], spans.bias_row, spans.bias_row), self.edge_id
        other.query_shape, other.key_shape = self.query_shape, (edges,)
        other.schedule = keyed_by_edge(self.schedule, edges, len(self.sizes) - 2)
        other.sizes = [self.sizes[0], edges, *self.sizes[2:]]
        return other, torch.zeros_like(self.edge_id).scatter(0, spans.bias_row, spans.key_row)

    def key_times(self) -> Tensor:
        """The snapshot of each row of k, flattened."""
        raise NotImplementedError

    def pairs(self) -> Tensor:
        """``[2, P]`` (key row, query row) of every attended pair. P can be far larger than the number of edges."""
        edge, query = self.spans.pairs(self.sizes[0])
        return torch.stack([take(self.spans.key_row, edge), query])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(queries={self.query_shape}, keys={self.key_shape}, device={self.device})"


def _check_spans(spans: Spans, queries: int, keys: int, edges: int) -> None:
    """The kernels trust their index, so one that comes from a file is checked."""
    busy, count = len(spans.query_row), len(spans.key_row)
    lengths = busy, queries - busy, busy, busy, count, count
    for name, length, bound in zip(
        Spans._fields, lengths, (queries, queries, count, count + 1, keys, edges), strict=True
    ):
        check_shape(name, getattr(spans, name), length)
        check_index(name, getattr(spans, name), bound)
    begin, end, zero = spans.begin, spans.end, count_up(1, spans.begin)
    covered = torch.cat([begin, zero + count]) <= torch.cat([zero, end])
    if not torch.cat([begin < end, begin.diff() >= 0, end.diff() >= 0, covered]).all() or max(queries, keys) >= 2**31:
        raise InputError("the saved neighbourhood is damaged: its spans are out of order")


def _flatten(hood: Neighborhood) -> tuple[list[Any], str]:
    """The tensors, and as JSON their names and everything else."""
    state = hood.__getstate__() | {"schedule": hood.schedule, "sizes": hood.sizes}
    names = [name for name in sorted(state) if isinstance(state[name], Tensor) or name in ("spans", "schedule")]
    return [state.pop(name) for name in names], json.dumps([names, state], sort_keys=True)


def _flatten_with_keys(hood: Neighborhood) -> tuple[list[Any], str]:
    tensors, layout = _flatten(hood)
    return list(zip(map(pytree.GetAttrKey, json.loads(layout)[0]), tensors, strict=True)), layout


def _unflatten(kind: type[Neighborhood], tensors: Any, layout: str) -> Neighborhood:
    (names, state), hood = json.loads(layout), object.__new__(kind)
    vars(hood).update(state, **dict(zip(names, tensors, strict=True)))
    hood.spans, hood.query_shape, hood.key_shape = Spans(*hood.spans), tuple(hood.query_shape), tuple(hood.key_shape)
    return hood


class CompactNeighborhood(Neighborhood):
    """The neighbourhoods of chosen states, from :meth:`EdgeHistory.select`.

    q has a row per chosen state. Row i of k and v is the state ``(key_node[i], key_time[i])``: first the chosen
    states, in their order, and then the others that they attend to. So a layer's queries are a prefix of its input.
    A bias has rows only for the edges that are read.
    """

    def __init__(self, spans: Spans, edge_id: Tensor, key_node: Tensor, key_time: Tensor) -> None:
        self.key_node, self.key_time = key_node, key_time
        self.num_snapshots = int(key_time.max()) + 1 if len(key_time) else 0
        super().__init__(spans, edge_id, (len(spans.query_row) + len(spans.idle_row),), (len(key_node),))

    def key_times(self) -> Tensor:
        return self.key_time
