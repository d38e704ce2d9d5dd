"""The sample-level invariance loss of DIDA and I-DIDA (Zhang et al., arXiv 2311.14255)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_choice, check_count, check_shape
from dyood.errors import InputError
from dyood.nn import ranks
from dyood.ops import intervention_losses


def sample_losses(logits: Tensor, target: Tensor) -> Tensor:
    """Each sample's cross-entropy: binary for ``[n]`` logits, and over classes for ``[n, C]``."""
    if logits.dim() == 1:
        return F.binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")
    return F.cross_entropy(logits, target, reduction="none")


class InterventionLoss(nn.Module):
    """Eq. 14: the variance of the task loss when one drawn variant pattern replaces every sample's own.

    A variant pattern acts through its gate, which multiplies the invariant logits: ``sigmoid(z_var[u] . z_var[v])``
    for a link (Eq. 23), and the sigmoid of the variant head's logits for a node (Eq. 26). Gates are detached, so the
    variant branch cannot collapse to please the penalty.

    Args:
        samples: the number S of interventions.
        sampling: ``"spatiotemporal"`` draws a gate from any sample. ``"spatial"`` draws one for each snapshot, from
            that snapshot. ``"temporal"`` draws a snapshot and gives each sample its own nodes' gate at that time.

    Example:
        >>> logits, target = torch.randn(100), torch.randint(2, (100,)).float()
        >>> InterventionLoss()(logits, torch.full((100,), 0.5), target).item() < 1e-12  # equal gates change nothing
        True
    """

    def __init__(self, samples: int = 1000, sampling: str = "spatiotemporal") -> None:
        super().__init__()
        check_count(2, samples=samples)
        check_choice("sampling", sampling, ("spatiotemporal", "spatial", "temporal"))
        self.samples, self.sampling = samples, sampling

    def forward(self, logits: Tensor, gates: Tensor, target: Tensor, time: Tensor | None = None) -> Tensor:
        """The penalty, for ``[n]`` or ``[n, C]`` logits.

        ``gates`` holds each sample's own gate, shaped like the logits. Temporal sampling needs one such tensor for
        each snapshot, stacked. Spatial sampling needs ``time``, the ``[n]`` snapshots of the samples.
        """
        dtype = torch.promote_types(logits.dtype, torch.float32)
        logits, gates = logits.to(dtype), gates.detach().to(dtype)
        check_shape("gates", gates, *(["T"] if self.sampling == "temporal" else []), *logits.shape)
        if self.sampling == "temporal":
            by_snapshot = torch.stack(
                [ranks.batch_mean(sample_losses(gate * logits, target).double()) for gate in gates]
            )
            losses = by_snapshot[ranks.agreed(torch.randint(len(gates), (self.samples,), device=logits.device))]
        elif self.sampling == "spatial":
            losses = self._within_snapshots(logits, gates, target, time)
        else:
            local = intervention_losses(logits, ranks.draw_samples(gates, self.samples), target).double()
            losses = ranks.sum_over_ranks(local * ranks.batch_share(len(logits), logits.device))
        # In float64, because the losses nearly cancel.
        return losses.var().to(dtype)

    def _within_snapshots(self, logits: Tensor, gates: Tensor, target: Tensor, time: Tensor | None) -> Tensor:
        if time is None:
            raise InputError("time is needed for spatial sampling")
        check_shape("time", time, len(logits))
        counts = torch.bincount(time)
        snapshots = int(ranks.sum_over_ranks(counts.new_tensor(len(counts))))
        sizes = ranks.sum_over_ranks(F.pad(counts, (0, snapshots - len(counts))))
        total = logits.new_zeros(self.samples, dtype=torch.float64)
        for snapshot in sizes.nonzero().flatten().tolist():
            here = time == snapshot
            losses = intervention_losses(logits[here], ranks.draw_samples(gates[here], self.samples), target[here])
            total = total + losses.double() * here.sum()
        return ranks.sum_over_ranks(total) / sizes.sum().clamp_min(1)

    def extra_repr(self) -> str:
        return f"samples={self.samples}, sampling={self.sampling!r}"
