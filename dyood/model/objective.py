"""The loss to minimise."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dyood.model.model import Model
from dyood.model.protocols import Batch, Problem, Samples, Task

Terms = dict[str, Tensor]


class Objective(nn.Module):
    """Subclasses take ``(problem, width, *, settings...)``; this one is the plain task loss.

    Its parameters are trained with the model's, and its buffers survive a resumed run. Random draws use torch's default
    generator, which is seeded for each epoch. Means over samples go through :mod:`dyood.nn.ranks`.
    """

    capturable = False  # as for an encoder

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        if type(self) is Objective:
            self.capturable = True

    def prepare(self, model: Model, task: Task) -> None:
        """Work done once before training, and again, under the same seed, when a run resumes."""

    def plan(self, model: Model, samples: Samples) -> Any:
        """Any index of its own that depends on the samples' states alone. It is kept with the encoder's plan."""

    def start_epoch(self, epoch: int) -> None:
        """Called before each epoch's first batch. Epochs count from 1."""

    def end_epoch(self) -> None:
        """Called after each epoch's last step, before validation."""

    def forward(self, model: Model, batch: Batch) -> Tensor | Terms:
        """The loss, or its terms by name, which the log then shows one by one."""
        return model(batch).risk


def as_terms(loss: Tensor | Terms) -> Terms:
    return dict(loss) if isinstance(loss, Mapping) else {"loss": loss}
