"""The node form of :func:`intervention_losses` as a torch operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_index
from dyood.ops import native
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count, gpu_chunk_count

_MOST_GPU_CLASSES = 640


def node_intervention_reference(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    log_shares = (gates[:, None] * logits).log_softmax(2)
    return -log_shares.gather(2, target[:, None].expand(len(gates), -1, 1)).sum((1, 2)) / max(1, len(logits))


def _fields(logits: Tensor, gates: Tensor, target: Tensor) -> dict[str, Any]:
    (samples, classes), on_gpu = logits.shape, native.runs_gpu_kernels(logits)
    chunks = gpu_chunk_count(samples, 32, 264) if on_gpu else chunk_count(samples, 256, 64)
    sizes = dict(samples=samples, classes=classes, count=gates.shape[0], chunks=chunks)
    return dict(logits=logits if on_gpu else logits.T, gates=gates, target=target, **sizes)


def _outputs(logits: Tensor, gates: Tensor, _: Tensor) -> Tensors:
    """The losses, and on a GPU the kernel's own record of them and their slopes."""
    count = gates.shape[0]
    return [gates.new_empty(count), gates.new_empty(count + gates.numel() if native.runs_gpu_kernels(logits) else 0)]


def _forward(logits: Tensor, gates: Tensor, target: Tensor) -> Tensors:
    if not native.capturing(logits):
        check_index("target", target, logits.shape[1])
    fields, (losses, results) = _fields(logits, gates, target), _outputs(logits, gates, target)
    if native.runs_gpu_kernels(logits):
        partial = gates.new_empty(fields["chunks"], len(results))
        native.launch("node_intervention_forward", logits, fields, partial=partial, results=results)
        losses.copy_(results[: len(losses)])
    else:
        partial = gates.new_empty(fields["chunks"], len(losses), dtype=torch.float64)
        native.launch("node_intervention_forward", logits, fields, partial=partial, losses=losses)
    return [losses, results]


def _backward(args: Tensors, kept: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    (logits, gates, _), (grad_losses,), fields = args, grads, _fields(*args)
    if native.runs_gpu_kernels(logits):
        results = {"grad_logits": native.allocate(logits), "grad_gates": native.allocate(gates)}
        native.launch("node_intervention_backward", logits, fields, **results, results=kept[0], grad_losses=grad_losses)
        return list(results.values())
    grad_logits, slopes = native.allocate(logits.T), native.allocate(gates) if wanted[1] else None
    fields["partial"] = gates.new_empty(fields["chunks"], gates.numel() * wanted[1], dtype=torch.float64)
    weights = grad_losses / logits.shape[0]
    native.launch("node_intervention_backward", logits, fields, weights=weights, grad_logits=grad_logits, slopes=slopes)
    return grad_logits.T, None if slopes is None else grad_losses[:, None] * slopes


node_intervention = Operator(
    "node_intervention",
    "Tensor logits, Tensor gates, Tensor target",
    reference=node_intervention_reference,
    forward=_forward,
    fake=_outputs,
    backward=_backward,
    differentiable=2,
    serves_gpu=lambda logits, *_: logits.dtype == torch.float32 and logits.shape[1] <= _MOST_GPU_CLASSES,
)
