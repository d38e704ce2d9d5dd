"""Eigenvectors at one end of a large sparse spectrum, by Chebyshev-filtered subspace iteration.

A block method finds repeated eigenvalues, which stall Lanczos and are the rule in real graphs, and it spends its time
in sparse products rather than in orthogonalisation.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

RESIDUAL = 1e-3
MAX_PRODUCTS = 400
_SPARE_VECTORS = 8
_MAX_DEGREE = 40
# A filter that stretches one direction more than this would round the others away in float32.
_MAX_GAIN = 1e6
# The filter's edge stays this far below the wanted values, or a repeated value on the edge would gain nothing.
_MARGIN = 4e-3


def top_eigenpairs(multiply: Callable[[Tensor], Tensor], count: int, known: Tensor) -> tuple[Tensor, Tensor]:
    """The ``count`` largest eigenpairs of a symmetric matrix ``M`` whose spectrum lies in [-1, 1].

    It stops once every ``|M u - value u|`` is below ``RESIDUAL``, or after about ``MAX_PRODUCTS`` products. Either
    way the vectors are orthonormal and the values are their Rayleigh quotients.

    Args:
        multiply: maps ``[n, b]`` to a new tensor ``M @ block``.
        count: number of pairs.
        known: ``[n, j]`` eigenvectors to stay orthogonal to.

    Returns:
        Descending values ``[count]`` and vectors ``[n, count]``.
    """
    generator = torch.Generator().manual_seed(0)
    block = torch.rand(len(known), count + _SPARE_VECTORS, generator=generator, dtype=known.dtype) - 0.5
    products = 0
    while True:
        block = _orthonormalize(block, known)
        image = multiply(block)
        values, rotation = (part.flip(-1) for part in torch.linalg.eigh(block.T @ image))
        block = block @ rotation
        residual = (image @ rotation).addcmul_(block, values, value=-1).square_().sum(0).sqrt_()
        if (residual[:count] < RESIDUAL).all() or products >= MAX_PRODUCTS:
            return values[:count], block[:, :count]
        edge = min(float(values[-1]), float(values[count - 1]) - _MARGIN)
        block, degree = _chebyshev_filter(multiply, block, edge)
        products += degree + 1


def _orthonormalize(block: Tensor, known: Tensor) -> Tensor:
    return torch.linalg.qr(torch.cat([known, block], dim=1)).Q[:, known.shape[1] :].contiguous()


def _chebyshev_filter(multiply: Callable[[Tensor], Tensor], block: Tensor, edge: float) -> tuple[Tensor, int]:
    """Apply the polynomial that is bounded on [-1, edge] and grows fastest above it. Also returns its degree."""
    centre, radius = (edge - 1) / 2, (edge + 1) / 2
    degree = min(_MAX_DEGREE, int(math.acosh(_MAX_GAIN) / math.acosh((1 - centre) / radius)))
    previous, current = block, multiply(block).sub_(block, alpha=centre).div_(radius)
    for _ in range(degree - 1):
        previous, current = current, multiply(current).sub_(current, alpha=centre).mul_(2 / radius).sub_(previous)
    return current, degree
