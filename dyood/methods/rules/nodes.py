"""Rules for nodes that need no epochs: each is fitted once, before the first validation."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dyood.methods.method import Method
from dyood.methods.rules.encoders import OwnFeatures, WithNeighbourMean
from dyood.model.model import Head, Model
from dyood.model.protocols import Problem, Task
from dyood.ops.indexing import gather_rows

_MOST_ITERATIONS = 500


class Majority(Head):
    """The classes' shares of the training labels, whatever the node or link."""

    log_share: Tensor

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.register_buffer("log_share", torch.zeros(len(problem.classes)))

    def prepare(self, model: Model, task: Task) -> None:
        target = task.draw(np.random.default_rng(0)).target
        self.log_share.copy_((torch.bincount(target, minlength=len(self.log_share)) / len(target)).log())

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        return self.log_share.repeat(rows.shape[1], 1)


class Logistic(Head):
    """Multinomial logistic regression: L-BFGS on the summed cross-entropy + ``ridge`` / 2 * the squared weights."""

    weight: Tensor
    bias: Tensor

    def __init__(self, problem: Problem, width: int, *, ridge: float = 1.0) -> None:
        super().__init__()
        self.ridge = ridge
        self.register_buffer("weight", torch.zeros(len(problem.classes), width))
        self.register_buffer("bias", torch.zeros(len(problem.classes)))

    @torch.no_grad()
    def prepare(self, model: Model, task: Task) -> None:
        from scipy.optimize import minimize

        batch = model.batch(task.draw(np.random.default_rng(0)))
        z = gather_rows(model.encoder(batch.x, batch.plan).z, batch.rows[0])
        x, target = F.pad(z.cpu().double(), (0, 1), value=1.0), batch.samples.target
        classes, everyone = len(self.bias), torch.arange(len(x))

        def loss_and_gradient(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            weight = torch.from_numpy(flat).view(classes, -1)
            penalised, log_p = F.pad(weight[:, :-1], (0, 1)), (x @ weight.T).log_softmax(1)
            loss = self.ridge / 2 * penalised.square().sum() - log_p[everyone, target].sum()
            error = log_p.exp_()
            error[everyone, target] -= 1
            return float(loss) / len(x), (error.T @ x + self.ridge * penalised).flatten().numpy() / len(x)

        start = np.zeros(classes * x.shape[1])
        fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": _MOST_ITERATIONS})
        solution = torch.from_numpy(fitted.x).view(classes, -1)
        self.weight.copy_(solution[:, :-1])
        self.bias.copy_(solution[:, -1])

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        return F.linear(gather_rows(z, rows[0]), self.weight, self.bias)


MAJORITY = Method(OwnFeatures, heads={"node": Majority, "edge": Majority}, rule=True)
LOGISTIC = Method(OwnFeatures, heads={"node": Logistic}, rule=True)
LOGISTIC_NEIGHBOURS = Method(WithNeighbourMean, heads={"node": Logistic}, rule=True)
