"""The untrained rules for links, at exact times."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.model.protocols import Problem, Samples
from dyood.ops import pair_dot
from dyood.ops.pair_facts import ANY, COUNT, DECAYED, LAST_AGE, SERIES_FACTS, WALK_WEIGHTS
from dyood.tasks.event.heads import EventHead, ExactHead

_SOURCE, _TARGET, _REVERSED = SERIES_FACTS, 2 * SERIES_FACTS, 3 * SERIES_FACTS  # where those series' facts start


class ExactRule(ExactHead):
    """A head whose ``features`` are its logits."""

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        assert features is not None
        return features


class EdgeBank(ExactRule):
    """Whether the pair was linked before (Poursafaei et al., 2022).

    Args:
        memory: how far back it looks, in the table's own numbers, or in seconds for dates; 0 for no limit.
    """

    def __init__(self, problem: Problem, width: int, *, memory: float = 0.0) -> None:
        super().__init__(problem, width)
        self.memory = memory

    def features(self, samples: Samples) -> Tensor:
        assert samples.exact_time is not None
        facts, last = self.facts(samples.graph, samples.nodes, samples.exact_time)
        if not self.memory:
            return facts[:, ANY]
        time = F.pad(self.index(samples.graph).time, (0, 1), value=-torch.inf)[last[:, 0]]
        return (samples.exact_time.to(time) - time <= self.memory).float()


class LinkedBefore(ExactRule):
    """The pair's earlier links. In a directed graph one the other way counts half."""

    def features(self, samples: Samples) -> Tensor:
        facts = self.raw_facts(samples)
        return (facts[:, COUNT] + (facts[:, _REVERSED + COUNT] / 2 if samples.graph.directed else 0)).log1p()


class Recency(ExactRule):
    """How lately the pair was linked, in either direction."""

    def features(self, samples: Samples) -> Tensor:
        facts, starts = self.raw_facts(samples), (0, _REVERSED) if samples.graph.directed else (0,)
        return torch.stack([facts[:, at + ANY] / (1 + facts[:, at + LAST_AGE].log1p()) for at in starts]).amax(0)


class CommonNeighbours(ExactRule):
    """Shared partners among the latest, fading over the training span. Ties go by the walks of three links."""

    def features(self, samples: Samples) -> Tensor:
        shared, longer = self.raw_facts(samples)[:, -2 * WALK_WEIGHTS :][:, 2::WALK_WEIGHTS].T
        return (shared + F.softsign(longer.log1p()) / 16).log1p()


class PreferentialAttachment(ExactRule):
    """The product of 1 + each end's recent links, or the target's alone in a bipartite graph."""

    def features(self, samples: Samples) -> Tensor:
        source, target = self.raw_facts(samples)[:, [_SOURCE + DECAYED + 4, _TARGET + DECAYED + 4]].log1p().T
        return (target if samples.graph.bipartite else source + target) / 4


class Cosine(EventHead):
    """The cosine of the two ends' whitened features, as of the last whole snapshot."""

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        return cosine(z, rows)


def cosine(z: Tensor, rows: Tensor) -> Tensor:
    unit = F.normalize(z, dim=1)
    return pair_dot(unit, unit, rows)
