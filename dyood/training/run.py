"""A trained model with its history: what :func:`train` returns and :func:`load_run` reads."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dyood.checks import check_count
from dyood.data.graph import DynamicGraph
from dyood.data.queries import Queries, read_queries
from dyood.data.schema import Schema
from dyood.data.storage import load_graph
from dyood.data.updates import update_graph
from dyood.errors import InputError
from dyood.methods.method import Settings
from dyood.methods.model import Model
from dyood.methods.protocols import Problem
from dyood.training import folder as files
from dyood.training.devices import choose_device, explained_memory_errors, seeded
from dyood.training.prediction import Columns, Predictor
from dyood.training.trainer import Epoch, resolve


@dataclass(eq=False)
class Run:
    """A trained model, the links and features that it predicts from, and its scores.

    Each prediction returns a dict of NumPy columns, which ``pandas.DataFrame`` and :func:`dyood.write_table` accept.
    Queries are a path, a frame, a dict of lists, or a list of id tuples. ``edges`` and ``nodes`` replace the stored
    tables for that call, and may hold new nodes and new snapshots. ``batch_size`` bounds the states computed at once,
    and is the run's own by default.
    """

    method: str
    settings: Settings
    problem: Problem
    schema: Schema
    model: Model
    graph: DynamicGraph
    metrics: dict[str, Any]
    log: list[Epoch]

    def predict(self, queries: Any, *, edges: Any = None, nodes: Any = None, batch_size: int | None = None) -> Columns:
        """The queries' own columns, then ``score`` and ``cold``, and in the node task ``label``.

        With a time column, a link is scored from the history before its snapshot and a node from that snapshot's
        state. Without one, all of the history is used.
        """
        predictor, links = self._predictor(batch_size), self.problem.task == "link"
        with explained_memory_errors(predictor.batch_size):
            read = self._read(queries, edges, nodes, pairs=links)
            return predictor.score_links(read) if links else predictor.classify(read)

    def top_links(
        self, queries: Any, k: int = 10, *, edges: Any = None, nodes: Any = None, batch_size: int | None = None
    ) -> Columns:
        """For each queried node, the ``k`` likeliest links to known nodes that it has never been linked to."""
        if self.problem.task != "link":
            raise InputError("top links need a run of the link task, but this run classifies nodes")
        check_count(1, k=k)
        predictor = self._predictor(batch_size)
        with explained_memory_errors(predictor.batch_size):
            return predictor.top_links(self._read(queries, edges, nodes, pairs=False), k)

    def embeddings(
        self, queries: Any = None, *, edges: Any = None, nodes: Any = None, batch_size: int | None = None
    ) -> Columns:
        """Columns ``z0``, ``z1``, ... of the queried nodes, or of every node at the last snapshot."""
        predictor = self._predictor(batch_size)
        with explained_memory_errors(predictor.batch_size):
            if queries is None:
                return predictor.embed_all(self._history(edges, nodes))
            return predictor.embed(self._read(queries, edges, nodes, pairs=False))

    def _history(self, edges: Any, nodes: Any) -> DynamicGraph:
        if edges is None and nodes is None:
            return self.graph
        return update_graph(self.graph, self.schema, edges=edges, nodes=nodes)

    def _read(self, queries: Any, edges: Any, nodes: Any, pairs: bool) -> Queries:
        return read_queries(queries, self.schema, self._history(edges, nodes), pairs=pairs)

    def _predictor(self, batch_size: int | None) -> Predictor:
        check_count(0, batch_size=batch_size)
        size = int(self.settings["batch_size"]) if batch_size is None else batch_size
        return Predictor(self.model, self.problem, self.schema, size)


def load_run(path: str | Path, device: str | torch.device | None = None) -> Run:
    """Open a saved run. No code is run from its files."""
    folder = files.RunFolder(path)
    description = folder.description()
    if not folder.has(files.METRICS):
        raise InputError(f"the run in {folder.path} is unfinished; repeat its train command with --resume")
    try:
        problem = Problem(**description["problem"] | {"classes": tuple(description["problem"]["classes"])})
        name, schema = description["method"], Schema.from_dict(description["schema"])
        method, settings = resolve(name, problem.task, description["settings"])
        with seeded(torch.device("cpu"), 0):  # building draws initial weights, which must not disturb the caller's
            model = method.build_model(problem, settings)
        model.load_state_dict(folder.read_tensors(files.WEIGHTS))
        log = _read_log(folder.path / files.LOG)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"the run in {folder.path} is damaged: {error!r}") from None
    graph, metrics = load_graph(folder.path / files.HISTORY), folder.read_json(files.METRICS)
    return Run(name, settings, problem, schema, model.to(choose_device(device)).eval(), graph, metrics, log)


def log_text(log: Sequence[Epoch]) -> str:
    return "".join(",".join(map(str, row)) + "\n" for row in (Epoch._fields, *log))


def _read_log(path: Path) -> list[Epoch]:
    _, *rows = csv.reader(path.read_text().splitlines())
    return [Epoch(int(number), *map(float, rest)) for number, *rest in rows]
