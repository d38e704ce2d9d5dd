"""Answers to queries."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.tables.history import History
from dyood.data.tables.queries import Queries
from dyood.errors import InputError
from dyood.model.model import Model
from dyood.model.protocols import Problem, Samples
from dyood.ops.states import States
from dyood.registry import TASKS
from dyood.tasks.embeddings import Embeddings
from dyood.tasks.metrics import check_scores

Answers = dict[str, NDArray[Any]]
_FEWEST_MISSES, _LINKS_PER_MISS = 4, 4096


class When(NamedTuple):
    """The period that each query asks about, and the snapshot whose state answers it: -1 before the first."""

    period: Tensor
    state: Tensor


class Predictor:
    """A model on a history. It answers with the ``columns`` of the model's task."""

    def __init__(self, model: Model, problem: Problem, history: History, batch_size: int) -> None:
        self.model, self.problem, self.history, self.batch_size = model, problem, history, batch_size
        self.task, self.embeddings = TASKS[problem.task], Embeddings(model, history.graph, batch_size)
        self._misses = 0

    def inherit(self, earlier: Self) -> None:
        """Take over what still holds of the same model's work on an earlier history."""
        self.history.inherit(earlier.history)
        self.embeddings.inherit(earlier.embeddings)

    def when(self, queries: Queries) -> When:
        """A period that is unfinished or yet to come would look like a quiet one, so no later one is predicted from it.

        Without a lag or a time, a node is read in the last whole period, unless its first link or a newer row is later.
        """
        graph, whole, lag = queries.graph, self.history.whole, self.task.lag
        latest = torch.full_like(queries.nodes[0], whole - 1)
        if lag == 0 and whole < graph.num_snapshots:
            recent = graph.first_seen >= whole
            if graph.features is not None:
                recent[graph.features.node[graph.features.time >= whole]] = True
            latest[recent[queries.nodes].any(0)] = graph.num_snapshots - 1
        period = latest + lag if queries.time is None else queries.time
        return When(period, torch.minimum(period - lag, latest))

    def read(self, table: Any, at: Any) -> Queries:
        return self.history.read(table, at, pairs=self.task.ends == 2)

    def earlier_events(self, query: Queries, when: When) -> Tensor:
        """Which of the graph's events the answer to one query may rest on."""
        return query.graph.events.edge_time <= when.state

    def predict(self, table: Any, at: Any) -> Answers:
        queries = self.read(table, at)
        when = self.when(queries)
        return extended(queries.columns, self.answers(queries, when) | self._context(queries, when))

    def answers(self, queries: Queries, when: When) -> Answers:
        """The task's columns. Explanations call this with changed copies of the history as ``queries.graph``."""
        return self.task.columns(answer(queries, when, self._logits), self.problem)

    def top_links(self, table: Any, at: Any, k: int, candidates: Any, repeats: bool, progress: bool) -> Answers:
        raise InputError(f"top links need a run of the link task, but this run is of the {self.problem.task} task")

    def embed(self, table: Any, at: Any, variant: bool = False) -> Answers:
        def embeddings(samples: Samples) -> Tensor:
            if variant:
                return _variant_patterns(self.model, samples, self.batch_size)[samples.rows[0]]
            return self.embeddings.on(samples.graph).of(samples.states).cpu()[samples.rows[0]]

        history = self.history
        queries = history.dated(self._everyone(), at) if table is None else history.read(table, at, pairs=False)
        when = self.when(queries)
        letter = "v" if variant else "z"
        z = {f"{letter}{i}": column for i, column in enumerate(answer(queries, when, embeddings).numpy().T)}
        return extended(queries.columns, self._context(queries, when) | z)

    def _everyone(self) -> Queries:
        graph, schema = self.history.graph, self.history.schema
        queries = self.history.listed(torch.arange(graph.num_nodes), schema.node_id)
        if graph.num_sources is None:
            return queries
        side = np.where(np.arange(graph.num_nodes) < graph.num_sources, schema.source, schema.target).astype(object)
        return replace(queries, columns=extended(queries.columns, {"side": side}))

    def _logits(self, samples: Samples) -> Tensor:
        if samples.graph is self.history.graph and not self.embeddings.has(samples.states):
            self._count_miss()
        logits = self.embeddings.on(samples.graph).logits(samples)
        check_scores(logits.numpy())
        return logits

    def _count_miss(self) -> None:
        """Once the calls that had to embed have cost about as much as embedding every node would, that is done."""
        graph, self._misses = self.history.graph, self._misses + 1
        if self._misses == _FEWEST_MISSES + graph.num_links // _LINKS_PER_MISS:
            nodes = torch.arange(graph.num_nodes)
            self.embeddings.of(States(nodes, torch.full_like(nodes, self.history.whole - 1)))

    def _context(self, queries: Queries, when: When) -> Answers:
        cold = (queries.graph.first_seen[queries.nodes] > when.state).any(0)
        return {"period": self.history.names(when.period), "cold": cold.numpy()}


def answer(queries: Queries, when: When, compute: Callable[[Samples], Tensor]) -> Tensor:
    graph, early = queries.graph, when.state < 0
    answers = compute(Samples.at(graph, queries.nodes, when.state.clamp_min(0)))
    if early.any():
        answers[early] = compute(Samples.at(_before_history(graph), queries.nodes[:, early], when.state[early] * 0))
    return answers


@torch.no_grad()
def _variant_patterns(model: Model, samples: Samples, batch_size: int) -> Tensor:
    patterns = []
    for part in zip(*(each.split(batch_size or len(each) + 1) for each in samples.states), strict=True):
        if (variant := model.encoder(*model.plan(samples.graph, States(*part))).variant) is None:
            raise InputError("this run's encoder has no variant patterns; those of idida, dida and robust have")
        patterns.append(variant.cpu())
    return torch.cat(patterns)


def _before_history(graph: DynamicGraph) -> DynamicGraph:
    """The same nodes with no links, and with no dated features."""
    features = graph.features
    if features is not None and features.time.any():
        features = replace(features, values=features.values[:0], node=features.node[:0], time=features.time[:0])
    return graph.replace(edge_index=graph.edge_index[:, :0], edge_time=graph.edge_time[:0], features=features)


def extended(columns: Answers, added: Answers) -> Answers:
    """The columns, then the added ones. One whose name is taken moves aside to ``input_<name>``."""
    taken, kept = {name.lower() for name in added}, {}
    for name, column in columns.items():
        moved = name
        while moved.lower() in taken or (moved != name and moved in columns):
            moved = f"input_{moved}"
        kept[moved] = column
    return kept | added
