"""Fused operators, each with a plain-torch reference. Importing them loads only torch and NumPy."""

from dyood.ops.attention import (
    AttentionWeights,
    attention_weights,
    disentangled_attention,
    disentangled_attention_reference,
)
from dyood.ops.history import DynamicNeighborhood, EdgeHistory
from dyood.ops.intervention import intervention_losses, intervention_losses_reference
from dyood.ops.laplacian import PairIndex, laplacian_quadratic_form, laplacian_quadratic_form_reference
from dyood.ops.neighborhood import CompactNeighborhood, Neighborhood
from dyood.ops.pair_dot import pair_dot

__all__ = [
    "AttentionWeights",
    "CompactNeighborhood",
    "DynamicNeighborhood",
    "EdgeHistory",
    "Neighborhood",
    "PairIndex",
    "attention_weights",
    "disentangled_attention",
    "disentangled_attention_reference",
    "intervention_losses",
    "intervention_losses_reference",
    "laplacian_quadratic_form",
    "laplacian_quadratic_form_reference",
    "pair_dot",
]
