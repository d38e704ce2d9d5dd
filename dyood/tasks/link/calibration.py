"""From a model's logit, which assumes that both ends are active, to the chance that a pair links at all.

The chance is P(source is active) * P(target is active) * P(link | both are). Each factor is a logistic regression on
the latest snapshots of the history, so nothing is stored with a run and any method gets one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.negatives import sides
from dyood.model.model import Model
from dyood.model.protocols import Samples
from dyood.ops.integers import contains
from dyood.ops.states import States
from dyood.tasks.embeddings import Embeddings
from dyood.tasks.metrics import check_scores

_SNAPSHOTS, _FADING = 4, 0.5  # how many are fitted on, and each one's weight relative to the next
_MOST_NODES, _MOST_LINKS, _MOST_PAIRS = 8192, 2048, 8192  # sampled from each snapshot
_RIDGE, _MOST_STEPS = 1.0, 30
_SEED, _MIXER = 3, np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


class Cases(NamedTuple):
    """Rows of a logistic regression. ``offset`` undoes the sampling of positives and negatives at different rates."""

    x: Tensor
    y: Tensor
    offset: Tensor


@dataclass(frozen=True)
class Calibration:
    """The weights of the two regressions, and the share of known nodes that are active, which stands for a cold one."""

    active: Tensor
    usual_activity: float
    link: Tensor

    def log_active(self, graph: DynamicGraph, states: States) -> Tensor:
        """The log-chance that each state's node has a link in the next snapshot."""
        fitted = F.logsigmoid(_node_inputs(graph, states) @ self.active)
        return fitted.masked_fill_(graph.first_seen[states.node] > states.time, np.log(self.usual_activity))

    def log_chance(self, logits: Tensor, repeat: Tensor, log_active: Tensor) -> Tensor:
        """Of pairs, from their logits, whether they were linked before, and the sum of their ends' ``log_active``."""
        new, old = (logits.double() * slope + bias for slope, bias in (self.link[:2], self.link[:2] + self.link[2:]))
        return F.logsigmoid(torch.where(repeat, old, new)) + log_active


class Calibrator:
    """Fits a model's calibrations on a graph. Successive periods share their snapshots' cases."""

    def __init__(self, model: Model, graph: DynamicGraph, batch_size: int = 0) -> None:
        self.graph, self.embeddings = graph, Embeddings(model, graph, batch_size)
        self._drawn: dict[int, tuple[Cases, Cases]] = {}
        self._fitted: dict[int, Calibration] = {}

    def inherit(self, earlier: Calibrator) -> None:
        """Take over what the same model's calibrator has found in the snapshots that the two graphs share."""
        shared = self.graph.shared_snapshots(earlier.graph)
        self._drawn = {time: cases for time, cases in earlier._drawn.items() if time < shared}
        self._fitted = {period: fitted for period, fitted in earlier._fitted.items() if period <= shared}

    def before(self, period: int) -> Calibration:
        """The calibration that the snapshots before ``period`` give. No later link affects it."""
        if period not in self._fitted:
            self._fitted[period] = self._calibrate(period)
        return self._fitted[period]

    def _calibrate(self, period: int) -> Calibration:
        graph = self.graph
        filled = np.flatnonzero(np.diff(graph.ptr[: period + 1]))
        # The first snapshot has no past to be predicted from, so it gives only a base rate.
        latest = filled[1:][::-1][:_SNAPSHOTS].tolist()
        self._drawn = drawn = {time: self._drawn.get(time) or self._draw(time) for time in latest}
        nodes, pairs = [each[0] for each in drawn.values()], [each[1] for each in drawn.values()]
        base = 0.0
        if len(filled):
            links, possible = graph.links(filled[-1]).shape[1], sides(graph, graph.active_nodes(filled[-1]))[1]
            base = float(np.log(links / (possible - links + 1)))
        usual = (sum(float(each.y.sum()) for each in nodes) + 1) / (sum(len(each.y) for each in nodes) + 2)
        width = _node_inputs(graph, States(*torch.zeros(2, 1, dtype=torch.int64))).shape[1]
        return Calibration(fit_odds(nodes, torch.zeros(width)), usual, fit_odds(pairs, torch.tensor([1, base, 0, 0])))

    def _draw(self, time: int) -> tuple[Cases, Cases]:
        graph, rng, active = self.graph, np.random.default_rng((_SEED, time)), self.graph.active_nodes(time)
        known = _some((graph.first_seen < time).nonzero().flatten(), _MOST_NODES, rng)
        x = _node_inputs(graph, States(known, torch.full_like(known, time - 1)))
        return Cases(x, contains(active, known).double(), x.new_zeros(len(x))), self._pair_cases(time, active, rng)

    def _pair_cases(self, time: int, active: Tensor, rng: np.random.Generator) -> Cases:
        graph, every_link = self.graph, self.graph.links(time)
        links, free = _some(every_link, _MOST_LINKS, rng), _non_links(graph, time, active, rng)
        pairs = torch.cat([links, free], dim=1)
        samples = Samples.at(graph, pairs, torch.full_like(pairs[0], time - 1))
        logits = self.embeddings.logits(samples).double()
        check_scores(logits.numpy())
        x = torch.stack([logits, torch.ones_like(logits)], dim=1)
        x = torch.cat([x, x * linked_before(samples)[:, None]], dim=1)
        link_rate = links.shape[1] / every_link.shape[1]
        free_rate = max(1, free.shape[1]) / max(1, sides(graph, active)[1] - every_link.shape[1])
        y = (torch.arange(len(x)) < links.shape[1]).double()
        return Cases(x, y, torch.full_like(y, np.log(link_rate / free_rate)))


