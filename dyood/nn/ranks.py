"""Statistics over a batch that is shared among the ranks of torch.distributed.

Inside :func:`shared_batch` each rank holds one consecutive part of the samples. Every rank then computes the same loss
from these functions and gets its own samples' part of the gradient, so the sum of the ranks' gradients is that of one
process. Outside it, they are the plain statistics.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dyood.ops.group_variance import MOST_GROUPS, group_variance
from dyood.ops.group_variance import variance_among as variance_among
from dyood.ops.indexing import gather_rows, sum_by_group

_shared = False


@contextmanager
def shared_batch(enabled: bool = True) -> Iterator[None]:
    """Take statistics over all ranks of the default process group."""
    global _shared
    previous, _shared = _shared, enabled
    try:
        yield
    finally:
        _shared = previous


def sum_over_ranks(local: Tensor) -> Tensor:
    """The sum of every rank's tensor. Its gradient reaches this rank's term only."""
    if not _shared:
        return local
    total = local.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total + (local - local.detach()) if local.requires_grad else total


def sum_gradients(weights: list[nn.Parameter]) -> None:
    """Replace each weight's gradient by its sum over the ranks, in one exchange."""
    if _shared:
        grads = [weight.grad for weight in weights if weight.grad is not None]
        total = sum_over_ranks(nn.utils.parameters_to_vector(grads))
        for grad, part in zip(grads, total.split([grad.numel() for grad in grads]), strict=True):
            grad.copy_(part.view_as(grad))


def batch_share(count: int, device: torch.device) -> Tensor | float:
    """The fraction of the batch that this rank's ``count`` samples are."""
    return count / sum_over_ranks(torch.tensor(count, device=device)).clamp_min(1).double() if _shared else 1.0


def batch_mean(values: Tensor) -> Tensor:
    """The mean of per-sample values over the whole batch; 0 if it is empty."""
    if not _shared:
        return values.mean() if values.dim() == 1 and len(values) else values.sum() / max(1, len(values))
    total, count = sum_over_ranks(torch.stack([values.sum(), values.new_tensor(len(values))]))
    return total / count.clamp_min(1)


def group_means(values: Tensor, group: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The float64 mean of per-sample values in each of ``count`` groups (0 if empty), and the groups' sizes."""
    wide = values.double()
    sums = torch.stack([sum_by_group(wide, group, count), sum_by_group(torch.ones_like(wide), group, count)])
    totals, sizes = sum_over_ranks(sums)
    return totals / sizes.clamp_min(1), sizes.detach()


def variance_of_groups(values: Tensor, group: Tensor, count: int) -> Tensor:
    """The sample variance of the means of those of ``count`` groups that are not empty. Other values are left out."""
    if not _shared and count <= MOST_GROUPS:
        return group_variance(values, group, count)
    means, sizes = group_means(values, group.masked_fill((group < 0) | (group > count), count), count + 1)
    return variance_among(means[:count], sizes[:count]).to(values.dtype)


def agreed(value: Tensor) -> Tensor:
    """The first rank's copy of a tensor, for random draws that all ranks must share."""
    if _shared:
        value = value.clone()
        dist.broadcast(value, 0)
    return value


def batch_position(count: int, device: torch.device) -> tuple[int, int]:
    """Where this rank's ``count`` samples start in the whole batch, and that batch's size."""
    if not _shared:
        return 0, count
    counts = torch.zeros(dist.get_world_size(), dtype=torch.int64, device=device)
    counts[dist.get_rank()] = count
    counts = sum_over_ranks(counts)
    return int(counts[: dist.get_rank()].sum()), int(counts.sum())


def union(keys: Tensor) -> Tensor:
    """The sorted, distinct keys of all ranks, given each one's."""
    if not _shared:
        return keys
    first, total = batch_position(len(keys), keys.device)
    return sum_over_ranks(nn.functional.pad(keys, (first, total - first - len(keys)))).unique()


def draw_samples(values: Tensor, count: int, rows: Tensor | None = None) -> Tensor:
    """The values of ``count`` samples, drawn with replacement from the whole batch and detached.

    Sample i has ``values[i]``, or ``values[rows[i]]`` if ``rows`` is given.
    """
    local = len(values if rows is None else rows)
    if local and not _shared:
        index = torch.randint(local, (count,), device=values.device)
        return gather_rows(values.detach(), index if rows is None else rows[index])
    first, total = batch_position(local, values.device)
    index = agreed(torch.randint(max(1, total), (count,), device=values.device)) - first
    if local == 0:
        return sum_over_ranks(values.new_zeros(count, *values.shape[1:]))
    nearest = index.clamp(0, local - 1)
    drawn = gather_rows(values.detach(), nearest if rows is None else rows[nearest])
    return sum_over_ranks(drawn.masked_fill((index != nearest).view(-1, *[1] * (values.dim() - 1)), 0))
