"""The sample-level invariance loss of DIDA and I-DIDA (Zhang et al., arXiv 2311.14255)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_choice, check_count, check_integer, check_shape
from dyood.errors import InputError
from dyood.nn import ranks
from dyood.nn.guards import Stateless, readable, require
from dyood.ops import intervention_losses


def sample_losses(logits: Tensor, target: Tensor) -> Tensor:
    """Each sample's cross-entropy: over classes, or where the target is shaped like the logits, binary and averaged."""
    if logits.dim() > target.dim():
        return F.cross_entropy(logits, target, reduction="none")
    losses = F.binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")
    return losses if losses.dim() == 1 else losses.mean(1)


def _gated_losses(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    """The mean of :func:`sample_losses` under each gate, in float64."""
    if target.dim() == 1:
        return intervention_losses(logits, gates, target).double()
    labels = zip(logits.unbind(1), gates.unbind(1), target.unbind(1), strict=True)
    return torch.stack([intervention_losses(*label) for label in labels]).double().mean(0)


def _without_column(tensor: Tensor, dims: int) -> Tensor:
    return (
        tensor[..., 0] if isinstance(tensor, Tensor) and tensor.dim() == dims + 1 and tensor.shape[-1] == 1 else tensor
    )


class InterventionLoss(Stateless):
    """Eq. 14: the variance of the task loss when one drawn variant pattern replaces every sample's own.

    A variant pattern acts through its gate, which multiplies the invariant logits: ``sigmoid(z_var[u] . z_var[v])``
    for a link (Eq. 23), and the sigmoid of the variant head's logits for a node (Eq. 26). Gates are detached, so the
    variant branch cannot collapse to please the penalty.

    Args:
        samples: the number S of interventions.
        sampling: ``"spatiotemporal"`` draws a gate from any sample. ``"spatial"`` draws one for each snapshot, from
            that snapshot. ``"temporal"`` draws a snapshot and gives each sample its own nodes' gate at that time.
        ignore_index: targets of this value are left out.

    Example:
        >>> logits, target = torch.randn(100), torch.randint(2, (100,)).float()
        >>> InterventionLoss()(logits, torch.full((100,), 0.5), target).item() < 1e-12  # equal gates change nothing
        True
    """

    def __init__(self, samples: int = 1000, sampling: str = "spatiotemporal", ignore_index: int | None = None) -> None:
        super().__init__()
        check_count(2, samples=samples)
        check_choice("sampling", sampling, ("spatiotemporal", "spatial", "temporal"))
        self.samples, self.sampling, self.ignore_index = samples, sampling, ignore_index

    def forward(self, logits: Tensor, gates: Tensor, target: Tensor, time: Tensor | None = None) -> Tensor:
        """The penalty, for ``[n]`` or ``[n, C]`` logits.

        ``[n]`` or ``[n, 1]`` logits take targets from 0 to 1. ``[n, C]`` logits take ``[n]`` or ``[n, 1]`` classes, or
        ``[n, C]`` targets from 0 to 1, which are C separate labels.

        ``gates`` holds each sample's own gate, shaped like the logits. Temporal sampling needs one such tensor for
        each snapshot, stacked. Spatial sampling needs ``time``, the ``[n]`` snapshots of the samples.
        """
        snapshots = ["T"] if self.sampling == "temporal" else []
        logits, target = _without_column(logits, 1), _without_column(target, 1)
        check_shape("logits", logits, *["n", "C"][: max(1, logits.dim())])
        gates = _without_column(gates, len(snapshots) + 1)
        check_shape("gates", gates, *snapshots, *logits.shape)
        dtype = torch.promote_types(logits.dtype, torch.float32)
        logits, gates = logits.to(dtype), gates.detach().to(dtype)
        target, known = self._read_target(logits, target)
        if self.sampling == "spatial":
            if time is None:
                raise InputError("time is needed for spatial sampling")
            check_shape("time", time, logits.shape[0])
        if known is None:
            return self._variance(logits, gates, target, time).to(dtype)

        counts, axis = known if known.dim() == 1 else known.any(1), len(snapshots)
        if readable(known) or self.sampling == "spatial":
            rows = counts.nonzero()[:, 0]
            logits, gates, target, known = logits[rows], gates.index_select(axis, rows), target[rows], known[rows]
            time = None if time is None else time[rows]
        elif not snapshots:  # shapes are fixed, so an ignored sample takes the gate of one that counts
            stand_in = (~counts).argsort(stable=True)[
                torch.randint_like(counts, 2**31, dtype=torch.int64) % counts.sum().clamp_min(1)
            ]
            gates = gates[torch.where(counts, torch.arange(counts.shape[0], device=counts.device), stand_in)]
        # A logit of 0 has the same loss under every gate.
        logits = torch.where(known if known.dim() == logits.dim() else known[:, None], logits, 0)
        share = ranks.batch_mean(known.flatten().double())
        return (self._variance(logits, gates, target, time) / share.masked_fill(share == 0, 1).square()).to(dtype)

    def _read_target(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor | None]:
        """The checked target, with 0 where it is ignored, and where it is not."""
        check_shape("target", target, *logits.shape[: max(1, target.dim())])
        classes = logits.dim() > target.dim()
        if classes:
            check_integer("target", target)
        target, known = target.long() if classes else target.to(logits.dtype), None
        if self.ignore_index is not None:
            known = target != self.ignore_index
            target = torch.where(known, target, 0)
        top = logits.shape[1] - 1 if classes else 1
        expected = "a class from 0 to C - 1" if classes else "from 0 to 1"
        require(target.clamp(0, top) == target, f"each target must be {expected}, or ignore_index", target)
        return target, known

    def _variance(self, logits: Tensor, gates: Tensor, target: Tensor, time: Tensor | None) -> Tensor:
        if self.sampling == "temporal":
            by_snapshot = torch.stack(
                [ranks.batch_mean(sample_losses(gate * logits, target).double()) for gate in gates]
            )
            losses = by_snapshot[ranks.agreed(torch.randint(len(gates), (self.samples,), device=logits.device))]
        elif self.sampling == "spatial" and time is not None:
            losses = self._within_snapshots(logits, gates, target, time)
        else:
            local = _gated_losses(logits, ranks.draw_samples(gates, self.samples), target)
            losses = ranks.sum_over_ranks(local * ranks.batch_share(len(logits), logits.device))
        # In float64, because the losses nearly cancel.
        return losses.var()

    def _within_snapshots(self, logits: Tensor, gates: Tensor, target: Tensor, time: Tensor) -> Tensor:
        counts = torch.bincount(time)
        snapshots = int(ranks.sum_over_ranks(counts.new_tensor(len(counts))))
        sizes = ranks.sum_over_ranks(F.pad(counts, (0, snapshots - len(counts))))
        total = logits.new_zeros(self.samples, dtype=torch.float64)
        for snapshot in sizes.nonzero().flatten().tolist():
            here = time == snapshot
            losses = _gated_losses(logits[here], ranks.draw_samples(gates[here], self.samples), target[here])
            total = total + losses * here.sum()
        return ranks.sum_over_ranks(total) / sizes.sum().clamp_min(1)

    def extra_repr(self) -> str:
        return f"samples={self.samples}, sampling={self.sampling!r}"