def linked_before(samples: Samples) -> Tensor:
    return samples.graph.pairs.earlier_links(samples.nodes, samples.time).times > 0


def _node_inputs(graph: DynamicGraph, states: States) -> Tensor:
    """Activity features and a constant. The two sides of a bipartite graph get separate weights."""
    x = F.pad(graph.activity.at(*states).double(), (0, 1), value=1.0)
    return x if graph.num_sources is None else torch.cat([x, x * (states.node >= graph.num_sources)[:, None]], dim=1)


def _some(items: Tensor, most: int, rng: np.random.Generator) -> Tensor:
    """A sample of ``[n]`` nodes or ``[2, n]`` links: those with the lowest hashes, which a few more hardly change."""
    if items.shape[-1] <= most:
        return items
    hashes = rng.integers(1 << 63, size=1, dtype=np.uint64)
    for column in np.atleast_2d(items.numpy()):
        hashes = (hashes ^ column.view(np.uint64)) * _MIXER
        hashes = (hashes ^ hashes >> np.uint64(32)) * _MIXER
    return items[..., np.sort(np.argpartition(hashes, most)[:most])]


def _non_links(graph: DynamicGraph, time: int, active: Tensor, rng: np.random.Generator) -> Tensor:
    """Unlinked pairs of active nodes, each equally likely, among few enough nodes to be quick to embed."""
    split, _ = sides(graph, active)
    sources = _some(active[:split], _MOST_LINKS, rng)
    targets = _some(active[split:], _MOST_LINKS, rng) if graph.bipartite else sources
    cells = len(sources) * len(targets)
    cell = torch.from_numpy(rng.choice(cells, min(cells, _MOST_PAIRS), replace=False))
    source, target = sources[cell // len(targets)], targets[cell % len(targets)]
    return torch.stack([source, target])[:, (source != target) & ~graph.has_links(source, target, time)]


def fit_odds(snapshots: list[Cases], prior: Tensor) -> Tensor:
    """Logistic regression with a ridge around ``prior``, by Newton's method. The latest snapshot comes first."""
    prior = prior.double()
    if not snapshots:
        return prior
    x, y, offset = map(torch.cat, zip(*snapshots, strict=True))
    weight = torch.cat([torch.full_like(each.y, _FADING**age) for age, each in enumerate(snapshots)])

    def loss(w: Tensor) -> Tensor:
        fit = F.binary_cross_entropy_with_logits(x @ w + offset, y, weight, reduction="sum")
        return fit + _RIDGE / 2 * (w - prior).square().sum()

    w, current = prior, loss(prior)
    for _ in range(_MOST_STEPS):
        p = (x @ w + offset).sigmoid()
        gradient = x.T @ (weight * (p - y)) + _RIDGE * (w - prior)
        step = torch.linalg.solve((x.T * (weight * p * (1 - p))) @ x + _RIDGE * torch.eye(len(w)), gradient)
        if gradient @ step < 1e-8:
            break
        while (trial := loss(w - step)) > current:
            step /= 2
        w, current = w - step, trial
    return w
