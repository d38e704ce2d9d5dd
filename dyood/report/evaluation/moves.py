"""What moved between earlier and later samples, and what each move costs.

A trait is a number for each sample. Its cost is what the model would regain if the later samples were reweighted so
that the trait had its earlier distribution, within each class of the target. That needs no further pass of the model.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtrc
from torch import Tensor

from dyood.model.protocols import Samples
from dyood.tasks.task import Part, Task, is_cold

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_BINS, _MOST_STRATA = 8, 50
_LEAST_SIZE, _CHANCE = 0.05, 1e-4  # of a move: the share of samples that changed bins, and its p-value
_MOST_WEIGHT = 20
_MOST_FEATURES_NAMED, _MOST_CLASSES_NAMED = 5, 3


class Move(NamedTuple):
    """``size`` is the share of the samples that would have to change bins. ``cost`` is in the main metric."""

    kind: str
    what: str
    before: float | None
    after: float | None
    size: float
    cost: float | None


def find_moves(task: Task, part: Part, logits: Tensor, earlier: slice, later: range) -> list[Move]:
    """The clear moves from the ``earlier`` samples of a part to its ``later`` snapshots, the costliest first."""
    samples, contrast = part.samples, _Contrast(task, part, logits, earlier, later)
    moves = [contrast.move("structure", what, trait) for what, trait in _structure(samples)]
    moves += [contrast.move("link values", what, trait) for what, trait in _link_values(task, samples)]
    moves += [*_label_moves(task, samples, contrast), *_feature_moves(samples, contrast)]
    return sorted(filter(None, moves), key=lambda move: -(move.cost or 0))


class _Contrast:
    def __init__(self, task: Task, part: Part, logits: Tensor, earlier: slice, later: range) -> None:
        self.task, self.earlier, (self.part, self.later) = task, earlier, part.during(later)
        self.logits = logits[self.later]
        self.score = task.main_score(self.part, self.logits)
        values, strata = np.unique(part.samples.target.numpy(), return_inverse=True)
        self.strata = strata if task.problem.classes or len(values) <= 2 else np.zeros_like(strata)
        self.strata = np.minimum(self.strata, _MOST_STRATA)
        # Where samples are links and drawn non-links, a trait's mean is quoted for the links.
        self.quoted = strata == 1 if not task.problem.classes and len(values) == 2 else np.ones(len(strata), bool)

    def weights(self, bins: Integers, strata: Integers) -> tuple[float, Floats]:
        """The size of a move, which is 0 unless it is clear, and the later samples' weights that undo it."""
        width = int(bins.max()) + 1
        cells, count = strata * width + bins, (int(strata.max()) + 1) * width
        old, new = (np.bincount(cells[span], minlength=count).reshape(-1, width) for span in (self.earlier, self.later))
        (m, n), both = (each.sum(1, keepdims=True) for each in (old, new)), old + new
        shared = (m > 0) & (n > 0)
        gap = np.where(shared, old / m.clip(1) - new / n.clip(1), 0)
        size = float((np.abs(gap).sum(1, keepdims=True) / 2)[shared].dot(n[shared]) / n.sum())
        statistic = (gap**2 * m * n / both.clip(1)).sum()
        freedom = ((both > 0).sum(1, keepdims=True) - 1)[shared].sum()
        clear = size >= _LEAST_SIZE and freedom > 0 and chdtrc(freedom, statistic) < _CHANCE
        return size if clear else 0.0, (1 + gap * n / new.clip(1)).clip(0, _MOST_WEIGHT).flatten()[cells[self.later]]

    def size(self, trait: Floats) -> float:
        return self.weights(_binned(trait), self.strata)[0]

    def move(self, kind: str, what: str, trait: Floats, of_target: bool = False) -> Move | None:
        size, weights = self.weights(_binned(trait), self.strata * (not of_target))
        if not size:
            return None
        # Systematic resampling, which leaves a sample of weight 1 as it is.
        index = np.repeat(np.arange(len(weights)), np.diff(np.floor(weights.cumsum() + 0.5), prepend=0).astype(int))
        undone = self.task.main_score(self.part.take(index), self.logits[index]) if len(index) else None
        sign = -1 if self.task.lower_is_better else 1
        cost = None if undone is None or self.score is None else sign * (undone - self.score)
        quoted = np.where(self.quoted | of_target, trait, np.nan)
        return Move(kind, what, _mean(quoted[self.earlier]), _mean(quoted[self.later]), size, cost)

    def direction(self, trait: Floats) -> Floats:
        """Each sample's part in the move of a trait's mean, so that several traits add up to one."""
        standard = _standard(trait)
        old, new = (
            np.bincount(self.strata[span], standard[span], _MOST_STRATA + 1)
            / np.bincount(self.strata[span], minlength=_MOST_STRATA + 1).clip(1)
            for span in (self.earlier, self.later)
        )
        return (standard - old[self.strata]) * (new - old)[self.strata]


