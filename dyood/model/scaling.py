"""Feature scaling that is fitted on training data and saved with the weights."""

import torch
from torch import Tensor, nn

from dyood.checks import check_choice

# In standard deviations. One wild value must not swamp a node's neighbours.
_LIMIT = 20.0


class FeatureScaler(nn.Module):
    """Replaces missing values by the training mean, then scales.

    ``"standard"`` gives each feature zero mean and unit variance, ``"whiten"`` also removes their correlations, and
    ``"none"`` leaves them as they are. The first two drop a feature that was constant in training, since no weight
    has learnt what it means.
    """

    mean: Tensor
    scale: Tensor
    rotation: Tensor

    def __init__(self, in_size: int, *, scaling: str = "standard") -> None:
        super().__init__()
        check_choice("scaling", scaling, ("standard", "whiten", "none"))
        self.scaling = scaling
        self.register_buffer("mean", torch.zeros(in_size))
        self.register_buffer("scale", torch.ones(in_size))
        self.register_buffer("rotation", torch.eye(in_size if scaling == "whiten" else 0))

    def fit(self, x: Tensor) -> None:
        wide = x.double()
        mean = wide.nanmean(0).nan_to_num()
        deviation = (wide - mean).square().nanmean(0).sqrt().nan_to_num()
        scale = torch.where(deviation > 1e-7 * mean.abs() + 1e-30, 1 / deviation, 0)
        self.mean.copy_(mean)
        self.scale.copy_(scale)
        if self.scaling == "whiten":
            standard = ((wide - mean) * scale).nan_to_num()
            variances, axes = torch.linalg.eigh(standard.T @ standard / max(1, len(x)))
            self.rotation.copy_(axes * torch.where(variances > 1e-6, variances.rsqrt(), 0) @ axes.T)

    def forward(self, x: Tensor, overwrite: bool = False) -> Tensor:
        if self.scaling == "none":
            return torch.where(x.isnan(), self.mean, x)
        standard = (x.sub_ if overwrite else x.sub)(self.mean).mul_(self.scale).nan_to_num_().clamp_(-_LIMIT, _LIMIT)
        return standard @ self.rotation if self.scaling == "whiten" else standard
