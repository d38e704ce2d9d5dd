"""Random draws that accept a generator on any device."""

import torch
from torch import Tensor


def draw_uniform(
    *shape: int, generator: torch.Generator | None, device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Numbers in [0, 1) on ``device``. They are drawn where the generator lives, so a CPU seed serves GPU inputs."""
    if generator is None:  # with dynamic shapes, torch.compile refuses even generator=None
        return torch.rand(shape, device=device, dtype=dtype)
    return torch.rand(shape, generator=generator, device=generator.device, dtype=dtype).to(device)


def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    """``F.dropout``. On the CPU each draw serves four entries, since torch's draws take longer than a narrow layer.

    Example:
        >>> kept = dropout(torch.ones(100_001), 0.75, training=True)
        >>> kept.unique().tolist(), round(kept.mean().item(), 1)
        ([0.0, 4.0], 1.0)
    """
    if not (training and x.is_cpu and 0 < share < 1):
        return torch.nn.functional.dropout(x, share, training)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    return x.mul(draws[: x.numel()].view(x.shape) >= int(share * 2**16) - 2**15).mul_(1 / (1 - share))
