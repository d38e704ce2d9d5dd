"""GroupDRO (Sagawa et al., "Distributionally Robust Neural Networks for Group Shifts", ICLR 2020)."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dyood.methods.dysat import DYSAT
from dyood.model.blocks.grouped_risk import EnvironmentObjective, Grouped
from dyood.model.model import Model
from dyood.model.objective import Terms
from dyood.model.protocols import Problem, Task
from dyood.nn import ranks


class WorstGroupRisk(EnvironmentObjective):
    """Minimises ``sum_e q_e R_e``, after multiplying each weight ``q_e`` by ``exp(group_lr * R_e)`` and normalising.

    The backbone is DySAT, as in the I-DIDA paper.
    """

    log_weights: Tensor

    def __init__(self, problem: Problem, width: int, *, group_lr: float = 0.01, **others: Any) -> None:
        super().__init__(problem, width, **others)
        self.group_lr = group_lr

    def prepare(self, model: Model, task: Task) -> None:
        super().prepare(model, task)
        self.register_buffer("log_weights", torch.zeros(self.count, dtype=torch.float64, device=model.device))

    def loss(self, grouped: Grouped) -> Terms:
        risks, sizes = ranks.group_means(grouped.losses, grouped.environment, self.count)
        present = sizes > 0
        self.log_weights += self.group_lr * present * (risks - risks.sum() / present.sum()).detach()
        return {"task": self.log_weights.masked_fill(~present, -torch.inf).softmax(0) @ risks}


GROUPDRO = replace(DYSAT, objective=WorstGroupRisk)
