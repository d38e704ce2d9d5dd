"""Graph layers that several encoders share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.model.blocks.message_passing import GraphConvolution, Hop
from dyood.ops.indexing import gather_rows, sum_by_group


class GCN(nn.ModuleList):
    """Graph convolutions through the given sizes, with a ReLU between them."""

    def __init__(self, *sizes: int) -> None:
        super().__init__(GraphConvolution(*pair) for pair in pairwise(sizes))

    def forward(self, x: Tensor, hops: Sequence[Hop]) -> Tensor:
        for depth, (layer, hop) in enumerate(zip(self, hops, strict=True)):
            x = layer(x.relu() if depth else x, hop)
        return x


class GraphAttention(nn.Module):
    """GAT (Velickovic et al., ICLR 2018) on a :class:`Hop`. It returns ``[targets, heads, head_size]``.

    Per head, state u sums ``W x_v`` under ``softmax_v LeakyReLU(a . W x_u + b . W x_v)``. ``dropout`` acts on those
    weights.
    """

    def __init__(self, in_size: int, heads: int, head_size: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.weight = nn.Parameter(torch.empty(heads, in_size, head_size))
        self.as_target, self.as_source = (nn.Parameter(torch.empty(heads, head_size)) for _ in range(2))
        for parameter in (self.weight.view(in_size, -1), self.as_target, self.as_source):
            nn.init.xavier_uniform_(parameter)

    def forward(self, x: Tensor, hop: Hop) -> Tensor:
        target, source = hop.pairs
        heads = []
        # Head by head, because gathers and sums of single numbers are much faster on the CPU than those of short rows.
        for matrix, as_target, as_source in zip(self.weight, self.as_target, self.as_source, strict=True):
            h = x @ matrix
            score = F.leaky_relu(gather_rows(h @ as_target, target) + gather_rows(h @ as_source, source), 0.2)
            weight = F.dropout(edge_softmax(score, target, hop.targets), self.dropout, self.training)
            heads.append(hop.propagate(h, weight))
        return torch.stack(heads, dim=1)


def edge_softmax(score: Tensor, target: Tensor, targets: int) -> Tensor:
    """The softmax of ``[E]`` scores among the edges of each target."""
    top = score.new_zeros(targets).scatter_reduce_(0, target, score.detach(), "amax", include_self=False)
    power = (score - gather_rows(top, target)).exp()
    return power / gather_rows(sum_by_group(power, target, targets), target)


def gaussian_kl(mean: Tensor, log_sd: Tensor) -> Tensor:
    """KL(N(mean, sd^2) || N(0, I)) along the last dimension."""
    return ((mean.square() + (2 * log_sd).expm1()) / 2 - log_sd).sum(-1)


def draw_gaussian(mean: Tensor, log_sd: Tensor, training: bool) -> Tensor:
    """A reparametrised draw in training, and the mean otherwise."""
    return torch.addcmul(mean, log_sd.exp(), torch.randn_like(mean)) if training else mean
