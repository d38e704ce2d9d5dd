"""The recipe of ``robust``. ``docs/choosing.md`` has the ablation behind each part."""

from torch import Tensor

from dyood.methods.method import Method
from dyood.methods.robust import events
from dyood.methods.robust.encoder import RobustEncoder
from dyood.methods.robust.head import PairDecoder
from dyood.methods.robust.label_heads import LinkLabeller, NodeLabeller
from dyood.model.model import Model
from dyood.model.objective import Objective
from dyood.model.protocols import Batch, Problem, Task
from dyood.nn import ranks
from dyood.ops.indexing import gather_rows


class RecentRisk(Objective):
    """The task loss, optionally weighted towards the latest training snapshots, which are most like those to come.

    Args:
        halvings: how often a sample's weight halves from the last training snapshot back to the first.
    """

    capturable = True

    def __init__(self, problem: Problem, width: int, *, halvings: float = 0.0) -> None:
        super().__init__(problem, width)
        self.halvings = halvings

    def prepare(self, model: Model, task: Task) -> None:
        self._steps = task.steps

    def forward(self, model: Model, batch: Batch) -> Tensor:
        if not self.halvings:
            return model(batch).risk
        prediction, weight = model(batch), self._weights(batch)
        return ranks.batch_mean(weight * prediction.losses) / ranks.batch_mean(weight) + prediction.regulariser

    def _weights(self, batch: Batch) -> Tensor:
        age = (self._steps.stop - 1 - batch.samples.states.time.to(batch.x)) / len(self._steps)
        return gather_rows((0.5 ** (self.halvings * age)).clamp_min(1e-20), batch.rows[0])


ROBUST = Method(
    RobustEncoder,
    RecentRisk,
    heads={"link": PairDecoder, "event": events.EventDecoder}
    | dict.fromkeys(("node", "node_regression"), NodeLabeller)
    | dict.fromkeys(("edge", "edge_regression"), LinkLabeller),
    encoders={"event": events.EventEncoder},
    defaults={"scaling": "whiten", "lr": 0.02},
    task_defaults={
        "link": {"lr": 0.007, "steps": 16, "draws": 16, "patience": 8, "min_gain": 0.0015, "relevance_rate": 5.0},
        "node": {"width": 32, "layers": 3, "dropout": 0.25, "activity": False, "halvings": 3.0},
        "event": events.DEFAULTS,
        "edge": {"weight_decay": 0.01},
        "edge_regression": {"weight_decay": 0.001, "scaling": "standard"},
    },
)
