"""What a method is made of, and what the trainer hands to it.

An encoder embeds states, a head turns embeddings into logits, and an objective turns a batch into a loss. A task
supplies the samples. The keyword-only arguments of the three parts' constructors are the method's settings.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dyood.data.graph import DynamicGraph
from dyood.data.link_values import LinkInputs
from dyood.ops.integers import distinct, divide, take
from dyood.ops.resident import resident
from dyood.ops.states import States


@dataclass(frozen=True)
class Problem:
    """All that building a model needs to know of the data.

    Attributes:
        task: its name, such as "link" or "node".
        in_size: the number of input features.
        classes: the names of the classes that training saw; empty for links.
        ordered: whether a link's two ends play different parts, as in a directed or bipartite graph.
        repeats: how often training shows each label of each class; empty means once.
        directed: whether a link differs from its reverse.
        links: how the links' values and labels are read.
        standard: the training mean and deviation of a numeric label.
        earlier_labels: whether the nodes' earlier labels are inputs.
    """

    task: str
    in_size: int
    classes: tuple[str, ...] = ()
    ordered: bool = False
    repeats: tuple[int, ...] = ()
    directed: bool = False
    links: LinkInputs = field(default_factory=LinkInputs)
    standard: tuple[float, ...] = ()
    earlier_labels: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.links, dict):  # as JSON gives it back
            object.__setattr__(self, "links", LinkInputs.from_dict(self.links))
        object.__setattr__(self, "standard", tuple(self.standard))

    @property
    def outputs(self) -> int:
        return max(1, len(self.classes))


@dataclass(frozen=True, eq=False)
class Samples:
    """Links or nodes to predict. They are on the CPU, except in the batches of a ``capturable`` method.

    Attributes:
        states: the distinct states that they read. A link of snapshot t + 1 reads its ends at t.
        rows: ``[2, n]`` for links or ``[1, n]`` for nodes: positions in ``states``.
        target: ``[n]`` 0 or 1 as floats, or class indices; empty where it is unknown.
        environment: ``[n]`` groups from the user's column, if there is one.
        exact_time: ``[n]`` times, where a task predicts at exact times.
        facts: ``[n, ...]`` the head's ``features``, where they have been computed beforehand.
    """

    graph: DynamicGraph
    states: States
    rows: Tensor
    target: Tensor
    environment: Tensor | None = None
    exact_time: Tensor | None = None
    facts: Tensor | None = None

    @classmethod
    def at(cls, graph: DynamicGraph, nodes: Tensor, time: Tensor, target: Tensor | None = None) -> Samples:
        """Samples that read the ``[ends, n]`` nodes at the ``[n]`` snapshots."""
        keys, _, rows = distinct(time * graph.num_nodes + nodes)
        states = States(*divide(keys, graph.num_nodes)[::-1])  # in order of time
        return cls(graph, states, rows, torch.empty(0) if target is None else target)

    def __len__(self) -> int:
        return self.rows.shape[1]

    @property
    def nodes(self) -> Tensor:
        return take(self.states.node, self.rows.flatten()).view(self.rows.shape)

    @property
    def time(self) -> Tensor:
        """``[n]`` snapshot of each sample's states."""
        return take(self.states.time, self.rows[0])

    def to(self, device: torch.device) -> Samples:
        """On a device, but for times and facts. What stays the same between draws is uploaded only once."""
        if self.rows.device == self.states.node.device == device:
            return self
        rows, target = resident(self.rows, device), resident(self.target, device)
        groups = None if self.environment is None else resident(self.environment, device)
        return replace(self, states=self.states.to(device), rows=rows, target=target, environment=groups)

    def take(self, index: Tensor) -> Samples:
        """Some of the samples, with only the states that they read."""
        used, _, rows = distinct(self.rows[:, index])
        states = States(self.states.node[used], self.states.time[used])
        columns = (each if each is None else each[index] for each in (self.environment, self.exact_time, self.facts))
        return Samples(self.graph, states, rows, self.target[index], *columns)


class Plan(NamedTuple):
    """What an encoder needs for some states: the states whose features it reads, and its own index, on its device."""

    inputs: States
    work: Any


@dataclass(frozen=True, eq=False)
class Batch:
    """Samples made ready on the model's device: ``x`` for ``plan.inputs``, and the head's own ``features``.

    ``objective_plan`` is the result of :meth:`Objective.plan`, in the batches that a trainer makes.
    """

    samples: Samples
    plan: Plan
    x: Tensor
    rows: Tensor
    target: Tensor
    features: Tensor | None
    objective_plan: Any = None


class Encoding(NamedTuple):
    """``[states, width]`` embeddings, their variant patterns if any, and a ``[states]`` penalty such as a KL term."""

    z: Tensor
    variant: Tensor | None = None
    penalty: Tensor | None = None


class Block(Protocol):
    """Training samples that always read the same states. The first ``fixed`` are the same in every draw."""

    @property
    def varies(self) -> bool: ...

    @property
    def fixed(self) -> int: ...

    def draw(self, rng: np.random.Generator) -> Samples: ...


class Task(Protocol):
    """A task, as heads and objectives see it."""

    problem: Problem
    graph: DynamicGraph
    steps: range  # the snapshots whose states training reads

    def draw(self, rng: np.random.Generator) -> Samples:
        """An epoch's training samples. ``states`` and all shapes are the same every time."""


class Encoder(nn.Module):
    """Embeds states. Subclasses take ``(in_size, *, settings...)``, or ``(in_size, problem, *, settings...)``.

    A state's embedding may depend only on snapshots up to its own, and never on which other states were asked for.
    """

    width: int
    has_variant = False
    reads_link_weights = False  # True if its plan is plan_hops', and an edge of weight 0 there is as good as none
    capturable = False  # True if forward never reads from the device, so that a CUDA graph can replay it

    def plan(self, graph: DynamicGraph, states: States, device: torch.device) -> Plan:
        """Index the graph for these states. Full-batch training does this once."""
        raise NotImplementedError

    def forward(self, x: Tensor, plan: Plan) -> Encoding:
        """Embed the planned states, in their order. ``x`` has the scaled features of ``plan.inputs``."""
        raise NotImplementedError
