"""Replays work of fixed shapes as a CUDA graph, so that the host launches it once."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dyood.model.protocols import Batch

_WARM_UP_CALLS = 2
_CHANGING = ("x", "rows", "target", "features")


class Replayed:
    """Wraps a function of no batch, or of batches with one plan and fixed shapes.

    The first few calls run eagerly, as capture requires. Graphs of one ``pool`` share their memory, since they run one
    at a time and each result is copied out.
    """

    def __init__(self, work: Callable[..., Tensor], device: torch.device, pool: tuple[int, int]) -> None:
        self._work, self._device, self._pool, self._calls = work, device, pool, 0
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, *batches: Batch) -> Tensor:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _WARM_UP_CALLS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    result = self._work(*batches)
                self._stream.synchronize()
                return result
            given = [
                {name: each for name in _CHANGING if (each := getattr(batch, name)) is not None} for batch in batches
            ]
            if self._calls == _WARM_UP_CALLS + 1:
                self._inputs = [{name: each.clone() for name, each in tensors.items()} for tensors in given]
                self._batches = [replace(batch, **own) for batch, own in zip(batches, self._inputs, strict=True)]
                # The thread that plans the next batch may use the device meanwhile.
                with torch.cuda.graph(self._graph, self._pool, self._stream, capture_error_mode="thread_local"):  # type: ignore[arg-type]
                    self._result = self._work(*self._batches)
            for own, tensors in zip(self._inputs, given, strict=True):
                for name, tensor in tensors.items():
                    own[name].copy_(tensor)
            self._graph.replay()
            return self._result.clone()
