"""The feed-forward block of I-DIDA's layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_shape
from dyood.nn.guards import is_plain, reset_children
from dyood.ops.feed_forward import feed_forward
from dyood.ops.layer_weights import Block, fold


class FeedForward(nn.Module):
    """Eq. 21: ``a * MLP(LayerNorm(x)) + (1 - a) * x``, with a learned ``a`` and a GELU layer of twice the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.mix = nn.Parameter(torch.zeros(()))

    def reset_parameters(self) -> None:
        reset_children(self)
        nn.init.zeros_(self.mix)

    def fuses(self) -> bool:
        """Whether the fused operator gives what calling the submodules would."""
        norm, expand, contract = self.norm, self.expand, self.contract
        plain = is_plain(norm, nn.LayerNorm) and is_plain(expand, nn.Linear) and is_plain(contract, nn.Linear)
        return plain and norm.eps == 1e-5 and all(part.bias is not None for part in (norm, expand, contract))

    def folded(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The fused operator's weights for an input that the softmax of ``mask`` scales, and for a plain one."""
        layers = (each for layer in (self.norm, self.expand, self.contract) for each in (layer.weight, layer.bias))
        return fold(Block(*layers, self.mix, mask))  # type: ignore[call-arg]

    def forward(self, x: Tensor) -> Tensor:
        if self.fuses():
            check_shape("x", x, *x.shape[:-1], *self.norm.normalized_shape)
            _, weights = self.folded(torch.zeros_like(self.norm.bias))
            return feed_forward(x.reshape(-1, x.shape[-1]), None, weights).view(x.shape)
        mix = self.mix.sigmoid()
        return mix * self.contract(F.gelu(self.expand(self.norm(x)), approximate="tanh")) + (1 - mix) * x
