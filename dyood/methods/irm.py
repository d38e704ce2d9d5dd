"""IRM (Arjovsky et al., "Invariant Risk Minimization", arXiv 1907.02893)."""

from dataclasses import replace

import torch
from torch import Tensor

from dyood.errors import InputError
from dyood.methods.dysat import DYSAT
from dyood.model.blocks.grouped_risk import Grouped, PenalisedRisk
from dyood.model.model import Model
from dyood.model.protocols import Task
from dyood.nn import ranks
from dyood.nn.intervention import sample_losses
from dyood.ops.indexing import membership


class InvariantRisk(PenalisedRisk):
    """IRMv1: penalises the squared slope of each environment's risk when the logits are scaled.

    The square is the product of the slopes on two random halves of the environment, which has no bias in a mini-batch.
    The backbone is DySAT, as in the I-DIDA paper.
    """

    def prepare(self, model: Model, task: Task) -> None:
        self.numeric = bool(task.problem.standard)
        if model.loss is not sample_losses and not self.numeric:
            raise InputError(f"irm scales logits, so it cannot do the {task.problem.task} task")
        super().prepare(model, task)

    def penalty(self, grouped: Grouped, risks: Tensor, sizes: Tensor) -> Tensor:
        copies, device = 1 if self.views is None else self.count, risks.device
        count = len(grouped.target) // copies
        first, total = ranks.batch_position(count, device)
        half = ranks.agreed(torch.randint(2, (total,), device=device))[first : first + count].repeat(copies)
        slopes, sizes = ranks.group_means(
            scale_slopes(grouped.logits, grouped.target, self.numeric), 2 * grouped.environment + half, 2 * self.count
        )
        return (slopes[::2] * slopes[1::2]).sum() / (sizes[::2] * sizes[1::2]).count_nonzero().clamp_min(1)


def scale_slopes(logits: Tensor, target: Tensor, numeric: bool = False) -> Tensor:
    """Each sample's derivative of the cross-entropy of ``w * logits`` at w = 1: ``(prediction - target) . logits``.

    For a ``numeric`` label it is that of the squared error.
    The closed form spares a second derivative, for which the fused operators run their slower references.
    """
    if numeric:
        return 2 * (logits - target) * logits
    if logits.dim() == 1:
        return (logits.sigmoid() - target) * logits
    return ((logits.softmax(1) - membership(target, logits.shape[1]).T.to(logits.dtype)) * logits).sum(1)


IRM = replace(DYSAT, objective=InvariantRisk)
