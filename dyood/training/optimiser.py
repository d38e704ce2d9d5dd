"""torch's Adam, and a running average of the weights."""

from inspect import unwrap

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

_AVERAGE_SPAN = 10  # the average covers about the last 1 / 10 of the steps


class Adam(torch.optim.Adam):
    """Without the decorators that import the compiler: that takes 0.7 s, over a third of a small run."""

    add_param_group, zero_grad = unwrap(torch.optim.Adam.add_param_group), unwrap(torch.optim.Adam.zero_grad)
    state_dict, load_state_dict = unwrap(torch.optim.Adam.state_dict), unwrap(torch.optim.Adam.load_state_dict)
    step = torch.no_grad()(unwrap(torch.optim.Adam.step))


def running_average(model: nn.Module) -> AveragedModel:
    def move(averages: list[Tensor], weights: list[Tensor], _: Tensor) -> None:
        # The average's own count is on the CPU, so reading it does not wait for a GPU.
        torch._foreach_lerp_(averages, weights, _AVERAGE_SPAN / (int(average.n_averaged) + _AVERAGE_SPAN))

    average = AveragedModel(model, multi_avg_fn=move)  # type: ignore[arg-type]
    return average
