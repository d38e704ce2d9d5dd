"""What the labels that are known by a snapshot say about a node: its own, and those that spread along the links."""

import numpy as np
import torch
from torch import Tensor

from dyood.data.faded import HALF_LIVES, FadedSums, Floats, Index, fading, once_per_graph
from dyood.data.graph import DynamicGraph
from dyood.data.link_values import label_columns
from dyood.ops.integers import concatenated_ranges
from dyood.ops.states import States

ROUNDS = 3
_OWN, _WEIGHTINGS = (0, len(HALF_LIVES) - 1), (1, len(HALF_LIVES) - 1)  # positions in HALF_LIVES
# The node's own labels, everyone's recent ones, and for each weighting and round, a held and a free spread.
CHANNELS = len(_OWN) + 1 + len(_WEIGHTINGS) * (2 * ROUNDS - 1)
OWN, EVERYONE, PROPAGATED = len(_OWN) - 1, len(_OWN), CHANNELS - 2


def earlier_labels(
    graph: DynamicGraph, states: States, classes: tuple[str, ...], standard: tuple[float, ...]
) -> Tensor:
    """``[n, CHANNELS, C + 1]`` weighted sums of labels, then their weight. A label is a column a class, or a number.

    A state of snapshot t reads the links up to t, and the labels before ``t - graph.labels.delay``.
    """
    sums = torch.zeros(len(states.node), CHANNELS, max(1, len(classes)) + 1)
    if graph.labels is not None and graph.labels.delay is not None:
        spread = once_per_graph(_Spread, graph, classes, standard)
        for time in states.time.unique().tolist():
            rows = states.time == time
            sums[rows] = torch.from_numpy(spread.at(states.node[rows].numpy(), time))
    return sums


class _Spread:
    def __init__(self, graph: DynamicGraph, classes: tuple[str, ...], standard: tuple[float, ...]) -> None:
        labels, self._history = graph.labels, graph.history
        assert labels is not None and labels.delay is not None
        self._node, self._time, self._wait = labels.node.long().numpy(), labels.time.long().numpy(), 1 + labels.delay
        codes = tuple(labels.classes.index(name) if name in labels.classes else -1 for name in classes)
        columns = label_columns(labels.target.numpy(), codes, standard)
        self._by_node = FadedSums(self._node, self._time, columns, graph.num_snapshots)
        self._of_all = FadedSums(self._node * 0, self._time, columns, graph.num_snapshots)
        self._partner, self._linked = (column.numpy() for column in States.of(self._history.source))
        self._fading = fading(graph.num_snapshots)
        self._kept: dict[int, tuple[Index, Floats]] = {}

    def at(self, node: Index, time: int) -> Floats:
        """The answers for a snapshot's labelled nodes are kept, since every epoch asks for them."""
        if time not in self._kept and np.isin(node, labelled := np.unique(self._node[self._time == time])).all():
            self._kept[time] = labelled, self._compute(labelled, time)
        if time in self._kept:
            labelled, sums = self._kept[time]
            row = np.searchsorted(labelled, node).clip(max=len(labelled) - 1)
            if (labelled[row] == node).all():
                return sums[row]
        return self._compute(node, time)

    def _compute(self, node: Index, time: int) -> Floats:
        from scipy.sparse import csr_array

        # Each round reads the partners of the nodes of the next, so the nodes asked for stay in front.
        nodes, inverse = np.unique(node, return_inverse=True)
        row, sizes, edges, degrees = np.full(self._history.num_nodes, -1), [0], [], []
        for _ in range(ROUNDS):
            row[nodes] = np.arange(len(nodes))
            fresh = torch.from_numpy(nodes[sizes[-1] :])
            begin, end = self._history.bounds(States(fresh, torch.full_like(fresh, time)).keys())
            edges.append(concatenated_ranges(begin, end - begin).numpy())
            degrees.append((end - begin).numpy())
            sizes.append(len(nodes))
            reached = np.bincount(self._partner[edges[-1]], minlength=len(row)) > 0
            nodes = np.concatenate([nodes, np.flatnonzero(reached & (row < 0))])
        row[nodes] = np.arange(len(nodes))
        edge, ptr, asked = np.concatenate(edges), np.append(0, np.concatenate(degrees).cumsum()), sizes[1]

        known_at = torch.tensor(time - self._wait)
        own = self._by_node.at(torch.from_numpy(nodes), known_at).numpy()
        everyone = self._of_all.at(torch.tensor([0]), known_at)[:, 0].numpy()
        channels = [*own[:asked, _OWN].swapaxes(0, 1), np.repeat(everyone / (1 + everyone[:, -1:]), asked, 0)]
        seed = own[:, -1] / own[:, -1, -1:].clip(min=1)
        for weighting in _WEIGHTINGS:
            weight = self._fading[time - self._linked[edge], weighting]
            links = csr_array((weight, row[self._partner[edge]], ptr), shape=(sizes[-1], len(nodes)))
            degree = (links @ np.ones((len(nodes), 1), np.float32)).clip(min=1e-9)
            sums = links @ seed
            channels.append(sums[:asked])
            held = free = sums / degree
            for size in sizes[-2:0:-1]:
                # In the held spread a labelled node keeps its label. In the free one it takes on its partners'.
                known, part = seed[: len(held)], links[:size, : len(held)]
                held, free = part @ np.where(known[:, -1:] > 0, known, held), part @ ((known + free) / 2)
                channels += [held[:asked], free[:asked]]
                held, free = held / degree[:size], free / degree[:size]
        return np.stack(channels, 1)[inverse]
