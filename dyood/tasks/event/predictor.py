"""Scores of pairs at exact times, and each node's likeliest links."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.stream import Integers, Stream, Times, exact_times, usual_gap
from dyood.data.tables.history import History
from dyood.data.tables.queries import Queries, read_queries
from dyood.errors import InputError
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.progress import counting_bar
from dyood.tasks.event.calibration import EventCalibrator
from dyood.tasks.event.scoring import View
from dyood.tasks.link.ranking import Suggestions
from dyood.tasks.predictor import Answers, Predictor, When, extended

_PAIRS_AT_ONCE = 1 << 19


class EventPredictor(Predictor):
    """A query without a time asks about the next moment: one usual gap after the latest link."""

    def __init__(self, model: Model, problem: Problem, history: History, batch_size: int) -> None:
        super().__init__(model, problem, history, batch_size)
        self._own = self._calibrator(history.graph)

    def _calibrator(self, graph: DynamicGraph) -> EventCalibrator:
        timeline = self.history.schema.timeline
        view = View(graph, timeline, getattr(self.model.head, "step", None))
        return EventCalibrator(self.model, view, timeline, self.batch_size)

    def _on(self, queries: Queries) -> EventCalibrator:
        return self._own if queries.graph is self.history.graph else self._calibrator(queries.graph)

    def _moment(self, at: Any) -> float:
        history, time = self.history, self._own.view.stream.time
        if at is None:
            if not len(time):
                raise InputError("the history has no links, so there is no next moment; give --at")
            return time[-1] + usual_gap(time)
        history.period_of(at)  # refuses what is no time
        ids, schema = history.graph.node_ids, replace(history.schema, source="source", target="target", time="time")
        row = {"source": [ids[0]], "target": [ids[-1]], "time": [str(at)]}
        moment = read_queries(row, schema, history.graph, pairs=True).exact_time
        assert moment is not None
        return float(moment)

    def _times(self, queries: Queries, at: Any) -> Times:
        if queries.exact_time is None:
            return np.full(queries.nodes.shape[1], self._moment(at))
        return queries.exact_time.numpy()

    def read(self, table: Any, at: Any) -> Queries:
        queries = super().read(table, at)
        return replace(queries, exact_time=torch.from_numpy(self._times(queries, at)))

    def when(self, queries: Queries) -> When:
        period = torch.from_numpy(self.history.schema.timeline.snapshots(self._times(queries, None)))
        return When(period, period.clamp_max(queries.graph.num_snapshots - 1))

    def earlier_events(self, query: Queries, when: When) -> Tensor:
        return exact_times(query.graph) < float(self._times(query, None)[0])

    def answers(self, queries: Queries, when: When) -> Answers:
        """On the inputs of ``queries.graph``, with the calibration of the history."""
        calibrator, pairs, time = self._on(queries), queries.nodes.numpy(), self._times(queries, None)
        if calibrator is not self._own:
            calibrator._weights = self._own._weights  # type: ignore[method-assign]
        logits = calibrator.view.logits(self.model, pairs, time, self.batch_size)
        return {"score": calibrator.log_odds(pairs, time, logits).sigmoid().numpy()}

    def predict(self, table: Any, at: Any) -> Answers:
        queries = self.history.read(table, at, pairs=True)
        calibrator, pairs, time = self._on(queries), queries.nodes.numpy(), self._times(queries, at)
        logits = calibrator.view.logits(self.model, pairs, time, self.batch_size)
        chance = calibrator.log_odds(pairs, time, logits).sigmoid()
        added = self._columns(calibrator.view.stream, pairs, time, chance, torch.from_numpy(logits))
        return extended(queries.columns, added)

    def _columns(self, stream: Stream, pairs: Integers, time: Times, chance: Tensor, logits: Tensor) -> Answers:
        period = self.history.names(torch.from_numpy(self.history.schema.timeline.snapshots(time)))
        cold = np.logical_or(*(stream.first_time[pairs] >= time))
        return {"score": chance.numpy(), "if_active": logits.double().sigmoid().numpy(), "period": period, "cold": cold}

    def top_links(self, table: Any, at: Any, k: int, candidates: Any, repeats: bool, progress: bool) -> Answers:
        history, schema = self.history, self.history.schema
        if table is None:
            sources = self._own.view.stream.known(self._moment(at), targets=False)
            queries = history.listed(torch.from_numpy(sources), schema.source)
        else:
            queries = history.read(table, at, pairs=False)
        targets = queries.nodes >= (queries.graph.num_sources or queries.graph.num_nodes)
        if (from_targets := bool(targets.any())) and not targets.all():
            raise InputError("top links need queries from one side of a bipartite graph; ask for each side in turn")
        given = None
        if candidates is not None:
            queries, given = history.with_candidates(queries, candidates, from_targets)

        calibrator, (nodes,), time, parts = self._on(queries), queries.nodes.numpy(), self._times(queries, at), []
        stream = calibrator.view.stream
        partners = stream.known(time.max(initial=-np.inf), not from_targets) if given is None else given.numpy()
        with counting_bar("ranking", len(nodes), progress) as advance:
            for rows in torch.arange(len(nodes)).split(max(1, _PAIRS_AT_ONCE // max(1, len(partners)))):
                pairs = np.stack(np.broadcast_arrays(nodes[rows.numpy(), None], partners))
                now = np.broadcast_to(time[rows.numpy(), None], pairs.shape[1:])
                allowed = (pairs[0] != pairs[1]) & ((stream.first_time[partners] < now) | (given is not None))
                pairs = pairs[::-1] if from_targets else pairs
                allowed &= repeats or stream.first_met(pairs) >= now
                logits, odds = np.zeros(allowed.shape, np.float32), np.full(allowed.shape, -np.inf)
                pairs, now = pairs[:, allowed], now[allowed]
                logits[allowed] = calibrator.view.logits(self.model, pairs, now, self.batch_size)
                odds[allowed] = calibrator.log_odds(pairs, now, logits[allowed]).numpy()
                best, position = torch.from_numpy(odds).topk(min(k, len(partners)))
                row, rank = best.isfinite().nonzero().T
                column = position[row, rank]
                partner, logit = torch.from_numpy(partners)[column], torch.from_numpy(logits)[row, column]
                parts.append(Suggestions(rows[row], rank, partner, best[row, rank].sigmoid(), logit))
                advance(len(rows))
        found = Suggestions.joined(parts)
        asked, chosen = found.row.numpy(), found.partner.numpy()
        added = {
            schema.source if from_targets else schema.target: np.array(queries.graph.node_ids, dtype=object)[chosen],
            "rank": found.rank.numpy() + 1,
        }
        added |= self._columns(stream, np.stack([nodes[asked], chosen]), time[asked], found.chance, found.logit)
        return extended({name: column[asked] for name, column in queries.columns.items()}, added)

    def embed(self, table: Any, at: Any, variant: bool = False) -> Answers:
        raise InputError("a run of --every event scores pairs, and has no embeddings; train with a step for those")
