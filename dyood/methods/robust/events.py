"""``robust`` at exact times: an MLP of what the earlier links say about a pair. ``docs/exact-times.md`` has more."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count
from dyood.data.graph import DynamicGraph
from dyood.data.stream import exact_times
from dyood.methods.rules.encoders import OwnFeatures
from dyood.methods.rules.events import cosine
from dyood.methods.settings import Setting
from dyood.model.model import Model
from dyood.model.protocols import Problem, Samples
from dyood.model.scaling import FeatureScaler
from dyood.ops.indexing import gather_rows
from dyood.ops.pair_facts import WALK_WEIGHTS
from dyood.tasks.event.heads import ExactHead

DEFAULTS: dict[str, Setting] = {"batch_size": 256, "epochs": 6, "patience": 2, "lr": 0.005}
_MEAN_SCALES = (0, 3, 5)  # the shortest gives about the last value
_MOST_VALUES, _TRAITS = 6, 16
_WALK_UNIT = 100  # walks are products of weights below 1
_FITTED_LINKS = 4096


class EventEncoder(OwnFeatures):
    """A node's scaled features, as of the last whole snapshot."""


class EventDecoder(ExactHead):
    """An MLP of a pair's facts, the means of its earlier links' values, and any features of its ends.

    Its first layer is sized by the data, in ``prepare`` or from saved weights. An undirected pair gets the mean of its
    two orders' logits.

    Args:
        hidden: the units of the first layer. The second has half as many.
    """

    value_map: Tensor
    centre: Tensor
    spread: Tensor
    featured: Tensor

    def __init__(self, problem: Problem, width: int, *, hidden: int = 64) -> None:
        super().__init__(problem, width)
        check_count(2, hidden=hidden)
        self.ordered = problem.ordered
        self.register_buffer("featured", torch.tensor(False))
        self.traits = nn.Linear(width, 2 * _TRAITS)
        self.from_traits = nn.Linear(3 * _TRAITS + 1, hidden, bias=False)
        self.rest = nn.Sequential(
            nn.ReLU(True), nn.Linear(hidden, hidden // 2), nn.ReLU(True), nn.Linear(hidden // 2, 1)
        )
        self._size_values(0)
        self._size_facts(1)

    def _size_values(self, values: int) -> None:
        self.value_scaler = FeatureScaler(values).to(self.scales.device)
        self.register_buffer("value_map", torch.eye(values, min(values, _MOST_VALUES), device=self.scales.device))

    def _size_facts(self, facts: int) -> None:
        self.from_facts = nn.Linear(facts, self.from_traits.out_features).to(self.scales.device)
        for name in ("centre", "spread"):
            self.register_buffer(name, torch.ones(facts, device=self.scales.device))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        if (values := len(state[f"{prefix}value_map"])) != len(self.value_map):
            self._size_values(values)
        if (facts := len(state[f"{prefix}centre"])) != len(self.centre):
            self._size_facts(facts)
        self.reads_states = bool(state[f"{prefix}featured"])
        super()._load_from_state_dict(state, prefix, *others)

    def prepare(self, model: Model, task: Any) -> None:
        super().prepare(model, task)
        graph, stream, links = task.graph, task.stream, task.training_links
        self.reads_states = graph.features is not None
        self.featured.fill_(self.reads_states)
        if graph.events.values is not None:
            values = graph.events.values[exact_times(graph) <= stream.time[links[-1]]].to(self.scales.device)
            self._size_values(values.shape[1])
            self.value_scaler.fit(values)
            if values.shape[1] > _MOST_VALUES:  # their leading principal components
                scaled = self.value_scaler(values).double()
                self.value_map.copy_(torch.linalg.eigh(scaled.T @ scaled)[1][:, -_MOST_VALUES:])
        links = links[:: 1 + len(links) // _FITTED_LINKS]
        pairs, time = torch.from_numpy(stream.ends[:, links]), torch.from_numpy(stream.time[links])
        others = torch.stack([pairs[0], pairs[1, torch.randperm(len(links))]])
        facts = self._unscaled(graph, torch.cat([pairs, others], 1), time.repeat(2))
        self._size_facts(facts.shape[1])
        deviation, mean = torch.std_mean(facts, 0)
        self.centre.copy_(mean)
        # No weight can learn the meaning of a fact that was constant in training.
        self.spread.copy_(torch.where(deviation > 0, 1 / deviation.clamp_min(0.25), 0))

    def _unscaled(self, graph: DynamicGraph, pairs: Tensor, time: Tensor) -> Tensor:
        facts, last = self.facts(graph, pairs, time)
        facts[:, -2 * WALK_WEIGHTS :] *= _WALK_UNIT
        facts = facts.add_(1).log_()
        if not len(self.value_map):
            return facts
        means = self.remembered(graph, "means", lambda: self._means(graph))
        return torch.cat([facts, gather_rows(means, last.flatten() + 1).view(len(last), -1)], dim=1)

    def _means(self, graph: DynamicGraph) -> Tensor:
        """The decayed means of the values at each entry of the index, after a row of zeros for "no link"."""
        values, index = graph.events.values, self.index(graph)
        if values is None:
            values = torch.full((len(graph.events.edge_time), len(self.value_map)), torch.nan)
        scaled = self.value_scaler(values.to(self.scales.device))
        # Column by column, since a product of matrices may round a row differently as more links follow it.
        mapped = sum(column[:, None] * row for column, row in zip(scaled.T, self.value_map, strict=True))
        assert isinstance(mapped, Tensor)
        return F.pad(torch.cat([index.decayed_means(mapped, scale) for scale in _MEAN_SCALES], dim=1), (0, 0, 1, 0))

    def describe(self, graph: DynamicGraph, pairs: Tensor, time: Tensor) -> Tensor:
        return self._unscaled(graph, pairs, time).sub_(self.centre).mul_(self.spread)[:, None]

    def features(self, samples: Samples) -> Tensor:
        assert samples.exact_time is not None
        orders = [samples.nodes] if self.ordered else [samples.nodes, samples.nodes.flip(0)]
        facts = [self.describe(samples.graph, pairs, samples.exact_time) for pairs in orders]
        return facts[0] if self.ordered else torch.cat(facts, dim=1)

    def forward(self, z: Tensor, rows: Tensor, features: Tensor | None) -> Tensor:
        """``features`` is ``[n, orders, F]``, or in training ``[n, pairs, 1, F]`` with two ``rows`` for each pair."""
        assert features is not None
        hidden = self.from_facts(features.to(z.dtype))
        if self.reads_states:
            ends = rows.view(2, -1, rows.shape[1]).transpose(1, 2).flatten(1)
            orders = [self._compare(z, each) for each in (ends, ends.flip(0))[: features.shape[-2]]]
            hidden = hidden + self.from_traits(torch.stack(orders, dim=1)).view_as(hidden)
        return self.rest(hidden)[..., 0].mean(-1)

    def _compare(self, z: Tensor, ends: Tensor) -> Tensor:
        as_source, as_target = self.traits(z).chunk(2, dim=1)
        source, target = gather_rows(as_source, ends[0]), gather_rows(as_target, ends[1])
        return torch.cat([source, target, source * target, 3 * cosine(z, ends)[:, None]], dim=1)
