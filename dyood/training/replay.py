"""Replays a full-batch training step as a CUDA graph, so that the host launches it once."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dyood.model.protocols import Batch

_WARM_UP_STEPS = 2
_CHANGING = ("x", "rows", "target", "features")


class ReplayedStep:
    """Wraps a step whose batches have one plan and fixed shapes. The first few run eagerly, as capture requires."""

    def __init__(self, step: Callable[[Batch], Tensor], device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> Tensor:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= _WARM_UP_STEPS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    loss = self._step(batch)
                self._stream.synchronize()
                return loss
            changing = {name: tensor for name in _CHANGING if (tensor := getattr(batch, name)) is not None}
            if self._calls == _WARM_UP_STEPS + 1:
                self._batch = replace(batch, **{name: tensor.clone() for name, tensor in changing.items()})
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._loss = self._step(self._batch)
            for name, tensor in changing.items():
                getattr(self._batch, name).copy_(tensor)
            self._graph.replay()
        return self._loss.clone()
