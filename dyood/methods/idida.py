"""I-DIDA (Zhang et al., arXiv 2311.14255)."""

from typing import Any

from torch import Tensor

from dyood.methods import dida, erm
from dyood.methods.method import Method
from dyood.model.blocks.attention_encoder import AttentionEncoder
from dyood.model.model import Model, Prediction
from dyood.model.objective import Terms
from dyood.model.protocols import Batch, Problem
from dyood.nn.environments import EnvironmentInference, EnvironmentLoss


class InvariancePromotion(dida.Intervention):
    """DIDA's loss + ``environment_weight`` * the variance of the loss among inferred environments (Eq. 11, 15-17).

    The paper leaves open how a link gets an environment: here it takes its source's. The states of the training
    samples are clustered, each counted once per sample.
    """

    def __init__(
        self, problem: Problem, width: int, *, environment_weight: float = 1.0, environments: int = 4, **others: Any
    ) -> None:
        super().__init__(problem, width, **others)
        self.environment_weight = environment_weight
        self.infer_environments = EnvironmentInference(width, environments)
        self.environment_loss = EnvironmentLoss(environments)

    def penalties(self, model: Model, batch: Batch, prediction: Prediction, variant: Tensor) -> Terms:
        terms = super().penalties(model, batch, prediction, variant)
        if self.environment_weight:
            environment = self.infer_environments(variant, batch.rows[0])
            terms["environment"] = self.environment_weight * self.environment_loss(prediction.losses, environment)
        return terms


IDIDA = Method(AttentionEncoder, InvariancePromotion, defaults=erm.DEFAULTS, task_defaults=dida.TASK_DEFAULTS)
