"""Where IRM, VREx and GroupDRO get their environments, and the warm-up of the first two."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.checks import check_choice, check_count
from dyood.errors import InputError
from dyood.model.blocks.fitted_views import spectral_views
from dyood.model.blocks.views import ViewObjective
from dyood.model.model import Model, Prediction
from dyood.model.objective import Terms
from dyood.model.protocols import Batch, Problem, Samples, Task
from dyood.nn import ranks
from dyood.ops.resident import resident


class Grouped(NamedTuple):
    """Predictions with an environment each. With views, every sample stands once per view."""

    logits: Tensor
    losses: Tensor
    target: Tensor
    environment: Tensor


class EnvironmentObjective(ViewObjective):
    """A loss on the risks of ``count`` environments. Those that a mini-batch lacks are left out of its loss.

    Args:
        environment_from: ``"random"`` splits the samples into ``environments`` groups, and a node or pair stays in its
            group for the whole run. ``"snapshot"`` and ``"column"`` group them by time and by the user's column.
            ``"spectral"`` predicts all samples on each of DSPA's ``views``, which flip a share ``ratio`` of the links.
            ``"auto"`` is the column if the data has one, and else random.
    """

    def __init__(
        self,
        problem: Problem,
        width: int,
        *,
        environment_from: str = "auto",
        environments: int = 4,
        views: int = 3,
        ratio: float = 0.2,
    ) -> None:
        super().__init__(problem, width)
        check_choice("environment_from", environment_from, ("auto", "random", "snapshot", "column", "spectral"))
        check_count(2, environments=environments, views=views)
        self.source, self.count = environment_from, views if environment_from == "spectral" else environments
        self.views = spectral_views(views, ratio) if environment_from == "spectral" else None

    def prepare(self, model: Model, task: Task) -> None:
        super().prepare(model, task)
        if self.views is not None:
            return
        samples = task.draw(np.random.default_rng(0))
        if self.source == "auto":
            self.source = "random" if samples.environment is None else "column"
        if self.source == "random":
            if self.count > len(samples):
                raise InputError(
                    f"environments must be at most the {len(samples):,} training samples, got {self.count}"
                )
            # Drawn by a state's place among the training states, so that the numbering of nodes plays no part.
            self._known = samples.states.keys().sort().values
            self._tags = torch.randint(self.count, self._known.shape)
            return
        self._known = self._labels(samples).unique()
        self.count = len(self._known)
        if self.count < 2:
            raise InputError(
                f"all training samples are in one {'snapshot' if self.source == 'snapshot' else 'environment'}, "
                "which leaves nothing to compare; use --set environment_from=random"
            )

    def _labels(self, samples: Samples) -> Tensor:
        if self.source == "snapshot":
            return samples.time
        if samples.environment is None:
            raise InputError("environment_from=column needs a column of environments; name it with --environment COL")
        return samples.environment

    def assign(self, samples: Samples) -> Tensor:
        """``[n]`` environments of some training samples."""
        known = resident(self._known, samples.rows.device)
        if self.source != "random":
            return torch.searchsorted(known, self._labels(samples))
        place = torch.searchsorted(known, samples.states.keys())
        return resident(self._tags, known.device)[place][samples.rows].sum(0) % self.count

    def forward(self, model: Model, batch: Batch) -> Terms:
        if self.views is None:
            predictions: list[Prediction] = [model(batch)]
            environment = self.assign(batch.samples).to(model.device)
        else:
            predictions = [model(view) for view in self.views(model, batch, batch.objective_plan)]
            environment = torch.arange(self.count * len(batch.samples), device=model.device) // len(batch.samples)
        _, logits, losses, regularisers = zip(*predictions, strict=True)
        grouped = Grouped(torch.cat(logits), torch.cat(losses), batch.target.repeat(len(logits)), environment)
        terms = {name: term.to(grouped.losses.dtype) for name, term in self.loss(grouped).items()}
        return terms | {"task": terms["task"] + sum(regularisers) / len(regularisers)}

    def loss(self, grouped: Grouped) -> Terms:
        raise NotImplementedError


class PenalisedRisk(EnvironmentObjective):
    """The mean of the environments' risks + a weight * a penalty.

    The weight is 0 for ``warmup`` steps, then rises evenly to ``penalty_weight`` over as many again. An untrained
    model's large logits make the penalty's gradient so large that Adam would take tiny steps for hundreds of epochs.
    """

    steps: Tensor

    def __init__(
        self, problem: Problem, width: int, *, penalty_weight: float = 10.0, warmup: int = 50, **others: Any
    ) -> None:
        super().__init__(problem, width, **others)
        self.penalty_weight, self.warmup = penalty_weight, warmup
        self.register_buffer("steps", torch.tensor(0))

    def loss(self, grouped: Grouped) -> Terms:
        weight = self.penalty_weight * ((self.steps / self.warmup - 1).clamp(0, 1) if self.warmup else 1)
        self.steps += 1
        risks, sizes = ranks.group_means(grouped.losses, grouped.environment, self.count)
        return {"task": risks.sum() / sizes.count_nonzero(), "penalty": weight * self.penalty(grouped, risks, sizes)}

    def penalty(self, grouped: Grouped, risks: Tensor, sizes: Tensor) -> Tensor:
        raise NotImplementedError
