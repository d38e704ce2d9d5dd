"""The link decoder of ``robust`` as one operator, with no pairs-by-width array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.indexing import gather_rows
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count, gpu_chunk_count, in_float32

UNITS, LIKENESS = 16, 3  # as in csrc/pair_decoder/args.h
_COSINE_GAIN = 5 / 3  # the first fact is three times the cosine, so the first logits are five times it
_CPU_SCRATCH, _GPU_SCRATCH = 20, 40  # numbers for each pair


class DecoderWeights(NamedTuple):
    """Of the hidden layer, ``[UNITS, facts]`` and twice ``[UNITS]``; then ``[facts]``, ``[traits]`` and two numbers."""

    to_units: Tensor
    unit_bias: Tensor
    unit_weight: Tensor
    fact_weight: Tensor
    affinity: Tensor
    scale: Tensor
    bias: Tensor


def pair_decoder(
    z: Tensor, turned: Tensor, own: Tensor, weights: DecoderWeights, features: Tensor, pairs: Tensor, compared: int
) -> Tensor:
    """``[n]`` logits of the ``[2, n]`` pairs of rows; :func:`pair_decoder_reference` has the formula.

    Args:
        z: the embeddings, whose first ``compared`` columns give the likeness, and whose last ones are the traits.
        turned: the traits that a row has as a target.
        own: a row's part of the hidden layer: the first ``UNITS`` columns as a source, and the last as a target.
        features: ``[n, facts - LIKENESS]``. They get no gradient.
    """
    check_shape("turned", turned, z.shape[0], *weights.affinity.shape)
    check_shape("own", own, z.shape[0], UNITS if own.shape[-1] <= UNITS else 2 * UNITS)
    check_shape("pairs", pairs, 2, "n")
    check_shape("features", features, pairs.shape[1], weights.fact_weight.shape[0] - LIKENESS)
    packed = torch.cat([each.flatten() for each in weights])
    tensors, dtype = to_kernel_dtype(z=z, turned=turned, own=own, weights=packed, features=cast(features, packed.dtype))
    return cast(_pair_decoder(*tensors, cast(pairs, torch.int64), compared)[0], dtype)


def likeness(x: Tensor, pairs: Tensor) -> Tensor:
    """``[n, LIKENESS]``: three times the cosine, and two logarithms that spread out the nearly identical pairs."""
    u, v = (gather_rows(x, end) for end in pairs)
    source, target, dot = u.square().sum(1) + 1e-6, v.square().sum(1) + 1e-6, (u * v).sum(1)
    cosine, distance = dot * (source * target).rsqrt(), (source + target - 2 * dot).relu()
    return torch.stack([3 * cosine, (1.02 - cosine).log(), (distance / 3 + 0.03).log()], dim=1) * (x.shape[1] > 0)


def pair_decoder_reference(
    z: Tensor, turned: Tensor, own: Tensor, packed: Tensor, features: Tensor, pairs: Tensor, compared: int
) -> Tensor:
    facts, traits = torch.cat([likeness(z[:, :compared], pairs), features], dim=1), turned.shape[1]
    w = DecoderWeights(*packed.split([UNITS * facts.shape[1], UNITS, UNITS, facts.shape[1], traits, 1, 1]))
    ends = gather_rows(own[:, :UNITS], pairs[0]) + gather_rows(own[:, -UNITS:], pairs[1])
    hidden = (facts @ w.to_units.view(UNITS, -1).T + w.unit_bias + ends).relu()
    affinity = (gather_rows(z[:, -traits:], pairs[0]) * gather_rows(turned, pairs[1])) @ w.affinity
    return _COSINE_GAIN * w.scale * facts[:, 0] + affinity + facts @ w.fact_weight + hidden @ w.unit_weight + w.bias


def _fields(
    z: Tensor, turned: Tensor, own: Tensor, packed: Tensor, features: Tensor, pairs: Tensor, compared: int
) -> dict[str, Any]:
    count = pairs.shape[1]
    chunks = gpu_chunk_count(count, 64, 1056) if native.runs_gpu_kernels(z) else chunk_count(count, 1024, 64)
    sizes = dict(states=z.shape[0], width=z.shape[1], traits=turned.shape[1], own_width=own.shape[1], chunks=chunks)
    sizes |= dict(pairs=count, facts=features.shape[1] + LIKENESS, compared=compared)
    return dict(z=z, turned=turned, own=own, parameters=packed, features=features, pair=pairs, **sizes)


def _forward(*args: Any) -> Tensors:
    z, pairs = args[0], args[5]
    if z.is_cpu:  # the GPU kernel checks for itself
        check_index("pairs", pairs, z.shape[0])
    logits = z.new_empty(pairs.shape[1])
    native.launch("pair_decoder_forward", z, _fields(*args), logits=logits)
    return [logits]


def _backward(args: Sequence[Any], _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    z, fields, on_gpu = args[0], _fields(*args), native.runs_gpu_kernels(args[0])
    results = {f"grad_{name}": native.allocate(fields[name]) for name in ("z", "turned", "own", "parameters")}
    fields["sorted_ends"], fields["order"] = args[5].flatten().sort(stable=True) if on_gpu else (None, None)
    fields["partial"] = z.new_empty(fields["chunks"], args[3].shape[0])
    fields["by_pair"] = z.new_empty(fields["pairs"], _GPU_SCRATCH if on_gpu else _CPU_SCRATCH)
    native.launch("pair_decoder_backward", z, fields, **results, grad_logits=grads[0])
    return list(results.values())


_pair_decoder = Operator(
    "pair_decoder",
    "Tensor z, Tensor turned, Tensor own, Tensor packed, Tensor features, Tensor pairs, SymInt compared",
    reference=pair_decoder_reference,
    forward=_forward,
    fake=lambda z, turned, own, packed, features, *_: [z.new_empty(features.shape[0])],
    backward=_backward,
    differentiable=4,
    serves_gpu=in_float32,
)
