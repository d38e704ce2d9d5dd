"""From an attention layer's parameters to what its fused operators read. In plain torch this is most of its calls."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dyood.checks import check_shape
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype, widened
from dyood.ops.feed_forward import FeedForwardWeights, packed_size
from dyood.ops.library import Gradients, Operator, Tensors, in_float32


def time_encoding(num_snapshots: int, size: int, like: Tensor) -> Tensor:
    """``[num_snapshots, size]`` sines and cosines of the snapshot's index, scaled to about unit length."""
    column, time = (torch.arange(n, device=like.device, dtype=widened(like.dtype)) for n in (size, num_snapshots))
    angle = time[:, None] * 1e-4 ** (column // 2 * 2 / max(size, 1)) + column % 2 * (torch.pi / 2)
    return (angle.sin() * (2 / max(size, 1)) ** 0.5).to(like.dtype)


def time_bias(bias: Tensor, weight: Tensor, num_snapshots: int) -> Tensor:
    """``bias + time_encoding @ weight``, of ``[3, 1, width]`` and ``[3, size, width]``, as ``[3, T, width]``."""
    check_shape("weight", weight, 3, "size", "width")
    check_shape("bias", bias, 3, 1, weight.shape[2])
    tensors, dtype = to_kernel_dtype(bias=bias, weight=weight)
    return cast(_time_bias(*tensors, num_snapshots)[0], dtype)


def time_bias_reference(bias: Tensor, weight: Tensor, times: int) -> Tensor:
    return bias + (time_encoding(times, weight.shape[1], bias)[:, :, None] * weight[:, None]).sum(2)


def _time_fields(bias: Tensor, weight: Tensor, times: int) -> dict[str, Any]:
    return dict(bias=bias, weight=weight, times=times, size=weight.shape[1], width=weight.shape[2])


def _time_outputs(bias: Tensor, weight: Tensor, times: int) -> Tensors:
    return [bias.new_empty(3, times, weight.shape[2]), bias.new_empty(times, weight.shape[1])]


def _time_forward(*args: Any) -> Tensors:
    table, code = _time_outputs(*args)
    native.launch("time_bias_forward", table, _time_fields(*args), table=table, code=code)
    return [table, code]


def _time_backward(args: Sequence[Any], kept: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    results = {"grad_bias": native.allocate(args[0]), "grad_weight": native.allocate(args[1])}
    native.launch("time_bias_backward", args[0], _time_fields(*args), **results, code=kept[0], grad_table=grads[0])
    return list(results.values())


_time_bias = Operator(
    "time_bias",
    "Tensor bias, Tensor weight, SymInt times",
    reference=time_bias_reference,
    forward=_time_forward,
    fake=_time_outputs,
    backward=_time_backward,
    differentiable=2,
    serves_gpu=in_float32,
)


class Block(NamedTuple):
    """The parameters of a feed-forward block: its norm's, its two layers' and the logit of its share. Then a mask's."""

    gain: Tensor
    shift: Tensor
    expand: Tensor
    expand_bias: Tensor
    contract: Tensor
    contract_bias: Tensor
    mix: Tensor
    mask: Tensor


_GRADIENTS = [f"grad_{name}" for name in Block._fields]


def fold(block: Block) -> tuple[Tensor, Tensor]:
    """The block's packed :class:`FeedForwardWeights`, with the softmax of the mask as their scale, and with ones."""
    hidden, width = block.expand.shape
    shapes = (width,), (width,), (hidden, width), (hidden,), (width, hidden), (width,), (), (width,)
    if tuple(each.shape for each in block) != shapes:
        for name, tensor, shape in zip(Block._fields, block, shapes, strict=True):
            check_shape(name, tensor, *shape)
    tensors, dtype = to_kernel_dtype(**dict(zip(Block._fields, block, strict=True)))
    masked, plain = _fold(*tensors)
    return cast(masked, dtype), cast(plain, dtype)


def fold_reference(*tensors: Tensor) -> tuple[Tensor, Tensor]:
    block = Block(*tensors)
    share, ones = block.mix.sigmoid(), torch.ones_like(block.shift)
    first = (block.expand * block.gain).T, (block.expand * block.shift).sum(1) + block.expand_bias
    weights = FeedForwardWeights(*first, share * block.contract.T, share * block.contract_bias, ones - share, ones)
    return weights._replace(scale=block.mask.softmax(0)).packed(), weights.packed()


def _fold_fields(tensors: Tensors) -> dict[str, Any]:
    return dict(zip(Block._fields, tensors, strict=True), hidden=tensors[2].shape[0], width=tensors[2].shape[1])


def _fold_outputs(*tensors: Tensor) -> Tensors:
    hidden, width = tensors[2].shape
    return [tensors[0].new_empty(packed_size(width, hidden)) for _ in range(2)]


def _fold_forward(*tensors: Tensor) -> Tensors:
    masked, plain = _fold_outputs(*tensors)
    native.launch("fold_forward", plain, _fold_fields(tensors), masked=masked, plain=plain)
    return [masked, plain]


def _fold_backward(tensors: Tensors, _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    results = dict(zip(_GRADIENTS, map(native.allocate, tensors), strict=True))
    native.launch(
        "fold_backward", grads[0], _fold_fields(tensors), **results, grad_masked=grads[0], grad_plain=grads[1]
    )
    return list(results.values())


_fold = Operator(
    "fold",
    ", ".join(f"Tensor {name}" for name in Block._fields),
    reference=fold_reference,
    forward=_fold_forward,
    fake=_fold_outputs,
    backward=_fold_backward,
    differentiable=len(Block._fields),
    results=2,
    serves_gpu=in_float32,
)
