"""EERM (Wu et al., "Handling Distribution Shifts on Graphs: An Invariance Perspective", ICLR 2022)."""

from dataclasses import replace

import torch
from torch import Tensor

from dyood.checks import check_choice, check_count
from dyood.methods.dspa import DSPA
from dyood.model.blocks.fitted_views import spectral_views
from dyood.model.blocks.views import ViewObjective, Views, variance
from dyood.model.model import Model
from dyood.model.objective import Terms
from dyood.model.protocols import Batch, Problem, Task

_PARTNERS = 16
_BASELINE_MEMORY = 0.8


class GraphEditors(Views):
    """In each of ``views``, every node that has a link in a snapshot flips ``edits`` pairs, drawn by learned logits.

    A node chooses among 16 fixed partners: one of its neighbours, and 15 random nodes that are active in the snapshot.
    After each epoch, REINFORCE moves the logits towards the drawn edits if their reward beat its running mean.
    """

    logits: Tensor
    reward: Tensor
    baseline: Tensor

    def __init__(self, views: int, edits: int, lr: float) -> None:
        super().__init__()
        check_count(1, edits=edits)
        self.count, self.edits, self.lr = views, edits, lr
        self.register_buffer("reward", torch.tensor(0.0))
        self.register_buffer("baseline", torch.tensor(0.0))

    def prepare(self, model: Model, task: Task) -> None:
        super().prepare(model, task)
        size, sources = self.graph.num_nodes, self.graph.num_sources
        (neighbour, node), time = self.graph.messages()
        keys, order = (time * size + node).sort(stable=True)
        states, degree = keys.unique_consecutive(return_counts=True)
        self.node, self.time = states % size, states // size

        low, high = torch.zeros_like(states), torch.full_like(states, size)
        if sources is not None:
            low, high = torch.where(self.node < sources, sources, low), torch.where(self.node < sources, high, sources)
        first, last = (torch.searchsorted(states, self.time * size + bound)[:, None] for bound in (low, high))
        draws = torch.randint(2**62, (len(states), _PARTNERS))
        self.partners = self.node[first + draws % (last - first)]
        self.partners[:, 0] = neighbour[order[degree.cumsum(0) - degree + draws[:, 0] % degree]]
        self.register_buffer("logits", torch.zeros(self.count, _PARTNERS, len(states), device=model.device))

    def draw(self, seed: int) -> None:
        self._probability, generator = self.logits.softmax(1), torch.Generator().manual_seed(seed)
        noise = torch.rand(self.count, self.edits, 1, len(self.node), generator=generator).to(self.logits.device)
        self._drawn = (self._probability.cumsum(1)[:, None, :-1] <= noise).sum(2)

    def flips(self) -> list[Tensor]:
        node, time = self.node.repeat(self.edits), self.time.repeat(self.edits)
        return [torch.stack([node, self.partners.T.gather(0, slots).flatten(), time]) for slots in self._drawn.cpu()]

    def learn(self) -> None:
        """Take in the epoch's reward."""
        baseline = torch.where(self.baseline > 0, self.baseline, self.reward)
        # Relative, because the variance of the risks changes by orders of magnitude during training.
        advantage = ((self.reward - baseline) / (self.reward + baseline)).nan_to_num()
        counts = torch.zeros_like(self.logits).scatter_add_(1, self._drawn, self.logits.new_ones(self._drawn.shape))
        self.logits += self.lr * advantage * (counts - self.edits * self._probability)
        self.baseline.copy_(self.reward.lerp(baseline, _BASELINE_MEMORY))
        self.reward.zero_()


class ExploredRisk(ViewObjective):
    """The variance of the task loss over edited graphs + ``beta`` * its mean, while the editors raise that variance.

    With ``environment_from=spectral``, DSPA's views, which flip a share ``ratio`` of the links, replace the editors.
    With ``uniform``, as many flips are spread evenly over the pairs, as in DSPA's first figure.
    """

    views: Views

    def __init__(
        self,
        problem: Problem,
        width: int,
        *,
        views: int = 3,
        beta: float = 1.0,
        environment_from: str = "editors",
        edits: int = 1,
        editor_lr: float = 0.1,
        ratio: float = 0.2,
    ) -> None:
        super().__init__(problem, width)
        check_choice("environment_from", environment_from, ("editors", "spectral", "uniform"))
        check_count(2, views=views)
        self.beta = beta
        if environment_from == "editors":
            self.views = GraphEditors(views, edits, editor_lr)
        else:
            self.views = spectral_views(views, ratio, uniform=environment_from == "uniform")

    def forward(self, model: Model, batch: Batch) -> Terms:
        risks = torch.stack([model(view).risk for view in self.views(model, batch, batch.objective_plan)])
        spread = variance(risks)
        if isinstance(self.views, GraphEditors):
            self.views.reward += spread.detach()
        return {"task": self.beta * risks.mean(), "variance": spread}

    def end_epoch(self) -> None:
        if isinstance(self.views, GraphEditors):
            self.views.learn()


EERM = replace(DSPA, objective=ExploredRisk)
