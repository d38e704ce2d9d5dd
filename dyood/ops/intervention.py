"""The losses under all variant-pattern replacements at once."""

import torch
from torch import Tensor

from dyood.checks import check_integer, check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops.dtypes import autocasting, cast, to_kernel_dtype
from dyood.ops.link_intervention import link_intervention, link_intervention_reference
from dyood.ops.node_intervention import node_intervention, node_intervention_reference


def intervention_losses(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    """The mean cross-entropy of ``gates[s] * logits`` for each of S gates, without an S x n array.

    These are the mixed losses of Eq. 13, 23 and 26 of I-DIDA (Zhang et al., arXiv 2311.14255), whose variance is the
    penalty of Eq. 14. Sums run in float64. With no samples the losses are 0.

    Args:
        logits: ``[n]`` for links, or ``[n, C]`` for nodes.
        gates: ``[S]`` for links, or ``[S, C]`` for nodes.
        target: ``[n]``: 0 or 1 for links, or class indices for nodes. It gets no gradient.

    Returns:
        ``[S]`` losses, in the dtype of the logits, or in float32 under autocast.

    Example:
        >>> losses = intervention_losses(torch.tensor([2.0, -1.0]), torch.tensor([0.0, 1.0]), torch.tensor([1.0, 0.0]))
        >>> [round(loss, 3) for loss in losses.tolist()]
        [0.693, 0.22]
    """
    for_links = not isinstance(logits, Tensor) or logits.dim() < 2
    check_shape("logits", logits, *(("n",) if for_links else ("n", "C")))
    check_shape("gates", gates, "S", *logits.shape[1:])
    check_shape("target", target, logits.shape[0])
    check_same_device(logits=logits, target=target)
    (logits, gates), dtype = to_kernel_dtype(logits=logits, gates=gates)
    if not for_links:
        check_integer("target", target)
        if logits.shape[1] == 0:
            raise InputError(f"logits must have at least one class, got shape {list(logits.shape)}")
    if for_links:
        (losses,) = link_intervention(logits, gates, cast(target.detach(), logits.dtype))
    else:
        (losses,) = node_intervention(logits, gates, cast(target, torch.int64))
    return losses if losses.dtype == dtype or autocasting(logits) else losses.to(dtype)


def intervention_losses_reference(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    """:func:`intervention_losses` in plain torch, with an entry for every gate and sample."""
    return (link_intervention_reference if logits.dim() == 1 else node_intervention_reference)(logits, gates, target)
