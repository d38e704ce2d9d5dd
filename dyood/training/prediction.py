"""Answers to queries: scores of pairs, classes of nodes, top new links and embeddings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.queries import Queries
from dyood.data.schema import Schema
from dyood.errors import InputError
from dyood.methods.model import Model
from dyood.methods.protocols import Problem, Samples
from dyood.training.metrics import check_scores
from dyood.training.scorer import Scorer, score

Columns = dict[str, NDArray[Any]]
_PAIRS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Predictor:
    model: Model
    problem: Problem
    schema: Schema
    batch_size: int

    def score_links(self, queries: Queries) -> Columns:
        logits = self._answer(queries, self._logits)
        return _extended(queries.columns, score=logits.double().sigmoid().numpy(), cold=self._cold(queries))

    def classify(self, queries: Queries) -> Columns:
        probability, best = self._answer(queries, self._logits).double().softmax(1).max(1)
        label = np.array(self.problem.classes, dtype=object)[best.numpy()]
        return _extended(queries.columns, label=label, score=probability.numpy(), cold=self._cold(queries))

    def embed(self, queries: Queries) -> Columns:
        def embeddings(samples: Samples) -> Tensor:
            return Scorer(self.model, samples.graph, samples.states, self.batch_size).embed().cpu()[samples.rows[0]]

        z = self._answer(queries, embeddings).numpy()
        return _extended(queries.columns, cold=self._cold(queries), **{f"z{i}": column for i, column in enumerate(z.T)})

    def embed_all(self, graph: DynamicGraph) -> Columns:
        columns: Columns = {self.schema.node_id: np.array(graph.node_ids, dtype=object)}
        if graph.num_sources is not None:
            sides = np.array([self.schema.source, self.schema.target], dtype=object)
            columns = _extended(columns, side=sides[(np.arange(graph.num_nodes) >= graph.num_sources).astype(int)])
        return self.embed(Queries(graph=graph, nodes=torch.arange(graph.num_nodes)[None], time=None, columns=columns))

    def top_links(self, queries: Queries, k: int) -> Columns:
        graph, (nodes,), time = self._reaching(queries), queries.nodes, self._state_time(queries)
        from_targets = graph.num_sources is not None and bool((nodes >= graph.num_sources).any())
        if from_targets and nodes.min() < (graph.num_sources or 0):
            raise InputError("top links need queries from one side of a bipartite graph; ask for each side in turn")
        found: list[tuple[Tensor, ...]] = [(torch.empty(0, dtype=torch.int64),) * 3 + (torch.empty(0),)]
        for snapshot in time[time >= 0].unique().tolist():
            rows = (time == snapshot).nonzero().flatten()
            found += [(rows[at], *rest) for at, *rest in self._best(graph, nodes[rows], snapshot, k, from_targets)]
        row, rank, partner, logit = map(torch.cat, zip(*found, strict=True))
        order = torch.argsort(row, stable=True).numpy()
        kept = {name: column[row.numpy()[order]] for name, column in queries.columns.items()}
        partner_column = self.schema.source if from_targets else self.schema.target
        added = {
            partner_column: np.array(graph.node_ids, dtype=object)[partner.numpy()],
            "rank": rank.numpy() + 1,
            "score": logit.double().sigmoid().numpy(),
            "cold": self._cold(queries)[row.numpy()],
        }
        return _extended(kept, **{name: column[order] for name, column in added.items()})

    def _best(
        self, graph: DynamicGraph, nodes: Tensor, time: int, k: int, from_targets: bool
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """(position in ``nodes``, rank, partner, logit) of the best new links, for a few nodes at a time."""
        candidates = (graph.first_seen <= time).nonzero().flatten()
        if graph.num_sources is not None:
            candidates = candidates[(candidates < graph.num_sources) == from_targets]
        both = torch.cat([candidates, nodes])
        samples = Samples.at(graph, both[None], torch.full_like(both, time))
        candidate_rows, node_rows = samples.rows[0].split([len(candidates), len(nodes)])
        scorer = Scorer(self.model, graph, samples.states, self.batch_size)
        z, past = scorer.embed(), graph.edge_index[:, : graph.ptr[time + 1]]
        past = past if graph.directed else torch.cat([past, past.flip(0)], dim=1)
        past = past[:, torch.isin(past[0], nodes)]
        for chunk in torch.arange(len(nodes)).split(max(1, _PAIRS_AT_ONCE // max(1, len(candidates)))):
            pairs = torch.cartesian_prod(node_rows[chunk], candidate_rows).T
            logits = scorer.logits(replace(samples, rows=pairs.flip(0) if from_targets else pairs), z)
            check_scores(logits.numpy())
            logits = logits.view(len(chunk), len(candidates))
            owner, link = (nodes[chunk, None] == past[0]).nonzero().T
            logits[owner, torch.searchsorted(candidates, past[1, link])] = -torch.inf
            logits[nodes[chunk, None] == candidates] = -torch.inf
            best, position = logits.topk(min(k, len(candidates)))
            at, rank = best.isfinite().nonzero().T
            yield chunk[at], rank, candidates[position[at, rank]], best[at, rank]

    def _logits(self, samples: Samples) -> Tensor:
        logits = score(self.model, samples, self.batch_size)
        check_scores(logits.numpy())
        return logits

    def _answer(self, queries: Queries, compute: Callable[[Samples], Tensor]) -> Tensor:
        graph, time = self._reaching(queries), self._state_time(queries)
        early = time < 0
        answers = compute(Samples.at(graph, queries.nodes, time.clamp_min(0)))
        if early.any():
            answers[early] = compute(Samples.at(_before_history(graph), queries.nodes[:, early], time[early] * 0))
        return answers

    def _state_time(self, queries: Queries) -> Tensor:
        """The snapshot whose state answers each query; negative before the first."""
        if queries.time is None:
            return torch.full_like(queries.nodes[0], queries.graph.num_snapshots - 1)
        return queries.time - int(self.problem.task == "link")

    def _reaching(self, queries: Queries) -> DynamicGraph:
        """The graph, with empty snapshots added up to the latest query."""
        graph, time = queries.graph, self._state_time(queries)
        needed = int(time.max()) + 1 if len(time) else 0
        return graph if needed <= graph.num_snapshots else graph.replace(num_snapshots=needed)

    def _cold(self, queries: Queries) -> NDArray[np.bool_]:
        return (queries.graph.first_seen[queries.nodes] > self._state_time(queries)).any(0).numpy()


def _before_history(graph: DynamicGraph) -> DynamicGraph:
    """The same nodes with no links, and with no dated features."""
    features = graph.features
    if features is not None and features.time.any():
        features = replace(features, values=features.values[:0], node=features.node[:0], time=features.time[:0])
    return graph.replace(edge_index=graph.edge_index[:, :0], edge_time=graph.edge_time[:0], features=features)


def _extended(columns: Columns, /, **added: NDArray[Any]) -> Columns:
    """The columns, then the added ones. One whose name is taken moves aside to ``input_<name>``."""
    taken, kept = {name.lower() for name in added}, {}
    for name, column in columns.items():
        moved = name
        while moved.lower() in taken or (moved != name and moved in columns):
            moved = f"input_{moved}"
        kept[moved] = column
    return kept | added
