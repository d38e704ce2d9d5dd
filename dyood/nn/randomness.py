"""Random draws that accept a generator on any device."""

import torch
from torch import Tensor


def draw_uniform(
    *shape: int, generator: torch.Generator | None, device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Numbers in [0, 1) on ``device``. They are drawn where the generator lives, so a CPU seed serves GPU inputs."""
    source = device if generator is None else generator.device
    return torch.rand(shape, generator=generator, device=source, dtype=dtype).to(device)
