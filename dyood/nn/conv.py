"""Disentangled attention as a graph convolution, with the arguments and weights of PyG's TransformerConv."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_integer, check_same_device, check_shape
from dyood.errors import InputError
from dyood.nn.guards import is_plain, require, reset_children, unwrapped
from dyood.ops import AttentionWeights
from dyood.ops.edge_attention import edge_attention, edge_weights, per_edge
from dyood.ops.indexing import gather_rows
from dyood.ops.linear import linear


def age_encoding(age: Tensor, size: int) -> Tensor:
    """``[E, size]`` waves in ``log(1 + age)``. The fastest tells 0 from 1, and the slowest spans 10^19 units."""
    column = torch.arange(size, device=age.device).to(age.dtype)
    frequency = 2 * 32 ** (-(column // 2) / max((size - 1) // 2, 1))
    return torch.addcmul(column % 2 * (math.pi / 2), age.log1p()[:, None], frequency).sin()


def _linear(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    return nn.LazyLinear(outputs, bias) if inputs == -1 else nn.Linear(inputs, outputs, bias)


class DisentangledConv(nn.Module):
    """Sums each node's neighbours under softmax(+score) and softmax(-score). Returns ``(z_inv, z_var)``.

    ``z_inv`` is the output of ``torch_geometric.nn.TransformerConv``, whose arguments and ``state_dict`` this has.
    ``z_var`` is the sum under the other softmax, without the node's own term. The graph may change at every call.

    Args:
        in_channels: size of x, or the sizes of the sources and the targets. -1 takes it from the first call.
        out_channels: size of a head.
        concat: join the heads, or else average them.
        beta: mix the node's own term in by a learned gate.
        dropout: of attention weights, drawn separately for the two patterns.
        edge_dim: size of ``edge_attr``, which is mapped and added to each edge's key and value.
        root_weight: add the node's own term.
        time_dim: size of the code of an edge's age, which acts as further attributes. It needs ``edge_time``.

    Example:
        >>> conv = DisentangledConv(5, 8, heads=2, edge_dim=3)
        >>> z_inv, z_var = conv(torch.randn(4, 5), torch.tensor([[0, 1, 2], [3, 3, 0]]), torch.randn(3, 3))
        >>> z_var.shape
        torch.Size([4, 16])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        *,
        time_dim: int | None = None,
    ) -> None:
        super().__init__()
        sources, targets = in_channels if isinstance(in_channels, tuple | list) else (in_channels, in_channels)
        check_count(1, out_channels=out_channels, heads=heads, time_dim=time_dim)
        for name, size in (("in_channels", sources), ("in_channels", targets), ("edge_dim", edge_dim)):
            check_count(1, **{name: None if size == -1 else size})
        if not 0 <= dropout <= 1:
            raise InputError(f"dropout must lie in [0, 1], got {dropout}")
        self.in_channels, self.out_channels, self.heads, self.concat = in_channels, out_channels, heads, concat
        self.dropout, self.edge_dim, self.time_dim, self.root_weight = dropout, edge_dim, time_dim, root_weight
        width, outputs = heads * out_channels, heads * out_channels if concat else out_channels
        self.lin_key, self.lin_query = _linear(sources, width, bias), _linear(targets, width, bias)
        self.lin_value = _linear(sources, width, bias)
        self.lin_edge = None if edge_dim is None else _linear(edge_dim, width, False)
        self.lin_skip = _linear(targets, outputs, bias)
        self.lin_beta = nn.Linear(3 * outputs, 1, bias=False) if beta and root_weight else None
        self.lin_time = None if time_dim is None else nn.Linear(time_dim, width, bias=False)

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
        edge_weight: Tensor | None = None,
        edge_time: Tensor | None = None,
        at: Tensor | float | tuple[Tensor, Tensor] | None = None,
    ) -> Any:
        """``(z_inv, z_var)``, or that pair and the :class:`~dyood.ops.AttentionWeights` before dropout.

        Args:
            x: ``[N, in_channels]``, or the pair (sources, targets).
            edge_index: ``[2, E]`` (source, target), in any order.
            edge_attr: ``[E, edge_dim]``.
            edge_weight: ``[E]`` numbers of at least 0. An edge of weight 2 counts as two edges, and 0 as none.
            edge_time: ``[E]`` integers or reals, in any unit.
            at: one time, or one per target. A target reads only the edges strictly before it, and their ages count
                from it. By default it reads all its edges, with ages from its latest.
        """
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        for rows, module in ((sources, self.lin_key), (targets, self.lin_query)):
            check_shape("x", rows, "N", getattr(module, "in_features", 0) or "in_channels")
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise TypeError("edge_index must be a dense [2, E] tensor; see torch_geometric.utils.to_edge_index")
        edge_index = unwrapped(edge_index)
        check_shape("edge_index", edge_index, 2, "E")
        check_integer("edge_index", edge_index)
        check_same_device(x=targets, edge_index=edge_index)
        maps = (self.lin_query, targets), (self.lin_key, sources), (self.lin_value, sources)
        q, k, v = (_apply(module, rows).view(-1, self.heads, self.out_channels) for module, rows in maps)
        wide = torch.promote_types(q.dtype, torch.float32)
        prior, code = self._read_times(edge_index, edge_time, at, targets.shape[0], wide)
        if edge_weight is not None:
            log_weight = _log_weight(edge_weight, edge_index, wide)
            prior = log_weight if prior is None else prior + log_weight
        k, v, edges, attr, matrix = self._with_attributes(k, v, edge_index, self._inputs(edge_index, edge_attr, code))
        keep = None
        if self.training and self.dropout:
            keep = F.dropout(q.new_ones(edges.shape[1], 2, self.heads, dtype=wide), self.dropout)

        sums = edge_attention(q, k, v, edges, attr, matrix, prior, keep)
        z_inv, z_var = (z.flatten(1) if self.concat else z.mean(1) for z in sums)
        if self.root_weight:
            own = _apply(self.lin_skip, targets)
            if self.lin_beta is None:
                z_inv = z_inv + own
            else:
                z_inv = torch.lerp(z_inv, own, self.lin_beta(torch.cat([z_inv, own, z_inv - own], 1)).sigmoid())
        if not return_attention_weights:
            return z_inv, z_var
        source, target = edges.long()
        weights = edge_weights(q, per_edge(k, source, attr, matrix), target, prior)
        edge_id = torch.arange(edge_index.shape[1], device=edge_index.device)
        return (z_inv, z_var), AttentionWeights(edge_index, edge_id, *weights.unbind(1))

    def _read_times(
        self, edge_index: Tensor, edge_time: Tensor | None, at: Any, targets: int, dtype: torch.dtype
    ) -> tuple[Tensor | None, Tensor | None]:
        """The prior that hides later edges, and the code of each edge's age."""
        if edge_time is None and at is None and self.time_dim is None:
            return None, None
        if edge_time is None or self.time_dim is None:
            raise InputError("times need both time_dim= when the conv is built and edge_time= at each call")
        check_shape("edge_time", edge_time, edge_index.shape[1])
        check_same_device(edge_index=edge_index, edge_time=edge_time)
        target = edge_index[1].long()
        if at is None:
            now = edge_time.new_zeros(targets).scatter_reduce(0, target, edge_time, "amax", include_self=False)
        else:
            at = at[1] if isinstance(at, tuple) else at  # PyG's heterogeneous models pass both ends' values
            now = at if isinstance(at, Tensor) else torch.tensor(at, dtype=torch.float64 if type(at) is float else None)
            now = now.to(edge_time.device)
            check_shape("at", now := now.expand(targets) if now.dim() == 0 else now, targets)
        now = gather_rows(now, target)
        age = (_exact(now) - _exact(edge_time)).to(dtype)
        if edge_time.is_floating_point() or now.is_floating_point():
            require(age.isfinite(), "edge_time and at must be finite")
        prior = None if at is None else torch.zeros_like(age).masked_fill(~_before(edge_time, now), -math.inf)
        return prior, age_encoding(age.clamp_min(0), self.time_dim)

    def _inputs(
        self, edge_index: Tensor, edge_attr: Tensor | None, code: Tensor | None
    ) -> list[tuple[nn.Module, Tensor]]:
        """Each ``[E, size]`` input, with the map that takes it into keys and values."""
        if (edge_attr is None) != (self.lin_edge is None):
            raise InputError("edge attributes need both edge_dim= when the conv is built and edge_attr at each call")
        given: list[tuple[nn.Module, Tensor]] = []
        if edge_attr is not None and self.lin_edge is not None:
            size = getattr(self.lin_edge, "in_features", 0) or "edge_dim"
            check_shape("edge_attr", edge_attr, edge_index.shape[1], size)
            check_same_device(edge_index=edge_index, edge_attr=edge_attr)
            given.append((self.lin_edge, edge_attr.to(next(self.parameters()).dtype)))
        if code is not None and self.lin_time is not None:
            given.append((self.lin_time, code.to(next(self.parameters()).dtype)))
        return given

    def _with_attributes(
        self, k: Tensor, v: Tensor, edge_index: Tensor, given: list[tuple[Any, Tensor]]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
        """The keys, values, edges, attributes and their matrix, for the operator."""
        if not given:
            return k, v, edge_index, None, None
        if all(is_plain(module, nn.Linear) and module.bias is None for module, _ in given):
            matrix = _joined([module.weight for module, _ in given])
            return k, v, edge_index, _joined([values for _, values in given]), matrix
        # The maps must be called, so each edge gets a key and a value of its own.
        source, target = edge_index.long()
        mapped = sum(module(values).unflatten(1, k.shape[1:]) for module, values in given)
        edges = torch.stack([torch.arange(source.shape[0], device=source.device), target])
        return gather_rows(k, source) + mapped, gather_rows(v, source) + mapped, edges, None, None

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"


def _apply(module: Any, x: Tensor) -> Tensor:
    return linear(x, module.weight, module.bias) if is_plain(module, nn.Linear) else module(x)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _exact(time: Tensor) -> Tensor:
    """Times in a type whose differences lose nothing: float32 cannot tell apart the seconds of a minute since 1970."""
    return time.double() if time.is_floating_point() else time.long()


def _before(time: Tensor, now: Tensor) -> Tensor:
    """Compared at the coarser precision, so that rounding never moves an edge of that very moment into the past."""
    reals = {each.dtype for each in (time, now) if each.is_floating_point()}
    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
        if dtype in reals:
            return time.to(dtype) < now.to(dtype)
    return time < now


def _log_weight(edge_weight: Tensor, edge_index: Tensor, dtype: torch.dtype) -> Tensor:
    check_shape("edge_weight", edge_weight, edge_index.shape[1])
    check_same_device(edge_index=edge_index, edge_weight=edge_weight)
    weight = edge_weight.to(dtype)
    require((weight >= 0) & weight.isfinite(), "edge_weight must be finite and at least 0", weight)
    return weight.masked_fill(weight == 0, 1).log().masked_fill(weight == 0, -math.inf)
