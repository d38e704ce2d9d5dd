"""The encoder of ``robust``: a node's own features, untouched by the graph, beside traits learnt from its history."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.checks import check_count, check_share
from dyood.data.activity import MOST_FEATURES
from dyood.data.graph import DynamicGraph
from dyood.data.link_values import LinkInputs
from dyood.errors import InputError
from dyood.model.blocks.attention_encoder import AttentionEncoder
from dyood.model.protocols import Encoder, Encoding, Plan, Problem
from dyood.ops.linear import NarrowLinear
from dyood.ops.perceptron import perceptron
from dyood.ops.state_inputs import state_inputs
from dyood.ops.states import States

TRAITS = 16
_CONTEXT = MOST_FEATURES + 2  # graphs with fewer activity features are padded
_PARTNER_GAIN = 0.3  # the attention starts as a small correction
_FIRST_RELEVANCE = 2.0  # a logit: features start near their ceiling, so training can mute one but hardly favour one


class _Work(NamedTuple):
    attention: Plan
    activity: Tensor
    states: int
    past: Tensor  # the facts of the states' link labels, then of their link values


class _Traits(nn.Sequential):
    def __init__(self, inputs: int) -> None:
        super().__init__(nn.Linear(inputs, 2 * TRAITS), nn.ReLU(), nn.Linear(2 * TRAITS, TRAITS))

    def forward(self, x: Tensor) -> Tensor:
        return perceptron(x, *self.parameters())


class RobustEncoder(Encoder):
    """Embeds a state as ``[relevance * x, traits]``, of ``in_size + TRAITS`` columns.

    The first part learns one weight per feature and no rotation, because a learnt rotation fits the training categories
    and scores worse on others. The traits are an MLP of the node's activity and of the length of ``x``, plus I-DIDA's
    attention over its partners' features and activity.

    Where links have values, the traits also read their faded means. Those of the links' labels stand between the two
    parts as well, so that a head can repeat them.

    Args:
        width, heads, layers, window, max_neighbors: of the attention. ``layers=0`` leaves it out.
        dropout: the share of the features that is hidden from the attention in training.
        activity: whether the traits read :class:`~dyood.data.activity.ActivityFeatures` beside the given features.
        relevance: whether the features' weights are learnt.
        relevance_rate: how many times faster than the rest they learn.
    """

    capturable = True

    def __init__(
        self,
        in_size: int,
        problem: Problem | None = None,
        *,
        width: int = 16,
        heads: int = 4,
        layers: int = 1,
        dropout: float = 0.5,
        activity: bool = True,
        relevance: bool = True,
        relevance_rate: float = 1.0,
        window: int = 0,
        max_neighbors: int = 0,
    ) -> None:
        super().__init__()
        check_count(0, layers=layers)
        check_share(dropout=dropout)
        self._links, ways = (problem.links, 1 + problem.directed) if problem else (LinkInputs(), 1)
        self._shown = self._links.label_facts(ways, of_nodes=True)
        self.width, self.has_variant = in_size + self._shown + TRAITS, layers > 0
        self.dropout, self.activity = dropout, activity
        if relevance_rate <= 0:
            raise InputError(f"relevance_rate must be positive, got {relevance_rate}")
        self.relevance_rate = relevance_rate
        self.relevance = nn.Parameter(torch.full((in_size,), _FIRST_RELEVANCE / relevance_rate), relevance)
        self.own_traits = _Traits(_CONTEXT)
        past = self._shown + bool(self._links.values) * self._links.value_facts(ways)
        self.past_traits = _Traits(past) if past else None
        self.attention = None
        if layers:
            self.attention = AttentionEncoder(
                in_size + _CONTEXT,
                problem,
                width=width,
                heads=heads,
                layers=layers,
                time_size=0,
                window=window,
                max_neighbors=max_neighbors,
            )
            self.partner_traits = NarrowLinear(2 * width, TRAITS, bias=False)

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        states = states.to(device)
        plan = Plan(states, None) if self.attention is None else self.attention.plan(graph, states, device)
        activity = torch.zeros(len(plan.inputs.node), MOST_FEATURES, device=device)
        if self.activity:
            activity[:, : len(graph.activity.names)] = graph.activity.at(*plan.inputs)
        past = [torch.empty(len(states.node), 0, device=device)]
        if self._links.labels:
            past.append(self._links.of(graph).node_labels(states).flatten(1))
        if self._links.values:
            past.append(self._links.of(graph).node_values(states).flatten(1))
        return Plan(plan.inputs, _Work(plan, activity, len(states.node), torch.cat(past, 1)))

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        attention_plan, activity, states, past = plan.work
        # The scaler turns missing features into zeros, so a length of 0 marks them.
        inputs = state_inputs(x, activity, self.dropout * self.training)
        traits, variant = self.own_traits(inputs[:states, -_CONTEXT:].contiguous()), None
        if self.past_traits is not None:
            traits = traits + self.past_traits(past)
        if self.attention is not None:
            invariant, variant, _ = self.attention(inputs, attention_plan)
            traits = traits.add(self.partner_traits(torch.cat([invariant, variant], dim=1)), alpha=_PARTNER_GAIN)
            variant = F.pad(variant, (0, self.width - variant.shape[1]))
        # Scaled so that an inner product is about four times the cosine, whatever the number of features.
        weight = (self.relevance_rate * self.relevance).sigmoid() * (2 / x.shape[1] ** 0.5)
        return Encoding(torch.cat([x[:states] * weight, past[:, : self._shown], traits], dim=1), variant)
