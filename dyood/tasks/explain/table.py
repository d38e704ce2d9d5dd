"""The table of reasons that ``explain`` returns. docs/serving.md describes its columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.errors import InputError
from dyood.ops.integers import search
from dyood.progress import counting_bar
from dyood.tasks.explain.attention import neighbours_of
from dyood.tasks.explain.effects import Case, some_queries
from dyood.tasks.predictor import Answers, Predictor, When, extended

Row = dict[str, Any]
_ALWAYS = ("kind", "end", "node", "partner", "linked_in", "feature", "rank", "effect")
_SOMETIMES = ("direction", "invariant", "variant", "environment")
_NUMBERS = ("effect", "invariant", "variant")


def explanations(
    predictor: Predictor, table: Any, at: Any, top: int, centroids: Tensor | None, progress: bool
) -> Answers:
    """``centroids`` are those of the environments that the objective inferred, if it did."""
    history = predictor.history
    queries = predictor.read(table, at)
    graph, when = queries.graph, predictor.when(queries)
    answers = predictor.answers(queries, when)
    link_of_event = search(graph.keys, graph.keys_of(graph.events))
    rows: list[Row] = []
    with counting_bar("explaining", len(when.state), progress) as advance:
        for index in torch.arange(len(when.state))[:, None]:
            query, own = some_queries(queries, index), When(*(each[index] for each in when))
            column = _explained_column(answers, int(index))
            # The value is computed alone, as those without a cause are, so that rounding does not pass for an effect.
            value = float(predictor.answers(query, own)[column][0])
            reasons = _reasons(Case(predictor, query, own, column, value, link_of_event), top, centroids)
            rows += ({"query": int(index), "explained": column, "answer": value} | each for each in reasons)
            advance(1)

    def cells(name: str) -> Any:
        if name in (*_NUMBERS, "answer"):
            return np.array([row.get(name, np.nan) for row in rows], float)
        return np.array([row.get(name) for row in rows], object)

    asked = cells("query").astype(int)
    added = {"query": asked + 1, "period": history.names(when.period)[asked]}
    present = (name for name in _SOMETIMES if any(name in row for row in rows))
    added |= {name: cells(name) for name in ("explained", "answer", *_ALWAYS, *present)}
    return extended({name: column[asked] for name, column in queries.columns.items()}, added)


def _explained_column(answers: Answers, row: int) -> str:
    """The chance of the predicted class, which stays that class if the prediction tips; or else the first number."""
    if "label" in answers and (chance := f"p_{answers['label'][row]}") in answers:
        return chance
    numbers = [name for name, column in answers.items() if column.dtype.kind == "f"]
    if not numbers:
        raise InputError(f"this task predicts no number to explain, but only {', '.join(answers)}")
    return numbers[0]


def _reasons(case: Case, top: int, centroids: Tensor | None) -> Iterator[Row]:
    history, graph, time = case.predictor.history, case.query.graph, int(case.when.state)
    nodes, ids, schema = case.query.nodes[:, 0].tolist(), graph.node_ids, history.schema
    roles = [schema.source, schema.target] if len(nodes) == 2 else [schema.node_id]
    ends = [{"end": role, "node": ids[node]} for role, node in zip(roles, nodes, strict=True)]
    periods = history.names(torch.arange(graph.num_snapshots))
    around = [neighbours_of(case.predictor.model, graph, node, time) for node in nodes if time >= 0]

    environment = {}
    if centroids is not None and around and len(around[0].states.node) and (pattern := around[0].pattern) is not None:
        environment["environment"] = int((F.normalize(pattern.cpu()) @ centroids.T).argmax())
    yield from ({"kind": "prediction"} | end | environment for end in ends[:1])

    for rank, (link, effect) in enumerate(case.link_effects(top), 1):
        source, target = graph.edge_index[:, link].tolist()
        end = 0 if nodes[0] in (source, target) else 1
        row = {"partner": ids[source + target - nodes[end]], "linked_in": periods[int(graph.edge_time[link])]}
        row |= {"direction": "out" if nodes[end] == source else "in"} if graph.directed else {}
        yield {"kind": "link", "rank": rank, "effect": effect} | ends[end] | row

    for rank, (cell, effect) in enumerate(case.feature_effects(top), 1):
        assert graph.features is not None
        end, column = divmod(cell, len(graph.features.names))
        yield {"kind": "feature", "rank": rank, "effect": effect, "feature": graph.features.names[column]} | ends[end]

    for own, (states, weights, _) in zip(ends, around, strict=False):
        for partner, linked, *shares in zip(*(each.tolist() for each in (*states, *weights.values())), strict=True):
            row = {"kind": "neighbour", "partner": ids[partner], "linked_in": periods[linked]}
            yield row | own | dict(zip(weights, shares, strict=True))
