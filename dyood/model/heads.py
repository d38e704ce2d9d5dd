"""Each task's usual predictor."""

from torch import Tensor, nn

from dyood.model.model import Head
from dyood.model.protocols import Problem
from dyood.ops import pair_dot
from dyood.ops.indexing import gather_rows

_HIDDEN = 32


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
    """Eq. 24 of I-DIDA. Without classes it gives one number."""

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.linear, self.numeric = nn.Linear(width, problem.outputs), not problem.classes

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        logits = self.linear(gather_rows(z, rows[0]))
        return logits[:, 0] if self.numeric else logits


class PairClassifier(Head):
    """A link's label: linear in its ends' embeddings and any ``facts``, plus one hidden layer of them all.

    It is symmetric unless the graph is directed or bipartite.
    """

    def __init__(self, problem: Problem, width: int, facts: int = 0) -> None:
        super().__init__()
        self.size, self.numeric = _HIDDEN + problem.outputs, not problem.classes
        self.from_ends = nn.Linear(width, self.size * (1 + problem.ordered))
        self.from_facts = nn.Linear(facts, self.size, bias=False) if facts else None
        self.output = nn.Linear(_HIDDEN, problem.outputs)

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        ends = self.from_ends(z)
        both = gather_rows(ends[:, : self.size], rows[0]) + gather_rows(ends[:, -self.size :], rows[1])
        both = both if self.from_facts is None else both + self.from_facts(features)
        hidden, direct = both.split([_HIDDEN, self.size - _HIDDEN], 1)
        logits = direct + self.output(hidden.relu())
        return logits[:, 0] if self.numeric else logits
