"""DIDA's intervention for a numeric label."""

import torch
from torch import Tensor

from dyood.nn import ranks
from dyood.nn.intervention import InterventionLoss


class GatedErrors(InterventionLoss):
    """The variance of the mean squared error of ``gate * prediction``. A shut gate predicts the training mean.

    That error is quadratic in the gate, so two moments of the samples serve all the interventions.
    """

    def forward(self, logits: Tensor, gates: Tensor, target: Tensor, time: Tensor | None = None) -> Tensor:
        value, target, gates = logits.double(), target.double(), gates.detach().double()
        if self.sampling == "temporal":
            errors = torch.stack([ranks.batch_mean((gate * value - target).square()) for gate in gates])
            drawn = ranks.agreed(torch.randint(len(gates), (self.samples,), device=value.device))
            return errors[drawn].var().to(logits.dtype)
        if time is None:
            errors = self._errors(value, gates, target)
        else:
            last = int(ranks.sum_over_ranks(time.new_tensor(len(time.bincount()))))
            sizes = ranks.sum_over_ranks(time.bincount(minlength=last))
            groups = [(time == each, sizes[each]) for each in sizes.nonzero().flatten().tolist()]
            parts = [size * self._errors(value[here], gates[here], target[here]) for here, size in groups]
            errors = torch.stack(parts).sum(0) / sizes.sum()
        return errors.var().to(logits.dtype)

    def _errors(self, value: Tensor, gates: Tensor, target: Tensor) -> Tensor:
        """The error under each drawn gate, less the part that no gate changes."""
        gate = ranks.draw_samples(gates, self.samples)
        return gate.square() * ranks.batch_mean(value.square()) - 2 * gate * ranks.batch_mean(value * target)
