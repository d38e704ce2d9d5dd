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
