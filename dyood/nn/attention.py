"""The disentangled attention layer and encoder of I-DIDA (Zhang et al., arXiv 2311.14255)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_heads, check_shape, check_share
from dyood.errors import InputError
from dyood.ops import CompactNeighborhood, EdgeHistory, Neighborhood, disentangled_attention
from dyood.ops.feed_forward import FeedForwardWeights, feed_forward
from dyood.ops.projection import project_states


def time_encoding(num_snapshots: int, size: int, like: Tensor) -> Tensor:
    """``[num_snapshots, size]`` sines and cosines of the snapshot's index, scaled to about unit length."""
    column = torch.arange(size, device=like.device)
    frequency = 1e-4 ** (column // 2 * 2 / max(size, 1))
    angle = torch.arange(num_snapshots, device=like.device)[:, None] * frequency + column % 2 * (torch.pi / 2)
    return (angle.sin() * (2 / max(size, 1)) ** 0.5).to(like.dtype)


class FeedForward(nn.Module):
    """Eq. 21: ``a * MLP(LayerNorm(x)) + (1 - a) * x``, with a learned ``a`` and a GELU layer of twice the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.mix = nn.Parameter(torch.zeros(()))

    def reset_parameters(self) -> None:
        for part in (self.norm, self.expand, self.contract):
            part.reset_parameters()
        nn.init.zeros_(self.mix)

    def folded(self) -> FeedForwardWeights:
        """The weights for the fused operator, with the norm's affine map and ``a`` folded in."""
        mix, ones = self.mix.sigmoid(), torch.ones_like(self.norm.bias)
        w1, b1 = self.expand.weight * self.norm.weight, (self.expand.weight * self.norm.bias).sum(1) + self.expand.bias
        return FeedForwardWeights(w1.T, b1, mix * self.contract.weight.T, mix * self.contract.bias, ones - mix, ones)

    def forward(self, x: Tensor) -> Tensor:
        return feed_forward(x.reshape(-1, x.shape[-1]), None, self.folded()).view(x.shape)


class DisentangledAttentionLayer(nn.Module):
    """Summarises each state's history as an invariant and a variant pattern (Eq. 6-8 and 19-21).

    q, k and v are affine in ``[h, TE(t)]``. Then ``z_inv = FFN(h + softmax(w) * sum softmax(+qk) v)`` and
    ``z_var = FFN(sum softmax(-qk) v)``, with one FFN for both.

    Args:
        width: size of ``h`` and of both patterns.
        heads: must divide the width.
        time_size: size of the time encoding; 0 leaves it out.

    Example:
        >>> from dyood.ops import DynamicNeighborhood
        >>> hood = DynamicNeighborhood(torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1]), 3, 2)
        >>> z_inv, z_var = DisentangledAttentionLayer(16)(torch.randn(2, 3, 16), hood)
        >>> z_inv.shape
        torch.Size([2, 3, 16])
    """

    def __init__(self, width: int, heads: int = 4, time_size: int = 8) -> None:
        super().__init__()
        check_heads(width, heads)
        check_count(0, time_size=time_size)
        self.width, self.heads, self.time_size = width, heads, time_size
        self.state_weight = nn.Parameter(torch.empty(3, width, width))
        self.time_weight = nn.Parameter(torch.empty(3, time_size, width))
        self.bias = nn.Parameter(torch.empty(3, 1, width))
        self.feature_mask = nn.Parameter(torch.empty(width))
        self.feed_forward = FeedForward(width)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.width + self.time_size) ** -0.5
        for parameter in (self.state_weight, self.time_weight, self.bias):
            nn.init.uniform_(parameter, -bound, bound)
        nn.init.zeros_(self.feature_mask)
        self.feed_forward.reset_parameters()

    def forward(self, h: Tensor, hood: Neighborhood) -> tuple[Tensor, Tensor]:
        """``h`` is ``[T, N, width]``, or ``[keys, width]`` for a compact neighbourhood. Returns (z_inv, z_var)."""
        check_shape("h", h, *hood.key_shape, self.width)
        h = h.reshape(-1, self.width).to(self.bias.dtype)  # autocast may have narrowed it
        queries = torch.Size(hood.query_shape).numel()
        code = time_encoding(hood.num_snapshots, self.time_size, h)
        bias = self.bias + (code[:, :, None] * self.time_weight[:, None]).sum(2)
        q, k, v = project_states(h, hood.key_times(), self.state_weight, bias, queries)
        heads = self.heads, self.width // self.heads
        sums = disentangled_attention(
            q.view(*hood.query_shape, *heads), k.view(*hood.key_shape, *heads), v.view(*hood.key_shape, *heads), hood
        )
        invariant, variant = (total.reshape(-1, self.width) for total in sums)
        weights = self.feed_forward.folded()
        z_inv = feed_forward(invariant, h[:queries], weights._replace(scale=self.feature_mask.softmax(0)))
        z_var = feed_forward(variant, None, weights)
        return z_inv.view(*hood.query_shape, self.width), z_var.view(*hood.query_shape, self.width)

    def extra_repr(self) -> str:
        return f"{self.width}, heads={self.heads}, time_size={self.time_size}"


