"""The fastest plain-torch and torch-scatter forms of each operator that we could write. Indices are prebuilt."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.nn import DisentangledAttentionLayer, DisentangledEncoder
from dyood.nn.attention import time_encoding


def attention(q: Tensor, k: Tensor, v: Tensor, key: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """q, k and v are [rows, heads, head_size]. Both softmaxes share the gathers and the scores."""
    score = (q.index_select(0, query) * k.index_select(0, key)).sum(-1) * q.shape[-1] ** -0.5
    signed, values = torch.stack([score, -score], 1), v.index_select(0, key)
    blank = signed.new_zeros(len(q), *signed.shape[1:])
    top = blank.scatter_reduce(0, query[:, None, None].expand_as(signed), signed.detach(), "amax", include_self=False)
    power = (signed - top.index_select(0, query)).exp()
    weight = power / blank.index_add(0, query, power).index_select(0, query)
    z_inv, z_var = (torch.zeros_like(q).index_add(0, query, part[..., None] * values) for part in weight.unbind(1))
    return z_inv, z_var


def scatter_attention(q: Tensor, k: Tensor, v: Tensor, key: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    """The same on torch-scatter's segment reductions, with the pairs sorted by query."""
    from torch_scatter import gather_csr, segment_csr

    score = (gather_csr(q, ptr) * k.index_select(0, key)).sum(-1) * q.shape[-1] ** -0.5
    signed, values = torch.stack([score, -score], 1), v.index_select(0, key)
    power = (signed - gather_csr(segment_csr(signed.detach(), ptr, reduce="max"), ptr)).exp()
    weight = power / gather_csr(segment_csr(power, ptr), ptr)
    z_inv, z_var = (segment_csr(part[..., None] * values, ptr) for part in weight.unbind(1))
    return z_inv, z_var


def link_intervention(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    """The target's term is linear in the gate, so only the softplus needs every gate and sample."""
    return F.softplus(gates[:, None] * logits).mean(1) - gates * (logits * target).mean()


def scatter_link_intervention(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    from torch_scatter import segment_csr

    ptr = torch.arange(len(gates) + 1, device=gates.device) * len(logits)
    means = segment_csr(F.softplus(gates[:, None] * logits).flatten(), ptr, reduce="mean")
    return means - gates * (logits * target).mean()


def node_intervention(logits: Tensor, gates: Tensor, target: Tensor) -> Tensor:
    """Samples lie along the last axis, which vectorises best. The target's term is again linear in the gates."""
    chosen = logits.new_zeros(logits.shape[1]).index_add(0, target, logits.gather(1, target[:, None])[:, 0])
    return (gates[:, :, None] * logits.T.contiguous()).logsumexp(1).mean(1) - gates @ chosen / len(logits)


def laplacian(weight: Tensor, pairs: Tensor, basis: Tensor, scatter: bool = False) -> Tensor:
    u, v = pairs
    if scatter:
        from torch_scatter import scatter_sum

        degree = scatter_sum(weight, u, dim_size=len(basis)) + scatter_sum(weight, v, dim_size=len(basis))
    else:
        degree = weight.new_zeros(len(weight), len(basis)).index_add(1, u, weight).index_add(1, v, weight)
    root = torch.where(degree > 0, degree, 1).rsqrt() * (degree > 0)
    coefficient = weight * root.index_select(1, u) * root.index_select(1, v)
    return basis.square().sum(0) - 2 * coefficient @ (basis.index_select(0, u) * basis.index_select(0, v))


def attention_layer(layer: DisentangledAttentionLayer, h: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The layer's own weights, applied to [T, N, width] states."""
    bias = layer.bias + time_encoding(len(h), layer.time_size, h) @ layer.time_weight
    parts = (h @ weight + table[:, None] for weight, table in zip(layer.state_weight, bias, strict=True))
    sums = attention(*(part.view(-1, layer.heads, layer.width // layer.heads) for part in parts), *pairs)
    z_inv = _feed_forward(layer.feed_forward, h + layer.feature_mask.softmax(0) * sums[0].view(h.shape))
    return z_inv, _feed_forward(layer.feed_forward, sums[1].view(h.shape))


def encode_all_states(encoder: DisentangledEncoder, x: Tensor, steps: int, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The encoder's own weights, applied to every one of the [steps * N] states."""
    h = encoder.embed(x).expand(steps, -1, -1)
    for layer in encoder.layers:
        z_inv, z_var = attention_layer(layer, h, pairs)
        h = (z_inv + z_var).relu()
    return z_inv.flatten(0, 1), z_var.detach().flatten(0, 1)


def dida_loss(
    encoder: DisentangledEncoder, x: Tensor, steps: int, pairs: Tensor, links: Tensor, target: Tensor, drawn: Tensor
) -> Tensor:
    z_inv, z_var = encode_all_states(encoder, x, steps, pairs)
    logits = (z_inv.index_select(0, links[0]) * z_inv.index_select(0, links[1])).sum(1)
    gates = (z_var[links[0, drawn]] * z_var[links[1, drawn]]).sum(1).sigmoid()
    return F.binary_cross_entropy_with_logits(logits, target) + link_intervention(logits, gates, target).var()


def _feed_forward(module: nn.Module, x: Tensor) -> Tensor:
    return torch.lerp(
        x, module.contract(F.gelu(module.expand(module.norm(x)), approximate="tanh")), module.mix.sigmoid()
    )
