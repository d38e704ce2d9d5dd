"""torch's Adam, and a running average of the weights."""

import copy
from inspect import unwrap

import torch
from torch import Tensor, nn

_AVERAGE_SPAN = 10  # the average covers about the last 1 / 10 of the steps


class Adam(torch.optim.Adam):
    """Without the decorators that import the compiler: that takes 0.7 s, over a third of a small run."""

    add_param_group, zero_grad = unwrap(torch.optim.Adam.add_param_group), unwrap(torch.optim.Adam.zero_grad)
    state_dict, load_state_dict = unwrap(torch.optim.Adam.state_dict), unwrap(torch.optim.Adam.load_state_dict)
    step = torch.no_grad()(unwrap(torch.optim.Adam.step))


class RunningAverage(nn.Module):
    """``module`` is a copy of a model, whose weights follow the model's. ``AveragedModel`` takes ten times as long."""

    n_averaged: Tensor

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(model)
        self.register_buffer("n_averaged", torch.tensor(0))  # on the CPU, so that reading it waits for no GPU
        self._weights = [[weight.detach() for weight in each.parameters()] for each in (self.module, model)]
        self._model_buffers = model.buffers

    def follow_step(self) -> None:
        torch._foreach_lerp_(*self._weights, _AVERAGE_SPAN / (int(self.n_averaged) + _AVERAGE_SPAN))  # type: ignore[call-overload]
        self.n_averaged.add_(1)

    def copy_buffers(self) -> None:
        torch._foreach_copy_(list(self.module.buffers()), list(self._model_buffers()))
