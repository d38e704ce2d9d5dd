"""The papers' predictors."""

from torch import Tensor, nn

from dyood.model.model import Head
from dyood.model.protocols import Problem
from dyood.ops import pair_dot
from dyood.ops.indexing import gather_rows


class InnerProduct(Head):
    """Eq. 22 of I-DIDA. In a directed or bipartite graph the target's embedding is first mapped by a learned matrix."""

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.as_target = nn.Linear(width, width) if problem.ordered else nn.Identity()
        if isinstance(self.as_target, nn.Linear):
            nn.init.eye_(self.as_target.weight)
            nn.init.zeros_(self.as_target.bias)

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        return pair_dot(z, self.as_target(z), rows)


class LinearClassifier(Head):
    """Eq. 24 of I-DIDA."""

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, len(problem.classes))

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        return self.linear(gather_rows(z, rows[0]))
