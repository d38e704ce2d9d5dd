"""I-DIDA (Zhang et al., arXiv 2311.14255)."""

from typing import Any

import torch
from torch import Tensor

from dyood.methods import dida, erm
from dyood.methods.method import Method
from dyood.model.blocks.attention_encoder import AttentionEncoder
from dyood.model.model import Model, Prediction
from dyood.model.objective import Terms
from dyood.model.protocols import Batch, Problem, Task
from dyood.nn.environments import EnvironmentInference, EnvironmentLoss
from dyood.ops.indexing import gather_rows


class InvariancePromotion(dida.Intervention):
    """DIDA's loss + ``environment_weight`` * the variance of the loss among inferred environments (Eq. 11, 15-17).

    The paper leaves open how a link gets an environment: here it takes its source's. The states of the training
    samples are clustered, each counted once per sample. Nodes that have had no link all share one variant pattern,
    which says nothing of their surroundings, so their samples are in no environment, unless ``cluster_newcomers``.
    """

    first_link: Tensor

    def __init__(
        self,
        problem: Problem,
        width: int,
        *,
        environment_weight: float = 1.0,
        environments: int = 4,
        cluster_newcomers: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(problem, width, **others)
        self.environment_weight, self.cluster_newcomers = environment_weight, cluster_newcomers
        self.infer_environments = EnvironmentInference(width, environments)
        self.environment_loss = EnvironmentLoss(environments, ignore_index=-1)

    def prepare(self, model: Model, task: Task) -> None:
        super().prepare(model, task)
        (_, node), time = task.graph.messages()
        first = torch.full((task.graph.num_nodes,), task.graph.num_snapshots).scatter_reduce_(0, node, time, "amin")
        self.register_buffer("first_link", first.to(model.device), persistent=False)

    def environments(self, batch: Batch, variant: Tensor) -> Tensor:
        """Each sample's environment, or -1 if it has none."""
        node, time = (each.to(variant.device) for each in batch.samples.states)
        has_history = None if self.cluster_newcomers else gather_rows(self.first_link, node) <= time
        return self.infer_environments(variant, batch.rows[0], has_history)

    def penalties(self, model: Model, batch: Batch, prediction: Prediction, variant: Tensor) -> Terms:
        terms = super().penalties(model, batch, prediction, variant)
        if self.environment_weight:
            environment = self.environments(batch, variant)
            terms["environment"] = self.environment_weight * self.environment_loss(prediction.losses, environment)
        return terms


IDIDA = Method(AttentionEncoder, InvariancePromotion, defaults=erm.DEFAULTS, task_defaults=dida.TASK_DEFAULTS)
