"""The link form of :func:`intervention_losses` as a torch operator."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.ops import native
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count

_ANCHORS = 64  # kAnchors in csrc/link_intervention/shared.h


def link_intervention_reference(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    gated = gates[:, None] * logits
    losses = F.binary_cross_entropy_with_logits(gated, target.expand_as(gated), reduction="none")
    return losses.sum(1) / max(1, len(logits))


def _fields(logits: Tensor, gates: Tensor, target: Tensor) -> tuple[dict[str, Any], int]:
    """The fields of LinkGates, and the number of columns."""
    count = gates.shape[0]
    anchors = _ANCHORS if logits.dtype == torch.float32 and count > _ANCHORS else 0
    fields = dict(logits=logits, gates=gates, target=target, samples=logits.shape[0], count=count, anchors=anchors)
    return fields | {"column_gate": logits.new_empty(anchors + count)}, anchors + count


def _forward(logits: Tensor, gates: Tensor, target: Tensor) -> Tensors:
    fields, columns = _fields(logits, gates, target)
    chunks = chunk_count(logits.shape[0], 1024, 64)
    partial = logits.new_empty(chunks + 1, columns + 1, 2, dtype=torch.float64)
    losses, slopes = native.allocate(gates), native.allocate(gates)
    native.launch(
        "link_intervention_forward", logits, fields, chunks=chunks, partial=partial, losses=losses, slopes=slopes
    )
    return [losses, slopes]


def _backward(args: Tensors, kept: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    (logits, gates, _), (slopes,), (grad_losses,), grad_logits = args, kept, grads, None
    if wanted[0]:
        (fields, columns), grad_logits = _fields(*args), native.allocate(logits)
        fields["work"] = logits.new_empty(2 * gates.shape[0] + 2, dtype=torch.float64)
        fields["column_weight"] = logits.new_empty(columns)
        native.launch("link_intervention_backward", logits, fields, grad_losses=grad_losses, grad_logits=grad_logits)
    return grad_logits, grad_losses * slopes if wanted[1] else None


link_intervention = Operator(
    "link_intervention",
    "Tensor logits, Tensor gates, Tensor target",
    reference=link_intervention_reference,
    forward=_forward,
    fake=lambda logits, gates, target: [gates.new_empty(gates.shape), gates.new_empty(gates.shape)],
    backward=_backward,
    differentiable=2,
    serves_gpu=lambda logits, *_: logits.dtype == torch.float32,
)
