"""Quadratic forms of the normalised Laplacians of several weightings of one set of pairs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_count, check_index, check_integer, check_same_device, check_shape
from dyood.ops import native
from dyood.ops.library import cast, chunk_count, define, differentiate, to_kernel_dtype


class PairIndex:
    """Node pairs ``[2, C]`` that are checked and indexed once, so that later calls read nothing from the device."""

    def __init__(self, pairs: Tensor, num_nodes: int) -> None:
        check_shape("pairs", pairs, 2, "C")
        check_count(0, num_nodes=num_nodes)
        check_index("pairs", pairs, num_nodes)
        # A copy, so that the caller cannot change what was checked.
        self.pairs = pairs.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
        self.num_nodes = num_nodes
        self.incidence = _incidence(self.pairs, num_nodes)

    def to(self, device: torch.device | str | int) -> PairIndex:
        return PairIndex(self.pairs.to(device), self.num_nodes)


def laplacian_quadratic_form(pairs: Tensor | PairIndex, weight: Tensor, basis: Tensor) -> Tensor:
    """``u' (I - D^-1/2 A D^-1/2) u`` for each view's weights and each column u of the basis.

    These are the Rayleigh quotients of Proposition 1 of DSPA ("Mitigating Dynamic Graph Distribution Shifts via
    Spectral Augmentation", IJCAI 2026). D comes from the weights, its gradient included, and 0^-1/2 is 0.

    Args:
        pairs: ``[2, C]``, each undirected pair once, or a :class:`PairIndex` of them.
        weight: ``[K, C]`` non-negative weights of the K views.
        basis: ``[n, r]``. It gets no gradient.

    Returns:
        ``[K, r]``.

    Example:
        >>> basis = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
        >>> laplacian_quadratic_form(torch.tensor([[0], [1]]), torch.ones(1, 1), basis)
        tensor([[0., 4.]])
    """
    prepared = pairs if isinstance(pairs, PairIndex) else None
    index = pairs.pairs if isinstance(pairs, PairIndex) else pairs
    check_shape("pairs", index, 2, "C")
    check_integer("pairs", index)
    check_shape("weight", weight, "K", index.shape[1])
    check_shape("basis", basis, prepared.num_nodes if prepared else "n", "r")
    (weight, basis), dtype = to_kernel_dtype(weight=weight, basis=basis.detach())
    check_same_device(weight=weight, pairs=index)
    if not native.has_kernels(weight.device):
        return cast(laplacian_quadratic_form_reference(index, weight, basis), dtype)
    index = cast(index, torch.int64)
    incidence = prepared.incidence if prepared else _prepare(index, basis.shape[0])
    return cast(_forward(index, incidence, weight, basis)[0], dtype)


def laplacian_quadratic_form_reference(pairs: Tensor, weight: Tensor, basis: Tensor) -> Tensor:
    """:func:`laplacian_quadratic_form` in plain torch, with a pairs-by-rank array."""
    u, v = pairs.long()
    degree = weight.new_zeros(len(weight), len(basis)).index_add(1, u, weight).index_add(1, v, weight)
    inverse_root = torch.where(degree > 0, degree, 1).rsqrt() * (degree > 0)
    return basis.square().sum(0) - 2 * (weight * inverse_root[:, u] * inverse_root[:, v]) @ (basis[u] * basis[v])


def _incidence(pairs: Tensor, num_nodes: int) -> Tensor:
    """What a GPU needs to sum at nodes without atomics: num_nodes + 1 offsets, then positions in ``pairs``."""
    if not native.runs_gpu_kernels(pairs.device):
        return pairs.new_empty(0)
    nodes, positions = pairs.flatten().sort(stable=True)
    return torch.cat([torch.searchsorted(nodes, torch.arange(num_nodes + 1, device=pairs.device)), positions])


def _prepare_kernel(pairs: Tensor, num_nodes: int) -> Tensor:
    if native.capturing(pairs.device):
        # The same check, made on the device each time the graph is replayed.
        torch._assert_async(((pairs >= 0) & (pairs < num_nodes)).all(), "pairs must index rows of basis")
    else:
        check_index("pairs", pairs, num_nodes)
    return _incidence(pairs, num_nodes)


def _pair_fields(pairs: Tensor, incidence: Tensor, weight: Tensor, basis: Tensor) -> list[Tensor | int]:
    nodes, rank = basis.shape
    tensors = *native.dense(pairs), native.dense(weight), native.dense(basis)
    return [*tensors, pairs.shape[1], nodes, weight.shape[0], rank, incidence, incidence[nodes + 1 :]]


def _output_shapes(weight: Tensor, basis: Tensor) -> list[tuple[int, int]]:
    return [(weight.shape[0], basis.shape[1]), (basis.shape[0], weight.shape[0])]


def _forward_kernel(pairs: Tensor, incidence: Tensor, weight: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    values, inverse_root = (weight.new_empty(shape) for shape in _output_shapes(weight, basis))
    work = max(pairs.shape[1], basis.shape[0])
    on_gpu = native.runs_gpu_kernels(weight.device)
    chunks = chunk_count(work, 64, 2048) if on_gpu else chunk_count(work, 1024, 128)
    coefficient = weight.new_empty(weight.shape) if on_gpu else None
    scratch = coefficient, weight.new_empty(chunks, *values.shape, dtype=torch.float64)
    fields = _pair_fields(pairs, incidence, weight, basis)
    native.launch("laplacian_forward", weight, *fields, inverse_root, chunks, *scratch, values)
    return values, inverse_root


def _backward_kernel(
    pairs: Tensor, incidence: Tensor, weight: Tensor, basis: Tensor, inverse_root: Tensor, grad_values: Tensor
) -> Tensor:
    grad_weight = native.allocate(weight, weight.shape)
    tensors = native.dense(inverse_root), native.dense(grad_values), weight.new_empty(inverse_root.shape), grad_weight
    native.launch("laplacian_backward", weight, *_pair_fields(pairs, incidence, weight, basis), *tensors)
    return grad_weight


_prepare = define(
    "prepare_pairs(Tensor pairs, SymInt num_nodes) -> Tensor",
    _prepare_kernel,
    lambda pairs, nodes: pairs.new_empty(nodes + 1 + pairs.numel() if native.runs_gpu_kernels(pairs.device) else 0),
)
_forward = define(
    "laplacian(Tensor pairs, Tensor incidence, Tensor weight, Tensor basis) -> (Tensor, Tensor)",
    _forward_kernel,
    lambda pairs, incidence, weight, basis: tuple(weight.new_empty(shape) for shape in _output_shapes(weight, basis)),
)
_backward = define(
    "laplacian_backward(Tensor pairs, Tensor incidence, Tensor weight, Tensor basis, Tensor inverse_root,"
    " Tensor grad_values) -> Tensor",
    _backward_kernel,
    lambda pairs, incidence, weight, *_: weight.new_empty(weight.shape),
)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, grad_values: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return None, None, _backward(*ctx.saved_tensors, grad_values), None


differentiate(_forward, _save, _gradients)
