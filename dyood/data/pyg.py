"""To and from PyTorch Geometric's containers."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dyood.checks import check_shape
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.data.timeline import Timeline
from dyood.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data, TemporalData


def from_data_list(snapshots: Sequence[Data], **options: Any) -> DynamicGraph:
    """One ``Data`` a snapshot, all numbering their nodes alike; a snapshot may lack the highest numbers.

    ``x`` gives features. An integer ``y`` with one entry a node gives labels, negative where there is none.
    ``options`` go to :class:`DynamicGraph`, as in ``directed=True``.
    """
    if len(snapshots) == 0:
        raise InputError("snapshots must hold at least one Data object")
    links = [torch.zeros(2, 0).long() if data.edge_index is None else data.edge_index.cpu() for data in snapshots]
    for time, pairs in enumerate(links):
        check_shape(f"snapshots[{time}].edge_index", pairs, 2, "E")
    sizes = [_num_nodes(data, pairs) for data, pairs in zip(snapshots, links, strict=True)]
    num_nodes = options.setdefault("num_nodes", max(sizes))
    given = {time: data.x for time, data in enumerate(snapshots) if data.x is not None}
    if given and "features" not in options:
        width = next(iter(given.values())).shape[-1]
        x = torch.full((len(snapshots), num_nodes, width), torch.nan)
        for time, values in given.items():
            check_shape(f"snapshots[{time}].x", values, "N", width)
            x[time, : len(values)] = values.detach()
        options["features"] = x[0] if (x == x[0]).all() else x
    y = torch.full((len(snapshots), num_nodes), -1)
    for time, (data, size) in enumerate(zip(snapshots, sizes, strict=True)):
        if isinstance(data.y, Tensor) and not data.y.is_floating_point() and data.y.shape in ((size,), (size, 1)):
            y[time, :size] = data.y.flatten()
    if (y >= 0).any():
        when, node = (y >= 0).nonzero().T
        options.setdefault("labels", NodeLabels(node, when, y[when, node], tuple(map(str, range(int(y.max()) + 1)))))
    edge_time = torch.repeat_interleave(torch.tensor([pairs.shape[1] for pairs in links]))
    return DynamicGraph(torch.cat(links, dim=1), edge_time, num_snapshots=len(snapshots), **options)


def _num_nodes(data: Data, pairs: Tensor) -> int:
    if "num_nodes" in data or data.x is not None:
        return data.num_nodes
    return int(pairs.max()) + 1 if pairs.numel() else 0


def to_data_list(graph: DynamicGraph) -> list[Data]:
    """One ``Data`` a snapshot, with undirected links in both directions and ``y`` = -1 for unlabelled nodes."""
    pyg, nodes, snapshots = _pyg_data(), torch.arange(graph.num_nodes), []
    for time in range(graph.num_snapshots):
        links = graph.links(time)
        edge_index = links.clone() if graph.directed else torch.cat([links, links.flip(0)], dim=1)
        data = pyg.Data(edge_index=edge_index, num_nodes=graph.num_nodes)
        if graph.features is not None:
            data.x = graph.features.at(nodes, torch.full_like(nodes, time))
        if (labels := graph.labels) is not None:
            now = labels.time == time
            blank = torch.full(nodes.shape, -1 if labels.classes else torch.nan)
            data.y = blank.index_put_((labels.node[now].long(),), labels.target[now].to(blank.dtype))
        snapshots.append(data)
    return snapshots


def from_temporal_data(events: TemporalData, *, every: float | None = None, **options: Any) -> DynamicGraph:
    """Events in snapshots ``every`` apart in the units of ``t``, from the earliest on. ``msg`` is not used.

    Small integer times step by 1 by default, and others by a round number. ``options`` go to :class:`DynamicGraph`.
    """
    times = events.t.cpu().double().numpy()
    if len(times) == 0 or not events.t.isfinite().all():
        raise InputError("events must hold at least one event, and only finite times")
    timeline = Timeline.fit(times, "number", every)
    options.setdefault("num_snapshots", timeline.count(times))
    options.setdefault("exact_time", events.t)
    return DynamicGraph(torch.stack([events.src, events.dst]), torch.from_numpy(timeline.snapshots(times)), **options)


def to_temporal_data(graph: DynamicGraph) -> TemporalData:
    """One event a link, in order of time, with its snapshot as ``t``."""
    source, target = graph.edge_index.clone()
    return _pyg_data().TemporalData(src=source, dst=target, t=graph.edge_time.clone())


def _pyg_data() -> ModuleType:
    try:
        import torch_geometric.data
    except ImportError as error:
        raise InputError("exporting to PyG needs dyood's pyg extra: pip install torch-geometric") from error
    return torch_geometric.data