def _structure(samples: Samples) -> Iterator[tuple[str, Floats]]:
    graph = samples.graph
    yield "the share with a node that has had no link", is_cold(samples).astype(float)
    yield "the nodes' links in the snapshot that is read", _of_ends(samples, _state_sums(samples, None))
    if len(samples.rows) == 2:
        repeated = graph.pairs.earlier_links(samples.nodes, samples.time).times > 0
        yield "the share of pairs that were linked before", repeated.double().numpy()


def _link_values(task: Task, samples: Samples) -> Iterator[tuple[str, Floats]]:
    if (values := samples.graph.events.values) is None:
        return
    names = [*schema.link_features, schema.link_label] if (schema := task.dataset.schema) else []
    for index, column in enumerate(values.double().numpy().T):
        totals, counts = (_state_sums(samples, each) for each in (np.nan_to_num(column), np.isfinite(column) * 1.0))
        mean = _of_ends(samples, totals) / np.where((known := _of_ends(samples, counts)) > 0, known, np.nan)
        name = names[index] if index < len(names) and names[index] else f"value {index}"
        yield f"“{name}” of the nodes' links", mean


def _state_sums(samples: Samples, values: Floats | None) -> Floats:
    """For each state, the sum of the values of its node's links in its snapshot, or their number."""
    events, size = samples.graph.events, samples.graph.num_nodes
    wanted, position = np.unique((samples.states.time * size + samples.states.node).numpy(), return_inverse=True)
    keys = (events.edge_time * size + events.edge_index).numpy()
    found = np.searchsorted(wanted, keys).clip(max=len(wanted) - 1)
    weights = (wanted[found] == keys) * (1.0 if values is None else values)
    return np.bincount(found.ravel(), weights.ravel(), len(wanted)).astype(float)[position]


def _label_moves(task: Task, samples: Samples, contrast: _Contrast) -> Iterator[Move | None]:
    target = samples.target.double().numpy()
    if not (classes := task.problem.classes):
        mean, deviation = task.problem.standard or (0, 1)
        yield contrast.move("labels", "the label", mean + deviation * target, of_target=True)
        return
    shares = {f"the share of “{name}”": target == index for index, name in enumerate(classes)}
    shares["the share of classes that training never saw"] = target >= len(classes)
    moves = (contrast.move("labels", what, member.astype(float), of_target=True) for what, member in shares.items())
    yield from sorted(filter(None, moves), key=lambda move: -move.size)[:_MOST_CLASSES_NAMED]


def _feature_moves(samples: Samples, contrast: _Contrast) -> Iterator[Move | None]:
    if (features := samples.graph.features) is None:
        return
    moved: list[tuple[float, str, Floats]] = []
    count, together = 0, np.zeros(len(samples))
    for name, column in zip(features.names, features.at(*samples.states).numpy().T, strict=True):
        traits = {f"“{name}”": _of_ends(samples, column.astype(float))}
        if len(samples.rows) == 2:
            traits[f"the two ends' likeness in “{name}”"] = _standard(column)[samples.rows.numpy()].prod(0)
        size, what = max((contrast.size(trait), what) for what, trait in traits.items())
        if size:
            moved = sorted([*moved, (size, what, traits[what])], key=lambda each: -each[0])[:_MOST_FEATURES_NAMED]
            count, together = count + 1, together + sum(map(contrast.direction, traits.values()))
    yield from (contrast.move("features", what, trait) for _, what, trait in moved)
    if count > 1 and (move := contrast.move("features", f"the {count:,} features that moved, together", together)):
        yield move._replace(before=None, after=None)


def _of_ends(samples: Samples, by_state: Floats) -> Floats:
    return by_state[samples.rows.numpy()].mean(0)


def _binned(trait: Floats) -> Integers:
    """Bins of about equal size. A value at an edge, as a common one is, has its own, and so has a missing one."""
    known = trait[np.isfinite(trait)]
    edges = np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower")) if len(known) else known
    ties = np.array([edge for edge in edges if (known == edge).mean() > 0.01])
    return np.where(np.isfinite(trait), 1 + np.searchsorted(edges, trait, "right") + np.searchsorted(ties, trait), 0)


def _standard(trait: Floats) -> Floats:
    column = torch.from_numpy(trait).double()
    centred = (column - column.nanmean()).nan_to_num().numpy()
    return centred / (centred.std() or 1)


def _mean(trait: Floats) -> float | None:
    known = trait[np.isfinite(trait)]
    return float(known.mean()) if len(known) else None
