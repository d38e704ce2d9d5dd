"""From a logit at an exact time to the chance that the pair links within one step of the timeline.

One logistic regression is fitted on the last steps before a query's period, so nothing is stored with a run.
"""

import numpy as np
import torch
from torch import Tensor

from dyood.data.stream import Integers, Stream, Times
from dyood.data.timeline import Timeline
from dyood.model.model import Model
from dyood.tasks.event.scoring import View
from dyood.tasks.link.calibration import Cases, fit_odds

_STEPS, _MOST_LINKS, _PAIRS = 4, 2048, 8192
_WINDOWS = np.array([1 / 16, 1, 16])  # in steps: a source's links within these say how likely it is to link at all
_SEED = 6


class EventCalibrator:
    def __init__(self, model: Model, view: View, timeline: Timeline, batch_size: int) -> None:
        self.model, self.view, self.timeline, self.batch_size = model, view, timeline, batch_size
        self._fitted: dict[int, Tensor] = {}
        stream = view.stream
        self._keys = np.sort((stream.ends * (len(stream.time) + 1) + np.arange(len(stream.time))).ravel())

    def log_odds(self, pairs: Integers, time: Times, logits: np.ndarray) -> Tensor:
        x, period = self._inputs(pairs, time, logits), self.timeline.snapshots(time)
        odds = x.new_empty(len(x))
        for each in np.unique(period).tolist():
            rows = torch.from_numpy(period == each)
            odds[rows] = (x[rows] * self._weights(each)).sum(1)
        return odds

    def _inputs(self, pairs: Integers, time: Times, logits: np.ndarray) -> Tensor:
        stream, repeat = self.view.stream, self.view.stream.first_met(pairs) < time
        activity = np.sum([self._activity(stream, end, time) for end in (pairs[:1] if stream.ordered else pairs)], 0)
        return torch.from_numpy(np.column_stack([logits, np.ones(len(time)), repeat, logits * repeat, activity]))

    def _activity(self, stream: Stream, node: Integers, time: Times) -> np.ndarray:
        moments, moment = np.unique(time, return_inverse=True)
        asked, row = np.unique(node * len(moments) + moment, return_inverse=True)
        node, moment = np.divmod(asked, max(1, len(moments)))
        bounds = stream.before(moments[:, None] - np.append(0, _WINDOWS) * self.timeline.duration)
        links = np.searchsorted(self._keys, node[:, None] * (len(stream.time) + 1) + bounds[moment])
        return np.log1p(links[:, :1] - links[:, 1:])[row]

    def _weights(self, period: int) -> Tensor:
        stream = self.view.stream
        stop = int(np.searchsorted(stream.snapshot, period))
        if stop not in self._fitted:
            cases, end = list[Cases](), stop
            while end and len(cases) < _STEPS:
                last = stream.time[end - 1]
                begin = min(np.searchsorted(stream.time, last - self.timeline.duration, "right"), stream.before(last))
                cases += [self._cases(begin, end)] if begin else []
                end = begin
            prior = torch.zeros(4 + len(_WINDOWS))
            prior[0], prior[1] = 1, -np.log1p(len(stream.seen_as(1, stop)))
            self._fitted[stop] = fit_odds(cases, prior)
        return self._fitted[stop]

    def _cases(self, begin: int, end: int) -> Cases:
        """Pairs of nodes that are known just before link ``begin``, and whether they are among those up to ``end``."""
        stream, rng, now = self.view.stream, np.random.default_rng((_SEED, begin)), self.view.stream.time[begin]
        keys = np.unique(stream.keys(stream.ends[:, begin:end]))
        linked = np.stack(np.divmod(keys, stream.num_nodes))
        linked = linked[:, (stream.first_time[linked] < now).all(0)]
        sources, targets = stream.known(now, targets=False), stream.known(now, targets=True)
        free = np.stack([rng.choice(sources, _PAIRS), rng.choice(targets, _PAIRS)])
        free = free[:, (free[0] != free[1]) & ~np.isin(stream.keys(free), keys)]
        some = linked[:, rng.permutation(linked.shape[1])[:_MOST_LINKS]]
        link_rate = max(1, some.shape[1]) / max(1, linked.shape[1])
        free_rate = _PAIRS / (len(sources) * len(targets)) * (1 if stream.ordered else 2)
        pairs = np.concatenate([some, free], axis=1)
        time = np.full(pairs.shape[1], now)
        x = self._inputs(pairs, time, self.view.logits(self.model, pairs, time, self.batch_size))
        y = (torch.arange(len(x)) < some.shape[1]).double()
        return Cases(x, y, torch.full_like(y, np.log(link_rate / free_rate)))
