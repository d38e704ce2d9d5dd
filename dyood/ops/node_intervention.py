"""The node form of :func:`intervention_losses` as a torch operator."""

from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_index
from dyood.ops import native
from dyood.ops.library import chunk_count, define, differentiate


def _gate_fields(logits: Tensor, gates: Tensor, target: Tensor) -> tuple[list[Tensor | int], int]:
    """The fields of NodeGates, and the number of chunks."""
    chunks = chunk_count(logits.shape[0], 256, 64)
    return [*map(native.dense, (logits.t(), gates, target)), *logits.shape, gates.shape[0], chunks], chunks


def _forward_kernel(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    if not native.capturing(logits.device):
        check_index("target", target, logits.shape[1])
    fields, chunks = _gate_fields(logits, gates, target)
    losses = gates.new_empty(gates.shape[0])
    partial = gates.new_empty(chunks, gates.shape[0], dtype=torch.float64)
    native.launch("node_intervention_forward", logits, *fields, partial, losses)
    return losses


def _backward_kernel(
    logits: Tensor, gates: Tensor, target: Tensor, grad_losses: Tensor, with_slopes: bool
) -> tuple[Tensor, Tensor]:
    fields, chunks = _gate_fields(logits, gates, target)
    grad_logits = native.allocate(logits, logits.shape[::-1])
    slopes = gates.new_empty(gates.shape if with_slopes else 0)
    partial = gates.new_empty(chunks, slopes.numel(), dtype=torch.float64)
    weights = grad_losses / logits.shape[0]
    outputs = grad_logits, slopes if with_slopes else None
    native.launch("node_intervention_backward", logits, *fields, native.dense(weights), partial, *outputs)
    return grad_logits, slopes


node_intervention = define(
    "node_intervention(Tensor logits, Tensor gates, Tensor target) -> Tensor",
    _forward_kernel,
    lambda logits, gates, target: gates.new_empty(gates.shape[0]),
)
_backward = define(
    "node_intervention_backward(Tensor logits, Tensor gates, Tensor target, Tensor grad_losses, bool with_slopes)"
    " -> (Tensor, Tensor)",
    _backward_kernel,
    lambda logits, gates, target, grad_losses, with_slopes: (
        logits.new_empty(logits.shape[::-1]),
        gates.new_empty(gates.shape if with_slopes else 0),
    ),
)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, grad_losses: Tensor) -> tuple[Tensor | None, ...]:
    with_slopes = ctx.needs_input_grad[1]
    grad_logits, slopes = _backward(*ctx.saved_tensors, grad_losses, with_slopes)
    return grad_logits.t(), grad_losses[:, None] * slopes if with_slopes else None, None


differentiate(node_intervention, _save, _gradients)
