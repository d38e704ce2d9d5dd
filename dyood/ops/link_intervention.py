"""The link form of :func:`intervention_losses` as a torch operator."""

from typing import Any

import torch
from torch import Tensor

from dyood.ops import native
from dyood.ops.library import chunk_count, define, differentiate

_ANCHORS = 64  # kAnchors in csrc/link_intervention/shared.h


def _gate_fields(logits: Tensor, gates: Tensor, target: Tensor) -> tuple[list[Tensor | int], int]:
    """The fields of LinkGates, and the number of columns."""
    count = gates.shape[0]
    anchors = _ANCHORS if logits.dtype == torch.float32 and count > _ANCHORS else 0
    tensors = map(native.dense, (logits, gates, target))
    return [*tensors, logits.shape[0], count, anchors, logits.new_empty(anchors + count)], anchors + count


def _forward_kernel(logits: Tensor, gates: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    fields, columns = _gate_fields(logits, gates, target)
    chunks = chunk_count(logits.shape[0], 1024, 64)
    partial = logits.new_empty(chunks + 1, columns + 1, 2, dtype=torch.float64)
    losses, slopes = gates.new_empty(gates.shape), gates.new_empty(gates.shape)
    native.launch("link_intervention_forward", logits, *fields, chunks, partial, losses, slopes)
    return losses, slopes


def _backward_kernel(logits: Tensor, gates: Tensor, target: Tensor, grad_losses: Tensor) -> Tensor:
    fields, columns = _gate_fields(logits, gates, target)
    scratch = logits.new_empty(2 * gates.shape[0] + 2, dtype=torch.float64), logits.new_empty(columns)
    grad_logits = native.allocate(logits, logits.shape)
    native.launch("link_intervention_backward", logits, *fields, native.dense(grad_losses), *scratch, grad_logits)
    return grad_logits


link_intervention = define(
    "link_intervention(Tensor logits, Tensor gates, Tensor target) -> (Tensor, Tensor)",
    _forward_kernel,
    lambda logits, gates, target: (gates.new_empty(gates.shape), gates.new_empty(gates.shape)),
)
_backward = define(
    "link_intervention_backward(Tensor logits, Tensor gates, Tensor target, Tensor grad_losses) -> Tensor",
    _backward_kernel,
    lambda logits, *_: logits.new_empty(logits.shape),
)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, grad_losses: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    *inputs, slopes = ctx.saved_tensors
    return _backward(*inputs, grad_losses) if ctx.needs_input_grad[0] else None, grad_losses * slopes, None


differentiate(link_intervention, _save, _gradients)
