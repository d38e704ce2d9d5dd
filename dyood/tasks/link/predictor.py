"""Calibrated scores of pairs, and each node's likeliest links."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dyood.data.tables.history import History
from dyood.data.tables.queries import Queries
from dyood.errors import InputError
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.ops.states import States
from dyood.progress import counting_bar
from dyood.tasks.link.calibration import Calibrator, linked_before
from dyood.tasks.link.ranking import Ranker, Suggestions, known_partners
from dyood.tasks.predictor import Answers, Predictor, When, answer, extended


class LinkPredictor(Predictor):
    def __init__(self, model: Model, problem: Problem, history: History, batch_size: int) -> None:
        super().__init__(model, problem, history, batch_size)
        self._calibrator = Calibrator(model, history.graph, batch_size)
        self._calibrator.embeddings = self.embeddings

    def inherit(self, earlier: Self) -> None:
        super().inherit(earlier)
        self._calibrator.inherit(earlier._calibrator)

    def answers(self, queries: Queries, when: When) -> Answers:
        logits, repeat = answer(queries, when, self._logits), answer(queries, when, linked_before)
        chance = torch.empty(len(logits), dtype=torch.float64)
        for time in when.state.unique().tolist():
            rows, calibration = when.state == time, self._calibrator.before(time + 1)
            nodes, ends = queries.nodes[:, rows].unique(return_inverse=True)
            log_active = calibration.log_active(queries.graph, States(nodes, torch.full_like(nodes, time)))
            chance[rows] = calibration.log_chance(logits[rows], repeat[rows], log_active[ends].sum(0)).exp()
        return _link_scores(chance, logits)

    def top_links(self, table: Any, at: Any, k: int, candidates: Any, repeats: bool, progress: bool) -> Answers:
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
        embeddings = self.embeddings.on(graph)
        with counting_bar("ranking", int((known > 0).sum()), progress) as advance:
            for end in known[known > 0].unique().tolist():
                rows, time = (known == end).nonzero().flatten(), min(end, history.whole) - 1
                partners = known_partners(graph, time, from_targets) if given is None else given
                ranker = Ranker(self.model, graph, self._calibrator.before(time + 1), embeddings=embeddings)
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
        return extended({name: column[row.numpy()] for name, column in queries.columns.items()}, added)

    def _known_sources(self, at: Any) -> Queries:
        history = self.history
        period = history.graph.num_snapshots if at is None else history.period_of(at)
        sources = known_partners(history.graph, period - 1, from_targets=True)
        return history.dated(history.listed(sources, history.schema.source), at)


def _link_scores(chance: Tensor, logits: Tensor) -> Answers:
    return {"score": chance.numpy(), "if_active": logits.double().sigmoid().numpy()}
