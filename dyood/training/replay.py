"""Replays work of fixed shapes as a CUDA graph, so that the host launches it once."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dyood.model.protocols import Batch

_WARM_UP_CALLS = 2


def _changing(batch: Batch) -> list[Tensor]:
    tensors = batch.x, batch.rows, batch.target, batch.features, batch.samples.environment
    return [each for each in tensors if each is not None]


def _with_own_memory(batch: Batch) -> Batch:
    """A copy into which later batches can be written."""
    features, groups = (each if each is None else each.clone() for each in (batch.features, batch.samples.environment))
    rows, target = batch.rows.clone(), batch.target.clone()
    samples = replace(batch.samples, rows=rows, target=target, environment=groups, facts=features)
    return replace(batch, samples=samples, x=batch.x.clone(), rows=rows, target=target, features=features)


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
            if self._calls == _WARM_UP_CALLS + 1:
                self._batches = [_with_own_memory(batch) for batch in batches]
                # The thread that plans the next batch may use the device meanwhile.
                with torch.cuda.graph(self._graph, self._pool, self._stream, capture_error_mode="thread_local"):  # type: ignore[arg-type]
                    self._result = self._work(*self._batches)
            for own, batch in zip(self._batches, batches, strict=True):
                torch._foreach_copy_(_changing(own), _changing(batch))
            self._graph.replay()
            return self._result.clone()
