"""The forms in which the layer and the encoder take a graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dyood.checks import check_integer, check_shape
from dyood.errors import InputError
from dyood.nn.guards import unwrapped
from dyood.ops import DynamicNeighborhood, Neighborhood

Graph = Neighborhood | Sequence[Tensor]
Attributes = Tensor | Sequence[Tensor] | None


def read_graph(x: Tensor, graph: Graph, edge_attr: Attributes) -> tuple[Neighborhood, Attributes]:
    """A neighbourhood over the nodes of ``x``, and the attributes in the order of its edges."""
    if isinstance(graph, Neighborhood):
        return graph, edge_attr
    if not isinstance(graph, list | tuple) or not graph:
        raise TypeError(
            f"the graph must be a neighbourhood or a list with an edge_index for each snapshot, got "
            f"{type(graph).__name__}; for one edge_index, pass (x[None], [edge_index]) or use dyood.nn.DisentangledConv"
        )
    check_shape("the features", x, *(["N"] if x.dim() == 2 else [len(graph), "N"]), "size")
    for time, edges in enumerate(graph):
        check_shape(f"snapshot {time}", edges, 2, "E")
        check_integer(f"snapshot {time}", edges)
    if isinstance(edge_attr, Sequence):
        if [len(values) for values in edge_attr] != [edges.shape[1] for edges in graph]:
            raise InputError("edge_attr must have a tensor for each snapshot, with a row for each of its edges")
        edge_attr = torch.cat(list(edge_attr))
    index = torch.compiler.disable(_index) if torch.compiler.is_compiling() else _index
    return index(graph, x.shape[-2]), edge_attr


def _index(snapshots: Sequence[Tensor], nodes: int) -> DynamicNeighborhood:
    times = [edges.new_full(edges.shape[1:], time, dtype=torch.int64) for time, edges in enumerate(snapshots)]
    return DynamicNeighborhood(unwrapped(torch.cat(list(snapshots), 1)), torch.cat(times), nodes, len(snapshots))
