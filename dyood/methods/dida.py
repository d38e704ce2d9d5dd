"""DIDA (Zhang et al., NeurIPS 2022), as stated in the I-DIDA paper (arXiv 2311.14255) with no environment loss."""

import torch
from torch import Tensor

from dyood.errors import InputError
from dyood.methods import erm
from dyood.methods.method import Method
from dyood.methods.settings import Settings
from dyood.model.blocks.attention_encoder import AttentionEncoder
from dyood.model.blocks.gated_errors import GatedErrors
from dyood.model.heads import LinearClassifier, PairClassifier
from dyood.model.model import Model, Prediction
from dyood.model.objective import Objective, Terms
from dyood.model.protocols import Batch, Problem, Task
from dyood.nn import ranks
from dyood.nn.intervention import InterventionLoss, sample_losses
from dyood.ops import pair_dot
from dyood.ops.states import States
from dyood.registry import TASKS

NODE_DEFAULTS: Settings = erm.NODE_DEFAULTS | {"interventions": 100}


class Intervention(Objective):
    """Task loss + ``intervention_weight`` * the variance of the loss under replaced variant patterns (Eq. 12-14).

    Where there are labels, a second head learns the variant patterns' logits, without changing the encoder (Eq. 25).
    """

    def __init__(
        self,
        problem: Problem,
        width: int,
        *,
        intervention_weight: float = 1.0,
        interventions: int = 1000,
        sampling: str = "spatiotemporal",
    ) -> None:
        super().__init__(problem, width)
        self.intervention_weight = intervention_weight
        self.intervention = (GatedErrors if problem.standard else InterventionLoss)(interventions, sampling)
        self.variant_head = None
        if problem.classes or problem.standard:
            self.variant_head = (PairClassifier if TASKS[problem.task].ends == 2 else LinearClassifier)(problem, width)
        self.capturable = sampling == "spatiotemporal"

    def prepare(self, model: Model, task: Task) -> None:
        if not model.encoder.has_variant:
            raise InputError("this objective needs variant patterns, which the chosen encoder does not have")
        if self.intervention_weight and model.loss is not sample_losses and not task.problem.standard:
            raise InputError(f"this objective gates logits, so it cannot do the {task.problem.task} task")
        self.steps = task.steps

    def forward(self, model: Model, batch: Batch) -> Terms:
        prediction = model(batch)
        variant = prediction.encoding.variant
        # Without disentangling there is nothing to intervene on.
        penalties = {} if variant is None else self.penalties(model, batch, prediction, variant.detach())
        return {"task": prediction.risk} | penalties

    def penalties(self, model: Model, batch: Batch, prediction: Prediction, variant: Tensor) -> Terms:
        if not self.intervention_weight:
            return {}
        logits = self._variant_logits(variant, batch.rows)
        terms = {} if self.variant_head is None else {"shortcut": ranks.batch_mean(model.loss(logits, batch.target))}
        sampling = self.intervention.sampling
        gates = self._logits_at_every_step(model, batch) if sampling == "temporal" else logits.detach()
        time = batch.samples.time.to(model.device) if sampling == "spatial" else None
        variance = self.intervention(prediction.logits, gates.sigmoid(), batch.target, time)
        return {"intervention": self.intervention_weight * variance} | terms

    def _variant_logits(self, variant: Tensor, rows: Tensor) -> Tensor:
        return pair_dot(variant, variant, rows) if self.variant_head is None else self.variant_head(variant, rows, None)

    @torch.no_grad()
    def _logits_at_every_step(self, model: Model, batch: Batch) -> Tensor:
        nodes, rows = batch.samples.nodes.unique(return_inverse=True)
        steps = torch.tensor(self.steps)
        states = States(nodes.repeat(len(steps)), steps.repeat_interleave(len(nodes)))
        variant = model.encoder(*model.plan(batch.samples.graph, states)).variant
        rows = rows.to(model.device)
        return torch.stack([self._variant_logits(part, rows) for part in variant.tensor_split(len(steps))])


TASK_DEFAULTS: dict[str, Settings] = {"node": NODE_DEFAULTS, "edge": {"interventions": 100}}
DIDA = Method(AttentionEncoder, Intervention, defaults=erm.DEFAULTS, task_defaults=TASK_DEFAULTS)
