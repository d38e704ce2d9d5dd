"""An operator: its kernels, its plain-torch reference, and the choice between them at each call."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dyood.ops import native
from dyood.ops.dtypes import autocasting

# torch.library.custom_op would import the compiler, which takes over a second.
_LIBRARY = torch.library.Library("dyood", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | None]


def define(name: str, signature: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register ``torch.ops.dyood.<name>`` and return it."""
    _LIBRARY.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"dyood::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.dyood, name).default


class Operator:
    """Calling it returns a tuple of ``results`` tensors. The caller has checked the arguments.

    Kernels give values and first derivatives. Higher and forward derivatives and ``torch.func`` go through the
    reference, and so does a device, dtype or size that no kernel serves. Eager calls go straight to the kernels,
    because torch's dispatcher takes longer than a small one. Anything that traces sees ``torch.ops.dyood.<name>``.

    Args:
        arguments: in torch's schema language. Single tensors come first, and the ``differentiable`` ones lead those.
        forward: returns the results, and then anything else that ``backward`` needs.
        fake: returns empty tensors like those of ``forward``.
        backward: takes (the arguments, the tensors that were kept, the results' gradients, which gradients are wanted).
        keeps_results: whether those tensors start with the results.
        serves_gpu: whether there is a GPU kernel for these arguments.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        *,
        reference: Callable[..., Tensor | Tensors],
        forward: Callable[..., Tensors],
        fake: Callable[..., Tensors],
        backward: Callable[[Any, Tensors, Tensors, Sequence[bool]], Gradients] | None = None,
        differentiable: int = 0,
        results: int = 1,
        keeps_results: bool = False,
        serves_gpu: Callable[..., bool] = lambda *_: False,
    ) -> None:
        self._reference, self._forward, self._backward, self._serves_gpu = reference, forward, backward, serves_gpu
        self._differentiable, self._results, self._first_kept = differentiable, results, 0 if keeps_results else results
        self._tensors = sum(each.split()[0] in ("Tensor", "Tensor?") for each in arguments.split(","))
        self._traced_forward = define(name, f"({arguments}) -> Tensor[]", forward, fake)
        self._fake, self._no_gradients = fake, [None] * (arguments.count(",") + 2 - differentiable)
        if backward is not None:
            signature = f"({arguments}, Tensor[] kept, Tensor[] grads, bool[] wanted) -> Tensor[]"
            self._traced_backward = define(f"{name}_backward", signature, self._wanted_gradients, _fake_gradients)
            methods = {"forward": staticmethod(self._run_forward), "backward": staticmethod(self._run_backward)}
            function = type(name.title().replace("_", ""), (torch.autograd.Function,), methods)
            # Function.apply's Python half serves only torch.func, which never gets this far.
            self._apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]
            _LIBRARY.impl(name, self._differentiate_traced, "Autograd")

    def __call__(self, *args: Any) -> Tensors:
        first = args[0]
        served = native.has_kernels(first) and (not native.runs_gpu_kernels(first) or self._serves_gpu(*args))
        if not served or _transformed():
            return self._by_reference(*args)
        if torch.compiler.is_compiling() or _traced(first):
            return tuple(self._traced_forward(*args)[: self._results])
        if self._backward is None or not torch.is_grad_enabled():
            return tuple(self._forward(*args)[: self._results])
        return self._apply(*args, False)

    def _by_reference(self, *args: Any) -> Tensors:
        first = args[0]
        with torch.autocast(first.device.type, enabled=False) if autocasting(first) else nullcontext():
            results = self._reference(*args)
        return (results,) if isinstance(results, Tensor) else results

    def _differentiate_traced(self, *args: Any) -> Tensors:
        if _transformed():
            return [*self._by_reference(*args), *self._fake(*args)[self._results :]]
        return list(self._apply(*args, True))

    def _run_forward(self, ctx: Any, *args: Any) -> tuple[Tensor, ...]:
        args, traced = args[:-1], args[-1]
        if traced:
            with torch._C._AutoDispatchBelowAutograd():
                outputs = tuple(self._traced_forward(*args))
            ctx.mark_non_differentiable(*outputs[self._results :])
        else:
            outputs = tuple(self._forward(*args))
        ctx.save_for_backward(*args[: self._tensors], *outputs[self._first_kept :])
        ctx.others = args[self._tensors :]
        return outputs if traced else outputs[: self._results]

    def _run_backward(self, ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, grads, wanted = ctx.saved_tensors, grads[: self._results], ctx.needs_input_grad
        args, kept = saved[: self._tensors] + ctx.others, saved[self._tensors :]
        # Batched gradients have no storage.
        if torch.is_grad_enabled() or _transformed() or not all(map(torch._C._has_storage, grads)):
            wanted = wanted[: self._differentiable]
            gradients = _spread(self._gradients_by_reference(args, grads, wanted), wanted)
        elif _traced(grads[0]):
            wanted = wanted[: self._differentiable]
            gradients = _spread(self._traced_backward(*args, kept, grads, wanted), wanted)
        else:
            gradients = self._backward(args, kept, grads, wanted)  # type: ignore[misc]
        return *gradients, *self._no_gradients

    def _gradients_by_reference(self, args: tuple[Any, ...], grads: Tensors, wanted: Sequence[bool]) -> Tensors:
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            # Through views, so that each derivative is a partial one even where one argument was made from another.
            views = [arg.view_as(arg) if want else arg for arg, want in zip(args, wanted, strict=False)]
            results = self._by_reference(*views, *args[len(views) :])
        pairs = [(result, grad) for result, grad in zip(results, grads, strict=True) if result.requires_grad]
        inputs = [view for view, want in zip(views, wanted, strict=True) if want]
        outputs, upstream = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, inputs, upstream, create_graph=again, allow_unused=True)

    def _wanted_gradients(self, *args: Any) -> Tensors:
        gradients = self._backward(args[:-3], *args[-3:])  # type: ignore[misc]
        return [grad.contiguous() for grad, want in zip(gradients, args[-1], strict=True) if want and grad is not None]


def in_float32(first: Tensor, *_: Any) -> bool:
    """The commonest ``serves_gpu``."""
    return first.dtype == torch.float32


def _fake_gradients(*args: Any) -> Tensors:
    return [arg.new_empty(arg.shape) for arg, want in zip(args, args[-1], strict=False) if want]


def _spread(gradients: Tensors, wanted: Sequence[bool]) -> Gradients:
    each = iter(gradients)
    return [next(each) if want else None for want in wanted]


def _transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def _traced(tensor: Tensor) -> bool:
    """Whether something watches the dispatcher, or the tensor may have no data of its own."""
    watched = torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    return bool(watched) or type(tensor) not in _PLAIN_TYPES or tensor.is_meta


def chunk_count(items: int, items_per_chunk: int, most: int) -> int:
    """How many partial sums a kernel keeps. It depends on neither threads nor the GPU, so neither do results."""
    return max(1, min(most, items // items_per_chunk))


def gpu_chunk_count(items: int, items_per_chunk: int, most: int) -> int:
    """The same for a GPU, where a last, short chunk is worth a block of its own."""
    return chunk_count(items + items_per_chunk - 1, items_per_chunk, most)