class DisentangledEncoder(nn.Module):
    """An affine map of the features (Eq. 18), then attention layers, each fed ``relu(z_inv + z_var)`` (Eq. 9).

    Give it one :class:`~dyood.ops.DynamicNeighborhood` for all ``[T, N]`` states, or the result of :meth:`plan` to
    compute only chosen states. With ``disentangle=False`` the layers pass on ``z_inv`` alone, which is attention with
    one softmax.

    Example:
        >>> history = EdgeHistory(torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1]), num_nodes=3, num_snapshots=2)
        >>> encoder, x = DisentangledEncoder(5), torch.randn(3, 5)
        >>> hoods = encoder.plan(history, node=torch.tensor([2]), time=torch.tensor([1]))
        >>> z_inv, z_var = encoder(x[hoods[0].key_node], hoods)
        >>> z_inv.shape
        torch.Size([1, 16])
    """

    def __init__(
        self,
        in_size: int,
        width: int = 16,
        heads: int = 4,
        layers: int = 2,
        time_size: int = 8,
        dropout: float = 0.0,
        disentangle: bool = True,
    ) -> None:
        super().__init__()
        check_count(1, in_size=in_size, width=width, layers=layers)
        check_share(dropout=dropout)
        self.embed = nn.Linear(in_size, width)
        self.layers = nn.ModuleList(DisentangledAttentionLayer(width, heads, time_size) for _ in range(layers))
        self.dropout, self.disentangle = dropout, disentangle

    def plan(self, history: EdgeHistory, node: Tensor, time: Tensor) -> list[CompactNeighborhood]:
        """A neighbourhood per layer, for these states. The first one's keys are the states whose features are read."""
        hoods: list[CompactNeighborhood] = []
        for _ in self.layers:
            hoods.insert(0, history.select(node, time))
            node, time = hoods[0].key_node, hoods[0].key_time
        return hoods

    def forward(self, x: Tensor, hoods: Neighborhood | Sequence[Neighborhood]) -> tuple[Tensor, Tensor]:
        """``x`` is ``[T, N, in_size]`` or ``[N, in_size]``; with a plan, it has a row per key of ``hoods[0]``."""
        hoods = [hoods] * len(self.layers) if isinstance(hoods, Neighborhood) else hoods
        if len(hoods) != len(self.layers):
            raise InputError(f"hoods must have a neighbourhood for each of {len(self.layers)} layers, got {len(hoods)}")
        states = hoods[0].key_shape
        check_shape("x", x, *(states[-1:] if x.dim() == 2 else states), self.embed.in_features)
        h = self.embed(x).expand(*states, -1)
        for depth, (layer, hood) in enumerate(zip(self.layers, hoods, strict=True), 1):
            z_inv, z_var = layer(F.dropout(h, self.dropout, self.training), hood)
            if depth < len(self.layers):
                h = (z_inv + z_var).relu_() if self.disentangle else z_inv.relu()
        return z_inv, z_var
