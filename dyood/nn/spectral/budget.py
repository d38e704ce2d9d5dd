"""Optimising flip probabilities under a bound on the expected number of flips."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dyood.checks import check_floating, check_shape
from dyood.errors import InputError

_TOLERANCE = 1e-5
_MAX_ITERATIONS = 100


@torch.no_grad()
def project_onto_budget(values: Tensor, budget: float, cap: float = 1.0, *, spend_budget: bool = False) -> Tensor:
    """The nearest point to each row of ``values`` with entries in [0, cap] and a sum of at most ``budget``.

    That is ``clamp(values - shift, 0, cap)``, with one shift per row.

    Args:
        values: ``[K, C]``.
        budget: bound on each row's sum.
        cap: bound on each entry.
        spend_budget: also raise the rows that fall short of the budget, as far as the cap allows.

    Example:
        >>> project_onto_budget(torch.tensor([[1.0, 0.5, -1.0], [0.25, 0.25, 0.0]]), budget=1.0).tolist()
        [[0.75, 0.25, 0.0], [0.25, 0.25, 0.0]]
    """
    check_shape("values", values, "K", "C")
    check_floating(values=values)
    if not (budget >= 0 and 0 < cap <= 1):
        raise InputError(f"budget must be at least 0 and cap must lie in (0, 1], got {budget} and {cap}")
    if budget == 0 or values.numel() == 0:
        return torch.zeros_like(values)

    low, high = values.amin(1, keepdim=True) - cap, values.amax(1, keepdim=True)
    if not (high - low).isfinite().all():
        raise InputError("values must be finite")
    shift = torch.zeros_like(low)
    projected = values.clamp(0, cap)
    total = projected.sum(1, keepdim=True)
    target = min(budget, cap * values.shape[1]) if spend_budget else total.clamp_max(budget)
    for _ in range(_MAX_ITERATIONS):
        excess = total - target
        done = excess.abs() <= _TOLERANCE * budget
        if done.all():
            break
        # The sum is piecewise linear in the shift, so Newton's method needs a few steps. Bisection keeps it safe.
        low, high = torch.where(excess > 0, shift, low), torch.where(excess < 0, shift, high)
        slope = (cap - projected).mul_(projected).sign_().sum(1, keepdim=True)
        newton = shift + excess / slope
        shift = torch.where(done, shift, torch.where((low < newton) & (newton < high), newton, (low + high) / 2))
        total = torch.sub(values, shift, out=projected).clamp_(0, cap).sum(1, keepdim=True)
    return projected.mul_(torch.where(total > budget, budget / total, 1))


def projected_ascent(
    objective: Callable[[Tensor], Tensor],
    start: Tensor,
    budget: float,
    *,
    steps: int,
    step_size: float,
    cap: float = 1.0,
    spend_budget: bool = False,
) -> Tensor:
    """Raise a scalar ``objective`` of ``[K, C]`` probabilities, keeping them within :func:`project_onto_budget`.

    Gradients are rescaled so that, before its projection, step ``i`` moves ``step_size / sqrt(i + 1)`` budgets of
    probability in the average row. One step size therefore suits any graph and any scale of the objective.
    """
    probability = project_onto_budget(start, budget, cap, spend_budget=spend_budget)
    for step in range(steps):
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(objective(probability.requires_grad_()), probability)
        length = gradient.abs().sum() / len(gradient)
        direction = gradient / torch.where(length > 0, length, 1)
        moved = probability.detach().add(direction, alpha=step_size * budget / math.sqrt(step + 1))
        probability = project_onto_budget(moved, budget, cap, spend_budget=spend_budget)
    return probability
