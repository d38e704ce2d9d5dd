"""The link decoder of ``robust``."""

import torch
from torch import Tensor, nn

from dyood.methods.robust.encoder import TRAITS
from dyood.model.model import Head
from dyood.model.protocols import Problem, Samples
from dyood.ops import pair_dot
from dyood.ops.indexing import gather_rows

_HIDDEN = 16
_COSINE_GAIN = 5 / 3  # the first fact is three times the cosine, so the first logits are five times it
_MOST_LINKS, _MOST_STEPS = 128, 512
# Shares and faded shares are far below counts, and longer walks are far more numerous.
_WALK_UNITS, _WALK_SCALES = torch.tensor([1.0, 10, 10]), torch.tensor([[1.0], [0.5]])
_LIKENESS, _PER_DIRECTION, _WALKS = 3, 3, 6  # the number of facts of each kind


class PairDecoder(Head):
    """``scale * cosine + traits_u' M traits_v + linear(facts) + MLP(facts, traits_u, traits_v)``.

    The last ``TRAITS`` columns of an embedding are its traits, and the cosine is taken over the others. A pair's facts
    are that cosine, the distance, and its history: its earlier links and the walks between its ends. The score is
    symmetric unless the graph is directed or bipartite.

    Args:
        likeness: whether to use the cosine and the distance.
        earlier_links, walks: whether to use these parts of :class:`~dyood.data.pairs.PairHistory`.
        link_counts: whether repeats within a snapshot count. They always do where the links have values.
    """

    def __init__(
        self,
        problem: Problem,
        width: int,
        *,
        likeness: bool = True,
        earlier_links: bool = True,
        walks: bool = True,
        link_counts: bool = True,
    ) -> None:
        super().__init__()
        self.likeness, self.earlier_links, self.walks, self.ordered = likeness, earlier_links, walks, problem.ordered
        # Another method's encoder may be too narrow to split, and then all of it serves both ends.
        self.compared, traits = (width - TRAITS, TRAITS) if width > TRAITS else (width, width)
        self._links, self._plain = problem.links, _PER_DIRECTION * (1 + self.ordered) + _WALKS
        self._valued = earlier_links and bool(problem.links.values or (link_counts and problem.links.repeats))
        facts = _LIKENESS + self._plain + self._valued * problem.links.value_facts(1 + problem.directed)
        self.scale = nn.Parameter(torch.ones(()))
        self.affinity = nn.Parameter(0.1 * torch.randn(traits))
        self.as_target = nn.Linear(traits, traits) if self.ordered else nn.Identity()
        self.from_facts = nn.Linear(facts, _HIDDEN)
        self.from_traits = nn.Linear(traits, _HIDDEN * (1 + self.ordered), bias=False)
        # Zeros, so that training starts from the cosine rule.
        self.fact_weight, self.hidden_weight = nn.Parameter(torch.zeros(facts)), nn.Parameter(torch.zeros(_HIDDEN))
        self.bias = nn.Parameter(torch.zeros(()))

    def features(self, samples: Samples) -> Tensor:
        history, pairs, time = samples.graph.pairs, samples.nodes, samples.time
        facts = torch.zeros(len(samples), len(self.fact_weight) - _LIKENESS)
        if self.walks:
            walks = history.walks(pairs, time, _MOST_LINKS, _MOST_STEPS)
            facts[:, :_WALKS] = walks.mul_(_WALK_UNITS).log1p_().mul_(_WALK_SCALES).flatten(1)
        if self.earlier_links:
            directions = [pairs, pairs.flip(0)] if self.ordered and samples.graph.directed else [pairs]
            for ends, block in zip(directions, facts[:, _WALKS:].split(_PER_DIRECTION, dim=1), strict=False):
                times, recency = history.earlier_links(ends, time)
                block.copy_(torch.stack([times.log1p(), recency, times > 0], dim=1))
        if self._valued:
            facts[:, self._plain :] = self._links.of(samples.graph).pair_values(pairs, time).flatten(1)
        return facts

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        assert features is not None
        likeness = self._compare(z, rows) if self.likeness else z.new_zeros(len(features), _LIKENESS)
        facts, traits = torch.cat([likeness, features], dim=1), z[:, -len(self.affinity) :].contiguous()
        own = self.from_traits(traits)
        source, target = gather_rows(own[:, :_HIDDEN], rows[0]), gather_rows(own[:, -_HIDDEN:], rows[1])
        hidden = (self.from_facts(facts) + source + target).relu_()
        learnt = facts @ self.fact_weight + hidden @ self.hidden_weight + self.bias
        affinity = pair_dot(traits * self.affinity, self.as_target(traits), rows)
        return _COSINE_GAIN * self.scale * likeness[:, 0] + affinity + learnt

    def _compare(self, z: Tensor, rows: Tensor) -> Tensor:
        """The cosine, and two logarithms that spread out the nearly identical pairs."""
        x = z[:, : self.compared].contiguous()
        square, dot = x.square().sum(1) + 1e-6, pair_dot(x, x, rows)
        source, target = gather_rows(square, rows[0]), gather_rows(square, rows[1])
        cosine, distance = dot * (source * target).rsqrt(), (source + target - 2 * dot).relu()
        return torch.stack([3 * cosine, (1.02 - cosine).log(), (distance / 3 + 0.03).log()], dim=1)
