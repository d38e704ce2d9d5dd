"""Eigenpairs of the normalised Laplacian, solved one connected component at a time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dyood.checks import check_index, check_shape
from dyood.errors import InputError
from dyood.nn.spectral.components import component_roots
from dyood.nn.spectral.edge_lists import distinct_edges, read_weights
from dyood.nn.spectral.subspace_iteration import top_eigenpairs

MAX_DENSE_NODES = 6_000
_ITERATIVE_FROM_NODES = 512


class Eigenpairs(NamedTuple):
    """Ascending ``values`` ``[r]`` and their orthonormal ``vectors`` ``[n, r]``."""

    values: Tensor
    vectors: Tensor


def dense_laplacian(pairs: Tensor, weight: Tensor, num_nodes: int) -> Tensor:
    """``[n, n]`` matrix ``I - D^-1/2 A D^-1/2`` for distinct ``pairs`` ``[2, C]`` with ``weight`` ``[C]``.

    It is differentiable in the weights, and ``0^-1/2`` is 0.
    """
    if num_nodes > MAX_DENSE_NODES:
        raise InputError(
            f"a full eigendecomposition of {num_nodes:,} nodes is over the limit of {MAX_DENSE_NODES:,}; "
            "use exact=False and a rank far below the number of nodes"
        )
    row, column = torch.cat([pairs, pairs.flip(0)], dim=1)
    adjacency = weight.new_zeros(num_nodes, num_nodes).index_put_((row, column), weight.repeat(2))
    degree = adjacency.sum(1)
    scale = torch.where(degree > 0, degree, torch.inf).rsqrt()
    return torch.eye(num_nodes, dtype=weight.dtype, device=weight.device) - scale[:, None] * adjacency * scale


@torch.autocast("cpu", enabled=False)
def laplacian_eigenpairs(
    edge_index: Tensor,
    num_nodes: int,
    rank: int = 128,
    dtype: torch.dtype = torch.float32,
    edge_weight: Tensor | None = None,
) -> Eigenpairs:
    """Up to ``rank`` eigenpairs of ``I - D^-1/2 A D^-1/2``, from both ends of its non-zero spectrum.

    The largest components share the rank in proportion to their sizes, and each gives its smallest and its largest
    non-zero eigenvalues in equal numbers. A graph with no more than ``rank`` of them gives all. Eigenvalue 0 is left
    out: it stands once per component, where its vector is the root of the degrees. Isolated nodes get rows of zeros.

    Components of up to 512 nodes are solved densely. Larger ones are solved iteratively, aiming at residuals
    ``|L u - value u|`` below 1e-3. The work is done on the CPU, and the result is on the device of ``edge_index``.

    Args:
        edge_index: ``[2, E]``, read as undirected. Repeats and self-loops have no effect.
        num_nodes: number of rows of the vectors.
        rank: bound on the number of pairs.
        dtype: float32 or float64.
        edge_weight: ``[E]`` positive weights. A repeated edge weighs their mean.

    Example:
        >>> triangle_and_edge = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 4]])
        >>> laplacian_eigenpairs(triangle_and_edge, num_nodes=5).values
        tensor([1.5000, 1.5000, 2.0000])
    """
    check_shape("edge_index", edge_index, 2, "E")
    check_index("edge_index", edge_index, num_nodes)
    if rank < 1:
        raise InputError(f"rank must be at least 1, got {rank}")
    source, target = edge_index.cpu().long()
    keys = (torch.minimum(source, target) * num_nodes + torch.maximum(source, target))[source != target]
    given = read_weights(edge_index, edge_weight)
    keys, weight = distinct_edges(keys, None if given is None else given[source != target])
    weight = torch.ones(len(keys), dtype=dtype) if weight is None else weight.to(dtype)
    edges = torch.stack([keys // num_nodes, keys % num_nodes])

    root = component_roots(edges, num_nodes)
    edge_root = root[edges[0]]
    sizes, roots = root.bincount().sort(descending=True, stable=True)
    counts = _share_rank(sizes[sizes > 1] - 1, rank)
    values, vectors = torch.empty(sum(counts), dtype=dtype), torch.zeros(num_nodes, sum(counts), dtype=dtype)
    start = 0
    for component, count in zip(roots, counts, strict=False):
        (members,) = torch.where(root == component)
        inside = edge_root == component
        local_edges = torch.searchsorted(members, edges[:, inside].contiguous())
        columns = slice(start, start := start + count)
        values[columns], vectors[members, columns] = _both_ends(local_edges, weight[inside], len(members), count)
    values, order = values.sort(stable=True)
    return Eigenpairs(values.to(edge_index.device), vectors.index_select(1, order).to(edge_index.device))


def _share_rank(available: Tensor, rank: int) -> list[int]:
    """Eigenpairs to take from each of the first components, given their descending numbers of non-zero eigenvalues."""
    if available.sum() <= rank:
        return available.tolist()
    # A component joins while the larger ones cannot fill the rank, or while its share buys a pair at each end.
    running = available.cumsum(0)
    joined = int(((running - available < rank) | (rank * available >= 2 * running)).sum())
    bounds = (rank * running[:joined] + running[joined - 1] - 1) // running[joined - 1]
    return [count for count in bounds.diff(prepend=bounds.new_zeros(1)).tolist() if count]


def _both_ends(edges: Tensor, weight: Tensor, num_nodes: int, count: int) -> tuple[Tensor, Tensor]:
    """``count`` non-zero eigenpairs of a connected graph."""
    num_high = count // 2
    num_low = count - num_high
    if num_nodes <= max(_ITERATIVE_FROM_NODES, 4 * count):
        values, vectors = torch.linalg.eigh(dense_laplacian(edges, weight, num_nodes))
        chosen = torch.cat([torch.arange(1, 1 + num_low), torch.arange(num_nodes - num_high, num_nodes)])
        return values[chosen], vectors[:, chosen]

    row, order = edges.flatten().sort(stable=True)
    column = edges.flip(0).flatten()[order]
    links, weight = row.bincount(), weight.repeat(2)[order]
    offsets, root_degree = links.cumsum(0) - links, row.bincount(weight).sqrt()
    entries = weight / (root_degree[row] * root_degree[column])

    def end_of_spectrum(sign: int, count: int, known: Tensor) -> tuple[Tensor, Tensor]:
        signed = sign * entries
        # A weighted embedding bag is torch's fastest product of a sparse and a dense matrix.
        values, vectors = top_eigenpairs(
            lambda block: embedding_bag(column, block, offsets, mode="sum", per_sample_weights=signed), count, known
        )
        return 1 - sign * values, vectors

    null_vector = root_degree[:, None]
    low_values, low_vectors = end_of_spectrum(1, num_low, null_vector)
    high_values, high_vectors = end_of_spectrum(-1, num_high, torch.cat([null_vector, low_vectors], dim=1))
    return torch.cat([low_values, high_values]), torch.cat([low_vectors, high_vectors], dim=1)
