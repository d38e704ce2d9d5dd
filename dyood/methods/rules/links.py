"""Untrained rules for links. Their logits only rank pairs; predictions calibrate them as they do a model's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.data.pairs import EarlierLinks
from dyood.methods.method import Method
from dyood.methods.rules import events
from dyood.methods.rules.encoders import OwnFeatures
from dyood.model.model import Head
from dyood.model.protocols import Problem, Samples


class Rule(Head):
    """A head whose ``features`` are its logits."""

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        assert features is not None
        return features


class LinkedBefore(Rule):
    """The number of snapshots in which the pair was linked (EdgeBank with counts)."""

    def features(self, samples: Samples) -> Tensor:
        return _earlier_links(samples).times.log1p()


class EdgeBank(Rule):
    """Whether the pair was linked before (Poursafaei et al., 2022).

    Args:
        memory: how many snapshots back it looks; 0 for all.
    """

    def __init__(self, problem: Problem, width: int, *, memory: int = 0) -> None:
        super().__init__(problem, width)
        self.memory = memory

    def features(self, samples: Samples) -> Tensor:
        recency = samples.graph.pairs.earlier_links(samples.nodes, samples.time).recency
        return (recency > (1 / (self.memory + 0.5) if self.memory else 0)).float()


class Recency(Rule):
    """How lately the pair was linked. Ties go to the pair that was linked more often."""

    def features(self, samples: Samples) -> Tensor:
        times, recency = _earlier_links(samples)
        return recency / (1 + recency / (1 + times))


class CommonNeighbours(Rule):
    """The number of shared partners. Ties, and so all pairs of a bipartite graph, go by the walks of three links."""

    def features(self, samples: Samples) -> Tensor:
        shared, longer = samples.graph.pairs.walks(samples.nodes, samples.time)[:, :, 0].T
        return (shared + F.softsign(longer.log1p())).log1p()


class PreferentialAttachment(Rule):
    """The product of 1 + each end's links, whose weights halve with every snapshot: fresh degrees beat totals.

    A directed graph takes the source's outgoing links and the target's incoming ones. A bipartite graph takes the
    target's alone, because a new source is often the busiest.
    """

    def features(self, samples: Samples) -> Tensor:
        graph = samples.graph
        activity = graph.activity.at(*samples.states)
        names = ("out_links_1", "in_links_1") if graph.directed else ("links_1", "links_1")
        source, target = (
            activity[:, graph.activity.names.index(name)][rows] for name, rows in zip(names, samples.rows, strict=True)
        )
        return (target if graph.bipartite else source + target) / 4


class Cosine(Rule):
    """The cosine of the two ends' whitened features."""

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        return events.cosine(z, rows)


def _earlier_links(samples: Samples) -> EarlierLinks:
    """In a directed graph a link the other way counts half, since replies are common."""
    history, pairs, time = samples.graph.pairs, samples.nodes, samples.time
    own = history.earlier_links(pairs, time)
    if not samples.graph.directed:
        return own
    reverse = history.earlier_links(pairs.flip(0), time)
    return EarlierLinks(own.times + reverse.times / 2, torch.maximum(own.recency, reverse.recency / 2))


LINKED_BEFORE = Method(OwnFeatures, heads={"link": LinkedBefore, "event": events.LinkedBefore}, rule=True)
EDGEBANK = Method(OwnFeatures, heads={"link": EdgeBank, "event": events.EdgeBank}, rule=True)
RECENCY = Method(OwnFeatures, heads={"link": Recency, "event": events.Recency}, rule=True)
COMMON_NEIGHBOURS = Method(OwnFeatures, heads={"link": CommonNeighbours, "event": events.CommonNeighbours}, rule=True)
PREFERENTIAL_ATTACHMENT = Method(
    OwnFeatures, heads={"link": PreferentialAttachment, "event": events.PreferentialAttachment}, rule=True
)
COSINE = Method(OwnFeatures, heads={"link": Cosine, "event": events.Cosine}, rule=True, defaults={"scaling": "whiten"})
