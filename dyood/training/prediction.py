"""Answers to queries: scores of pairs, classes of nodes, top links and embeddings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.graph import DynamicGraph, States
from dyood.data.queries import Queries
from dyood.errors import InputError
from dyood.methods.model import Model
from dyood.methods.protocols import Problem, Samples
from dyood.training.calibration import Calibrator, linked_before
from dyood.training.history import History
from dyood.training.metrics import check_scores, predicted_classes
from dyood.training.node_task import class_chances
from dyood.training.progress import counting_bar
from dyood.training.ranking import Ranker, Suggestions, known_partners
from dyood.training.scorer import Scorer, score

Columns = dict[str, NDArray[Any]]


class When(NamedTuple):
    """The period that each query asks about, and the snapshot whose state answers it: -1 before the first."""

    period: Tensor
    state: Tensor


class Predictor:
    """A model on a history. Each subclass says which states answer a query, and with which columns."""

    def __init__(self, model: Model, problem: Problem, history: History, batch_size: int) -> None:
        self.model, self.problem, self.history, self.batch_size = model, problem, history, batch_size

    def when(self, queries: Queries) -> When:
        raise NotImplementedError

    def predict(self, table: Any, at: Any) -> Columns:
        raise NotImplementedError

    def top_links(self, table: Any, at: Any, k: int, candidates: Any, repeats: bool, progress: bool) -> Columns:
        raise InputError("top links need a run of the link task, but this run classifies nodes")

    def embed(self, table: Any, at: Any) -> Columns:
        def embeddings(samples: Samples) -> Tensor:
            return Scorer(self.model, samples.graph, samples.states, self.batch_size).embed().cpu()[samples.rows[0]]

        history = self.history
        queries = history.dated(self._everyone(), at) if table is None else history.read(table, at, pairs=False)
        when = self.when(queries)
        z = {f"z{i}": column for i, column in enumerate(_answer(queries, when, embeddings).numpy().T)}
        return _extended(queries.columns, self._context(queries, when) | z)

    def _everyone(self) -> Queries:
        graph, schema = self.history.graph, self.history.schema
        queries = self.history.listed(torch.arange(graph.num_nodes), schema.node_id)
        if graph.num_sources is None:
            return queries
        side = np.where(np.arange(graph.num_nodes) < graph.num_sources, schema.source, schema.target).astype(object)
        return replace(queries, columns=_extended(queries.columns, {"side": side}))

    def _logits(self, samples: Samples) -> Tensor:
        logits = score(self.model, samples, self.batch_size)
        check_scores(logits.numpy())
        return logits

    def _context(self, queries: Queries, when: When) -> Columns:
        cold = (queries.graph.first_seen[queries.nodes] > when.state).any(0)
        return {"period": self.history.names(when.period), "cold": cold.numpy()}


class LinkPredictor(Predictor):
    def __init__(self, model: Model, problem: Problem, history: History, batch_size: int) -> None:
        super().__init__(model, problem, history, batch_size)
        self._calibrator = Calibrator(model, history.graph, batch_size)

    def when(self, queries: Queries) -> When:
        """A period that is unfinished or yet to come would look like a quiet one, so no state is read from it."""
        whole = self.history.whole
        period = torch.full_like(queries.nodes[0], whole) if queries.time is None else queries.time
        return When(period, period.clamp_max(whole) - 1)

    def predict(self, table: Any, at: Any) -> Columns:
        queries = self.history.read(table, at, pairs=True)
        when = self.when(queries)
        logits, repeat = _answer(queries, when, self._logits), _answer(queries, when, linked_before)
        chance = torch.empty(len(logits), dtype=torch.float64)
        for time in when.state.unique().tolist():
            rows, calibration = when.state == time, self._calibrator.before(time + 1)
            nodes, ends = queries.nodes[:, rows].unique(return_inverse=True)
            log_active = calibration.log_active(queries.graph, States(nodes, torch.full_like(nodes, time)))
            chance[rows] = calibration.log_chance(logits[rows], repeat[rows], log_active[ends].sum(0)).exp()
        return _extended(queries.columns, _link_scores(chance, logits) | self._context(queries, when))

    def top_links(self, table: Any, at: Any, k: int, candidates: Any, repeats: bool, progress: bool) -> Columns:
        history, schema = self.history, self.history.schema
        queries = self._known_sources(at) if table is None else history.read(table, at, pairs=False)
        targets = queries.nodes >= (queries.graph.num_sources or queries.graph.num_nodes)
        if (from_targets := bool(targets.any())) and not targets.all():
            raise InputError("top links need queries from one side of a bipartite graph; ask for each side in turn")
        given = None
        if candidates is not None:
            queries, given = history.with_candidates(queries, candidates, from_targets)

        graph, (nodes,), when, parts = queries.graph, queries.nodes, self.when(queries), []
        # Links of an unfinished period do not reach the scores, but they are no longer new.
        last = torch.full_like(nodes, graph.num_snapshots)
        known = last if queries.time is None else torch.minimum(queries.time, last)
        with counting_bar("ranking", int((known > 0).sum()), progress) as advance:
            for end in known[known > 0].unique().tolist():
                rows, time = (known == end).nonzero().flatten(), min(end, history.whole) - 1
                partners = known_partners(graph, time, from_targets) if given is None else given
                ranker = Ranker(self.model, graph, self._calibrator.before(time + 1), self.batch_size)
                for count, part in ranker.best(nodes[rows], partners, time, k, None if repeats else end, from_targets):
                    parts.append(part._replace(row=rows[part.row]))
                    advance(count)
        found = Suggestions.joined(parts)
        order = torch.argsort(found.row, stable=True)
        row, rank, partner, chance, logit = (column[order] for column in found)
        pairs = replace(queries, nodes=torch.stack([nodes[row], partner]))
        added = {
            schema.source if from_targets else schema.target: np.array(graph.node_ids, dtype=object)[partner.numpy()],
            "rank": rank.numpy() + 1,
        }
        added |= _link_scores(chance, logit) | self._context(pairs, When(when.period[row], when.state[row]))
        return _extended({name: column[row.numpy()] for name, column in queries.columns.items()}, added)

    def _known_sources(self, at: Any) -> Queries:
        history = self.history
        period = history.graph.num_snapshots if at is None else history.period_of(at)
        sources = known_partners(history.graph, period - 1, from_targets=True)
        return history.dated(history.listed(sources, history.schema.source), at)


class NodePredictor(Predictor):
    def when(self, queries: Queries) -> When:
        """Without a time, a node is read in the last whole period, unless its first link or a newer row came later."""
        graph, whole = queries.graph, self.history.whole
        last = graph.num_snapshots - 1
        recent = graph.first_seen >= whole
        if graph.features is not None:
            recent[graph.features.node[graph.features.time >= whole]] = True
        latest = torch.where(recent[queries.nodes[0]], last, whole - 1)
        if queries.time is None:
            return When(latest, latest)
        return When(queries.time, torch.minimum(queries.time, latest))

    def predict(self, table: Any, at: Any) -> Columns:
        queries, classes = self.history.read(table, at, pairs=False), self.problem.classes
        when = self.when(queries)
        logits = _answer(queries, when, self._logits).numpy()
        best, chances = predicted_classes(logits), class_chances(logits, self.problem)
        added = {"label": np.array(classes, dtype=object)[best], "score": chances[np.arange(len(best)), best]}
        added |= {f"p_{name}": column for name, column in zip(classes, chances.T, strict=True)}
        return _extended(queries.columns, added | self._context(queries, when))


PREDICTORS: dict[str, type[Predictor]] = {"link": LinkPredictor, "node": NodePredictor}


def _link_scores(chance: Tensor, logits: Tensor) -> Columns:
    return {"score": chance.numpy(), "if_active": logits.double().sigmoid().numpy()}


def _answer(queries: Queries, when: When, compute: Callable[[Samples], Tensor]) -> Tensor:
    graph, early = queries.graph, when.state < 0
    answers = compute(Samples.at(graph, queries.nodes, when.state.clamp_min(0)))
    if early.any():
        answers[early] = compute(Samples.at(_before_history(graph), queries.nodes[:, early], when.state[early] * 0))
    return answers


def _before_history(graph: DynamicGraph) -> DynamicGraph:
    """The same nodes with no links, and with no dated features."""
    features = graph.features
    if features is not None and features.time.any():
        features = replace(features, values=features.values[:0], node=features.node[:0], time=features.time[:0])
    return graph.replace(edge_index=graph.edge_index[:, :0], edge_time=graph.edge_time[:0], features=features)


def _extended(columns: Columns, added: Columns) -> Columns:
    """The columns, then the added ones. One whose name is taken moves aside to ``input_<name>``."""
    taken, kept = {name.lower() for name in added}, {}
    for name, column in columns.items():
        moved = name
        while moved.lower() in taken or (moved != name and moved in columns):
            moved = f"input_{moved}"
        kept[moved] = column
    return kept | added
