"""The link decoder of ``robust``."""

import torch
from torch import Tensor, nn

from dyood.methods.robust.encoder import TRAITS
from dyood.model.model import Head
from dyood.model.protocols import Problem, Samples
from dyood.ops.linear import NarrowLinear
from dyood.ops.pair_decoder import LIKENESS, UNITS, DecoderWeights, pair_decoder
from dyood.ops.resident import resident

_MOST_LINKS, _MOST_STEPS = 128, 512
# Shares and faded shares are far below counts, and longer walks are far more numerous.
_WALK_UNITS, _WALK_SCALES = torch.tensor([1.0, 10, 10] * 2), torch.tensor([1.0] * 3 + [0.5] * 3)
_PER_DIRECTION, _WALKS = 3, 6  # the number of facts of each kind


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

    facts_on_device = True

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
        self.earlier_links, self.walks, self.ordered = earlier_links, walks, problem.ordered
        # Another method's encoder may be too narrow to split, and then all of it serves both ends.
        compared, traits = (width - TRAITS, TRAITS) if width > TRAITS else (width, width)
        self.compared = compared * likeness
        self._links, self._plain = problem.links, _PER_DIRECTION * (1 + self.ordered) + _WALKS
        self._valued = earlier_links and bool(problem.links.values or (link_counts and problem.links.repeats))
        facts = LIKENESS + self._plain + self._valued * problem.links.value_facts(1 + problem.directed)
        self.scale = nn.Parameter(torch.ones(()))
        self.affinity = nn.Parameter(0.1 * torch.randn(traits))
        self.as_target = NarrowLinear(traits, traits) if self.ordered else nn.Identity()
        self.from_facts = nn.Linear(facts, UNITS)
        self.from_traits = NarrowLinear(traits, UNITS * (1 + self.ordered), bias=False)
        # Zeros, so that training starts from the cosine rule.
        self.fact_weight, self.hidden_weight = nn.Parameter(torch.zeros(facts)), nn.Parameter(torch.zeros(UNITS))
        self.bias = nn.Parameter(torch.zeros(()))

    def features(self, samples: Samples) -> Tensor:
        history, pairs, time = samples.graph.pairs, samples.nodes, samples.time
        facts = torch.zeros(len(samples), len(self.fact_weight) - LIKENESS, device=pairs.device)
        if self.walks:
            walks = history.walks(pairs, time, _MOST_LINKS, _MOST_STEPS)
            units, scales = (resident(each, pairs.device) for each in (_WALK_UNITS, _WALK_SCALES))
            facts[:, :_WALKS] = walks.flatten(1).mul_(units).log1p_().mul_(scales)
        if self.earlier_links:
            directions = [pairs, pairs.flip(0)] if self.ordered and samples.graph.directed else [pairs]
            for ends, block in zip(directions, facts[:, _WALKS:].split(_PER_DIRECTION, dim=1), strict=False):
                times, recency = history.earlier_links(ends, time)
                block.copy_(torch.stack([times.log1p(), recency, times > 0]).T)
        if self._valued:
            facts[:, self._plain :] = self._links.of(samples.graph).pair_values(pairs, time).flatten(1)
        return facts

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        assert features is not None
        traits = z[:, -len(self.affinity) :].contiguous()
        hidden = self.from_facts.weight, self.from_facts.bias, self.hidden_weight
        weights = DecoderWeights(*hidden, self.fact_weight, self.affinity, self.scale, self.bias)
        return pair_decoder(z, self.as_target(traits), self.from_traits(traits), weights, features, rows, self.compared)
