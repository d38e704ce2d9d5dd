"""A pretend GPU, for what the emulator cannot show: tensors on a device of their own, and replays of captured work.

Its tensors wrap the CPU's, and dyood's operators run the GPU's kernels on the emulator. Mixing devices, or handing such
a tensor to NumPy, fails as on a real GPU. It counts operator calls, uploads and reads. It claims torch's one spare
device type for good, so it needs a process of its own.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from dyood.nn import guards
from dyood.ops import native

_setup_privateuseone_for_python_backend("mock")
DEVICE, CPU, aten = torch.device("mock", 0), torch.device("cpu"), torch.ops.aten
_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
_COPIES = (aten._to_copy.default, aten.copy_.default)

counts = Counter()
_tape = None  # the calls of the graph that is being captured


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def __new__(cls, inner):
        layout = dict(strides=inner.stride(), storage_offset=inner.storage_offset(), dtype=inner.dtype, device=DEVICE)
        made = cls._make_wrapper_subclass(cls, inner.shape, **layout)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.inner!r})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return memo.setdefault(id(self), copy)

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):
        return self.inner.untyped_storage()


def _waits(operator, args, kwargs):
    """Whether the host has to wait for the result's value or size."""
    if operator in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    sized = kwargs.get("output_size") is not None
    return not sized and bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))


def _count(what):
    assert _tape is None or what == "calls", f"a CUDA graph cannot hold {what}"
    counts[what] += 1


def _computes(operator):
    return not (operator.is_view or "empty" in operator.__name__)


class _CountInside(TorchDispatchMode):
    """Counts the torch calls that one of dyood's operators makes, but for the checks that only the CPU needs."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "dyood":
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs or {})
        counts["calls"] += _computes(operator) and operator not in (
            aten.aminmax.default,
            aten._local_scalar_dense.default,
        )
        return operator(*args, **kwargs or {})


def _run(operator, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    wrappers = {id(each.inner): each for each in tensors if isinstance(each, OnDevice)}
    target = kwargs.get("device")
    if not wrappers and (target is None or target.type != DEVICE.type):
        return operator(*args, **kwargs)
    on_host = [each for each in tensors if not isinstance(each, OnDevice) and (each.dim() or operator in _COPIES)]
    stays = isinstance(args[0], OnDevice) if target is None else target.type == DEVICE.type
    if operator in _COPIES or (
        operator in _INDEXING and stays and all(each.dtype in (torch.int64, torch.bool) for each in on_host)
    ):
        if on_host and stays:
            _count("uploads")
    elif on_host and target is None:
        raise RuntimeError(f"{operator} got tensors on two devices")
    else:
        stays = stays or target is None
    if not stays or _waits(operator, args, kwargs):
        _count("reads")
    args, kwargs = tree_map_only(
        OnDevice, lambda each: each.inner, (args, kwargs | ({"device": CPU} if target else {}))
    )
    if operator is aten._to_copy.default:
        kwargs.pop("pin_memory", None)
    with _CountInside() if operator.namespace == "dyood" else nullcontext():
        result = _on_emulator(operator, args, kwargs)
    if _computes(operator):
        _count("calls")
        if _tape is not None:
            _tape.append((operator, args, kwargs, result))
    changed = operator._schema.is_mutable

    def wrap(inner):
        if not (changed and id(inner) in wrappers):
            return OnDevice(inner)
        assert wrappers[id(inner)].shape == inner.shape, f"{operator} changed a shape"
        return wrappers[id(inner)]

    return tree_map_only(torch.Tensor, wrap, result) if stays else result


def _on_emulator(operator, args, kwargs):
    with native.cpu_backend(native.EMULATED_GPU) if operator.namespace == "dyood" else nullcontext():
        return operator(*args, **kwargs)


class _Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


class _FromPythonData(TorchFunctionMode):
    """These constructors move their result where no dispatch mode sees it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if (generator := kwargs.get("generator")) and function in (
            torch.rand,
            torch.randn,
            torch.randint,
            torch.randperm,
        ):
            assert generator.device == torch.device(kwargs.get("device") or CPU), "the generator is on another device"
        if function is torch.Tensor.new_tensor:
            function, kwargs = torch.tensor, {"dtype": args[0].dtype, "device": args[0].device} | kwargs
            args = args[1:]
        if function in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(each) if isinstance(each, list) else each for each in index)
            value = [each if isinstance(each, torch.Tensor) else args[0].new_full((), each) for each in args[2:]]
            args = (args[0], index, *value)
        return function(*args, **kwargs)


class _Graph:
    def replay(self):
        counts["replays"] += 1
        with torch.no_grad(), torch.utils._python_dispatch._disable_current_modes():
            for operator, args, kwargs, result in self.tape:
                again = _on_emulator(operator, args, kwargs)
                tree_map(lambda old, new: old is new or old.data.copy_(new), result, again)


@contextmanager
def _capture(graph, *_, **__):
    """A real capture runs nothing, so whatever this one has changed is put back."""
    global _tape
    _tape, random, before, run = [], torch.get_rng_state(), {}, _on_emulator

    def remembering(operator, args, kwargs):
        for tensor in tree_leaves((args, kwargs)) if operator._schema.is_mutable else ():
            if isinstance(tensor, torch.Tensor):
                before.setdefault(id(tensor), (tensor, tensor.clone()))
        return run(operator, args, kwargs)

    try:
        with patch(f"{__name__}._on_emulator", remembering):
            yield
    finally:
        graph.tape, _tape = _tape, None
    for tensor, value in reversed(before.values()):
        tensor.data.copy_(value)
    torch.set_rng_state(random)


def _gru_cell(x, h, from_input, from_hidden, input_bias, hidden_bias):
    """On any device but the CPU, torch's own calls a kernel that the CPU lacks."""
    a, b = (x @ from_input.T + input_bias).chunk(3, 1), (h @ from_hidden.T + hidden_bias).chunk(3, 1)
    return (a[2] + (a[0] + b[0]).sigmoid() * b[2]).tanh().lerp(h, (a[1] + b[1]).sigmoid())


def _choose_device(name):
    return CPU if name in ("cpu", CPU) else DEVICE


class _Generator(torch.Generator):
    """A CPU generator that is accepted on the device only if it was made for it."""

    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


@contextmanager
def mock_gpu(memory=1 << 34):
    """Within the block, dyood's default device is the pretend one."""
    cuda = {name: MagicMock() for name in ("Stream", "stream", "current_stream", "device", "graph_pool_handle")}
    cuda |= dict(CUDAGraph=_Graph, graph=_capture, is_current_stream_capturing=lambda: _tape is not None)
    cuda["get_device_properties"] = lambda _: SimpleNamespace(total_memory=memory)
    patches = [
        patch.multiple(torch.cuda, **cuda),
        patch.object(torch, "Generator", _Generator),
        patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor.clone()),
        patch.object(guards, "_PLAIN_WEIGHTS", (*guards._PLAIN_WEIGHTS, OnDevice)),
        patch.object(native, "HAS_CUDA_KERNELS", True),
        *(patch(f"dyood.training.{each}.choose_device", _choose_device) for each in ("trainer", "run")),
        patch("torch._VF.gru_cell", _gru_cell),
        # Modes hold for one thread, so the planner works in this one.
        patch("concurrent.futures.ThreadPoolExecutor.submit", lambda _, work: SimpleNamespace(result=work)),
    ]
    with ExitStack() as stack, torch.autograd.set_multithreading_enabled(False), _FromPythonData(), _Dispatch():
        for each in patches:
            stack.enter_context(each)
        yield DEVICE
