"""Checks that modules make at each call, in forms that compile."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from dyood.errors import InputError
from dyood.ops import native

# Quantised and sharded weights are other subclasses, with arithmetic of their own.
_PLAIN_WEIGHTS = (nn.Parameter, Tensor, torch._subclasses.FakeTensor, type(None))


def readable(tensor: Tensor) -> bool:
    """Whether Python can branch on a tensor's values, which compiled or traced code and CUDA graphs cannot."""
    traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack()
    return not (traced or native.capturing(tensor) or tensor.is_meta)


def require(valid: Tensor, message: str, values: Tensor | None = None) -> None:
    """Raise unless all of ``valid`` holds, naming the first of ``values`` that fails, or assert it on the device."""
    if not readable(valid):
        torch._assert_async(valid.all(), message)
    elif not torch.func.debug_unwrap(valid).all():  # under vmap, the whole batch is checked
        named = values is not None and not torch._C._are_functorch_transforms_active()
        raise InputError(f"{message}, got {values[~valid][0].item():g}" if named else message)  # type: ignore[index]


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether reading a module's weights can stand for calling it: it is just that class, and nothing hooks into it."""
    return (
        type(module) is kind
        and "forward" not in module.__dict__
        and type(module._parameters.get("weight")) in _PLAIN_WEIGHTS
        and not (module._forward_hooks or module._forward_pre_hooks)
        and not (module._backward_hooks or module._backward_pre_hooks)
        and not (hooks._global_forward_hooks or hooks._global_forward_pre_hooks)
        and not (hooks._global_backward_hooks or hooks._global_backward_pre_hooks)
    )


def unwrapped(edge_index: Any) -> Any:
    """The tensor inside PyG's ``EdgeIndex``, which has no data of its own for a kernel to read."""
    return edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index


class Stateless(nn.Module):
    """A module that learns nothing. Code that resets each module of a model can reset it too."""

    def reset_parameters(self) -> None:
        pass


def reset_children(module: nn.Module) -> None:
    """Reset the submodules, whatever has been put in their places."""
    for child in module.children():
        if callable(reset := getattr(child, "reset_parameters", None)):
            reset()
        else:
            reset_children(child)
