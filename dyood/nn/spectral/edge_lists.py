"""Edge lists with weights, and batches of them."""

import torch
from torch import Tensor

from dyood.checks import check_index, check_integer, check_shape
from dyood.errors import InputError
from dyood.nn.guards import require
from dyood.ops.indexing import sum_by_group


def read_weights(edge_index: Tensor, edge_weight: Tensor | None) -> Tensor | None:
    """Checked floating-point weights on the CPU."""
    if edge_weight is None:
        return None
    check_shape("edge_weight", edge_weight, edge_index.shape[1])
    weight = edge_weight.detach().cpu()
    weight = weight if weight.is_floating_point() else weight.float()
    require((weight > 0) & weight.isfinite(), "edge_weight must be positive and finite", weight)
    return weight


def distinct_edges(keys: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The sorted distinct keys, and the mean weight of each."""
    if weight is None:
        return keys.unique(), None
    keys, group, counts = keys.unique(return_inverse=True, return_counts=True)
    return keys, (sum_by_group(weight.double(), group, len(keys)) / counts).to(weight.dtype)


def edges_by_graph(edge_index: Tensor, edge_weight: Tensor | None, batch: Tensor) -> list[tuple[Tensor, Tensor | None]]:
    """The edges and weights of each graph that has any, with the batch's node ids. No edges make one empty graph."""
    check_shape("edge_index", edge_index, 2, "E")
    check_shape("batch", batch, "N")
    check_integer("batch", batch)
    check_index("edge_index", edge_index, len(batch))
    if edge_weight is not None:
        check_shape("edge_weight", edge_weight, edge_index.shape[1])
    graph, other = batch.to(edge_index.device)[edge_index.long()]
    if not torch.equal(graph, other):
        raise InputError(f"the edge {edge_index[:, graph != other][:, 0].tolist()} joins two graphs of batch")
    graph, order = graph.sort(stable=True)
    parts = order.split(graph.unique_consecutive(return_counts=True)[1].tolist() or [0])
    return [(edge_index[:, part], None if edge_weight is None else edge_weight[part]) for part in parts]
