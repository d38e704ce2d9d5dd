"""The heads of ``robust`` for the labels of nodes and of links."""

import numpy as np
import torch
from torch import Tensor, nn

from dyood.data.earlier_labels import CHANNELS, earlier_labels
from dyood.model.heads import LinearClassifier, PairClassifier
from dyood.model.protocols import Problem, Samples
from dyood.ops.states import States

_HIDDEN = 16
_TRACE = 0.01  # the weight of labels at which a share counts half
_FACTS = 3 * CHANNELS


class NodeLabeller(LinearClassifier):
    """Linear in the embedding, plus a small network of the earlier labels at and around the node.

    That network scores each class from the facts of that class alone, with the same weights for all. So what it learns
    of the common classes serves the rare ones, and it does not come to rest on the training snapshots' mix.

    Args:
        earlier_labels: whether to read them, where the data allows it.
    """

    def __init__(self, problem: Problem, width: int, *, earlier_labels: bool = True) -> None:
        super().__init__(problem, width)
        self._problem, self.vote = problem, None
        if earlier_labels and problem.earlier_labels:
            self.vote, self.direct = nn.Linear(_FACTS, _HIDDEN), nn.Parameter(torch.zeros(_FACTS))
            self.from_votes = nn.Parameter(torch.zeros(_HIDDEN))

    def features(self, samples: Samples) -> Tensor | None:
        if self.vote is None:
            return None
        used, rows = samples.rows[0].unique(return_inverse=True)
        states = States(samples.states.node[used], samples.states.time[used])
        sums = earlier_labels(samples.graph, states, self._problem.classes, self._problem.standard).numpy()
        total, weight = (np.ascontiguousarray(part.swapaxes(1, 2)) for part in (sums[..., :-1], sums[..., -1:]))
        facts = total / (weight + _TRACE), np.arcsinh(total) / 2, np.broadcast_to(np.arcsinh(weight) / 2, total.shape)
        return torch.from_numpy(np.concatenate(facts, 2))[rows]

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        logits = super().forward(z, rows, features)
        if self.vote is None or features is None:
            return logits
        return logits + (features @ self.direct + self.vote(features).relu_() @ self.from_votes).view_as(logits)


class LinkLabeller(PairClassifier):
    """The edge task's usual head, which also reads the values and labels of the pair's own earlier links."""

    def __init__(self, problem: Problem, width: int) -> None:
        self._links, ways = problem.links, 1 + problem.directed
        super().__init__(problem, width, self._links.value_facts(ways) + self._links.label_facts(ways))
        # Zeros, so that the many facts add no noise, and the linear part is learnt before the hidden one.
        for layer in (self.from_ends, self.from_facts):
            if layer is not None:
                nn.init.zeros_(layer.weight.view(-1, self.size, layer.in_features)[:, -problem.outputs :])
        nn.init.zeros_(self.output.weight)

    def features(self, samples: Samples) -> Tensor:
        past, pairs, time = self._links.of(samples.graph), samples.nodes, samples.time
        facts = [past.pair_values(pairs, time), *([past.pair_labels(pairs, time)] if self._links.labels else [])]
        return torch.cat([each.flatten(1) for each in facts], 1)
