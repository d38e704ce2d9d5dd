"""The disentangled attention layer and encoder of I-DIDA (Zhang et al., arXiv 2311.14255)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_heads, check_shape, check_share
from dyood.errors import InputError
from dyood.nn.feed_forward import FeedForward
from dyood.nn.guards import is_plain, reset_children
from dyood.nn.snapshots import Attributes, Graph, read_graph
from dyood.ops import CompactNeighborhood, EdgeHistory, Neighborhood, attention_weights, disentangled_attention
from dyood.ops.feed_forward import feed_forward
from dyood.ops.indexing import gather_rows
from dyood.ops.layer_weights import time_bias, time_encoding
from dyood.ops.linear import linear
from dyood.ops.projection import project_states

__all__ = ["DisentangledAttentionLayer", "DisentangledEncoder", "FeedForward", "time_encoding"]


class DisentangledAttentionLayer(nn.Module):
    """Summarises each state's history as an invariant and a variant pattern (Eq. 6-8 and 19-21).

    q, k and v are affine in ``[h, TE(t)]``. Then ``z_inv = FFN(h + softmax(w) * sum softmax(+qk) v)`` and
    ``z_var = FFN(sum softmax(-qk) v)``, with one FFN for both.

    Args:
        width: size of ``h`` and of both patterns.
        heads: must divide the width.
        time_size: size of the time encoding; 0 leaves it out.
        edge_dim: size of the edges' attributes, if they have any. They are mapped to a bias on each head's score, and
            to a term of the value.

    Example:
        >>> from dyood.ops import DynamicNeighborhood
        >>> hood = DynamicNeighborhood(torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1]), 3, 2)
        >>> z_inv, z_var = DisentangledAttentionLayer(16)(torch.randn(2, 3, 16), hood)
        >>> z_inv.shape
        torch.Size([2, 3, 16])
    """

    def __init__(self, width: int, heads: int = 4, time_size: int = 8, edge_dim: int | None = None) -> None:
        super().__init__()
        check_heads(width, heads)
        check_count(0, time_size=time_size)
        check_count(1, edge_dim=edge_dim)
        self.width, self.heads, self.time_size, self.edge_dim = width, heads, time_size, edge_dim
        self.state_weight = nn.Parameter(torch.empty(3, width, width))
        self.time_weight = nn.Parameter(torch.empty(3, time_size, width))
        self.bias = nn.Parameter(torch.empty(3, 1, width))
        self.feature_mask = nn.Parameter(torch.empty(width))
        self.feed_forward = FeedForward(width)
        if edge_dim is not None:
            self.edge_score, self.edge_value = (nn.Linear(edge_dim, size, bias=False) for size in (heads, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.width + self.time_size) ** -0.5
        for parameter in (self.state_weight, self.time_weight, self.bias):
            nn.init.uniform_(parameter, -bound, bound)
        nn.init.zeros_(self.feature_mask)
        reset_children(self)

    def forward(
        self, h: Tensor, hood: Graph, edge_attr: Attributes = None, return_attention_weights: bool = False
    ) -> Any:
        """``(z_inv, z_var)``, or that pair and the :class:`~dyood.ops.AttentionWeights`.

        Args:
            h: ``[T, N, width]``, or ``[keys, width]`` for a compact neighbourhood.
            hood: a neighbourhood, or a list of T ``edge_index`` snapshots, which is indexed anew at each call.
            edge_attr: ``[len(hood.edge_id), edge_dim]``, or with snapshots, a list of their attributes.
        """
        hood, edge_attr = read_graph(h, hood, edge_attr)
        check_shape("h", h, *hood.key_shape, self.width)
        h = h.reshape(-1, self.width).to(self.bias.dtype)  # autocast may have narrowed it
        queries, heads = torch.Size(hood.query_shape).numel(), (self.heads, self.width // self.heads)
        bias = time_bias(self.bias, self.time_weight, hood.num_snapshots)
        q, k, v = project_states(h, hood.key_times(), self.state_weight, bias, queries)
        q, k = q.view(*hood.query_shape, *heads), k.view(*hood.key_shape, *heads)
        score_bias, read, keys, values = self._with_attributes(hood, k, v.view(k.shape), edge_attr)
        own = h if queries == h.shape[0] else h[:queries]  # a slice would copy its gradient
        invariant, variant = disentangled_attention(q, keys, values, read, score_bias)
        patterns = self._feed_forward(invariant.reshape(own.shape), variant.reshape(own.shape), own)
        z_inv, z_var = (z.view(*hood.query_shape, self.width) for z in patterns)
        return (
            ((z_inv, z_var), attention_weights(q, k, hood, score_bias)) if return_attention_weights else (z_inv, z_var)
        )

    def _with_attributes(
        self, hood: Neighborhood, k: Tensor, v: Tensor, edge_attr: Any
    ) -> tuple[Tensor | None, Neighborhood, Tensor, Tensor]:
        """The scores' bias, and the index, keys and values to attend with."""
        if (edge_attr is None) != (self.edge_dim is None):
            raise InputError("edge attributes need both edge_dim= when the layer is built and edge_attr at each call")
        if self.edge_dim is None:
            return None, hood, k, v
        check_shape("edge_attr", edge_attr, hood.edge_id.shape[0], self.edge_dim)
        # A row per edge, which all the later states of its target share.
        (by_edge, source), edge_attr = hood.by_edge(), edge_attr.to(k.dtype)
        k, v = (gather_rows(rows.flatten(0, -3), source) for rows in (k, v))
        return self.edge_score(edge_attr), by_edge, k, v + self.edge_value(edge_attr).view(v.shape)

    def _feed_forward(self, invariant: Tensor, variant: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        block = self.feed_forward
        if not (is_plain(block, FeedForward) and block.fuses()):
            return block(torch.addcmul(own, invariant, self.feature_mask.softmax(0))), block(variant)
        masked, plain = block.folded(self.feature_mask)
        return feed_forward(invariant, own, masked), feed_forward(variant, None, plain)

    def extra_repr(self) -> str:
        return f"{self.width}, heads={self.heads}, time_size={self.time_size}"


class DisentangledEncoder(nn.Module):
    """An affine map of the features (Eq. 18), then attention layers, each fed ``relu(z_inv + z_var)`` (Eq. 9).

    Give it one :class:`~dyood.ops.DynamicNeighborhood` for all ``[T, N]`` states, or a list of ``edge_index``
    snapshots, or the result of :meth:`plan` to compute only chosen states. With ``disentangle=False`` the layers pass
    on ``z_inv`` alone, which is attention with one softmax.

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
        edge_dim: int | None = None,
    ) -> None:
        super().__init__()
        check_count(1, in_size=in_size, width=width, layers=layers)
        check_share(dropout=dropout)
        self.embed = nn.Linear(in_size, width)
        self.layers = nn.ModuleList(
            DisentangledAttentionLayer(width, heads, time_size, edge_dim) for _ in range(layers)
        )
        self.dropout, self.disentangle = dropout, disentangle

    def reset_parameters(self) -> None:
        reset_children(self)

    def plan(self, history: EdgeHistory, node: Tensor, time: Tensor) -> list[CompactNeighborhood]:
        """A neighbourhood per layer, for these states. The first one's keys are the states whose features are read."""
        hoods: list[CompactNeighborhood] = []
        for _ in self.layers:
            hoods.insert(0, history.select(node, time))
            node, time = hoods[0].key_node, hoods[0].key_time
        return hoods

    def forward(
        self,
        x: Tensor,
        hoods: Graph | Sequence[Neighborhood],
        edge_attr: Attributes = None,
        return_attention_weights: bool = False,
    ) -> Any:
        """``(z_inv, z_var)``, or that pair and a list of each layer's attention weights.

        ``x`` is ``[T, N, in_size]`` or ``[N, in_size]``, and ``edge_attr`` is as for a layer. With a plan, ``x`` has a
        row per key of ``hoods[0]``, and ``edge_attr`` is ``[values[hood.edge_id] for hood in hoods]``.
        """
        plan: Any = hoods
        count = len(self.layers)
        if not (isinstance(plan, Sequence) and plan and isinstance(plan[0], Neighborhood)):
            hood, edge_attr = read_graph(x, plan, edge_attr)
            plan = [hood] * count
        attributes = edge_attr if isinstance(edge_attr, Sequence) else [edge_attr] * count
        for name, item, given in (("hoods", "a neighbourhood", plan), ("edge_attr", "a tensor", attributes)):
            if len(given) != count:
                raise InputError(f"{name} must have {item} for each of {count} layers, got {len(given)}")
        states, weights = plan[0].key_shape, []
        check_shape("x", x, *(states[-1:] if x.dim() == 2 else states), getattr(self.embed, "in_features", "in_size"))
        plain = x.dim() == 2 and is_plain(self.embed, nn.Linear)
        h = linear(x, self.embed.weight, self.embed.bias) if plain else self.embed(x)
        h = h if h.shape[:-1] == states else h.expand(*states, -1)
        for depth, (layer, hood, values) in enumerate(zip(self.layers, plan, attributes, strict=True), 1):
            patterns = layer(F.dropout(h, self.dropout, self.training), hood, values, return_attention_weights)
            if return_attention_weights:
                patterns, attended = patterns
                weights.append(attended)
            z_inv, z_var = patterns
            if depth < count:
                h = (z_inv + z_var).relu_() if self.disentangle else z_inv.relu()
        return ((z_inv, z_var), weights) if return_attention_weights else (z_inv, z_var)
