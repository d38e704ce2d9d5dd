"""Adam on one flat vector.

torch.optim imports the compiler, which takes longer than a small run, and visits each parameter in turn. One vector
also makes one all-reduce, and a step that a CUDA graph can replay.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from dyood.nn import ranks

_BETAS, _EPSILON = (0.9, 0.999), 1e-8
_AVERAGE_SPAN = 10  # the average covers about the last 1 / 10 of the steps


class FlatAdam(nn.Module):
    """Adam (Kingma and Ba, 2015) with L2 weight decay. It turns the parameters into views of ``values``."""

    momentum: Tensor
    second_moment: Tensor
    average: Tensor
    steps: Tensor

    def __init__(
        self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float, device: torch.device
    ) -> None:
        super().__init__()
        self.trained = tuple(parameter for parameter in parameters if parameter.requires_grad)
        self.lr, self.weight_decay = lr, weight_decay
        self.values = torch.cat([torch.empty(0, device=device), *(each.detach().flatten() for each in self.trained)])
        nn.utils.vector_to_parameters(self.values, self.trained)
        self.register_buffer("momentum", torch.zeros_like(self.values))
        self.register_buffer("second_moment", torch.zeros_like(self.values))
        self.register_buffer("average", self.values.clone())
        self.register_buffer("steps", self.values.new_zeros((), dtype=torch.float64))

    def gradient(self, loss: Tensor) -> Tensor:
        """The flat gradient of a loss, summed over the ranks that share the batch."""
        parts = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        return ranks.sum_over_ranks(torch.cat([part.flatten() for part in parts]))

    def step(self, gradient: Tensor) -> None:
        gradient = gradient.add(self.values, alpha=self.weight_decay)
        self.steps += 1
        self.momentum.lerp_(gradient, 1 - _BETAS[0])
        self.second_moment.lerp_(gradient.square(), 1 - _BETAS[1])
        first, second = (1 - beta**self.steps for beta in _BETAS)
        self.values.addcdiv_(self.momentum, ((self.second_moment / second).sqrt_() + _EPSILON) * first, value=-self.lr)
        self.average.add_((self.values - self.average) * (_AVERAGE_SPAN / (self.steps + _AVERAGE_SPAN - 1)))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Give the parameters their running average for a block."""
        latest = self.values.clone()
        self.values.copy_(self.average)
        try:
            yield
        finally:
            self.values.copy_(latest)
