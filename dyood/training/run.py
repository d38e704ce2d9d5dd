"""A trained model with its history: what :func:`train` returns and :func:`load_run` reads."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from dyood.checks import check_count
from dyood.data.graph import DynamicGraph
from dyood.data.periods import whole_snapshots
from dyood.data.schema import Schema
from dyood.data.storage import load_graph
from dyood.data.tables.history import History
from dyood.data.tables.updates import update_history
from dyood.errors import InputError
from dyood.methods.settings import Settings
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.registry import TASKS
from dyood.tasks.predictor import Answers, Predictor
from dyood.training import folder as files
from dyood.training.devices import choose_device, explained_memory_errors, seeded
from dyood.training.trainer import Epoch, resolve


@dataclass(eq=False)
class Run:
    """A trained model, the links and features that it predicts from, and its scores.

    Each prediction returns a dict of NumPy columns, which ``pandas.DataFrame`` and :func:`dyood.write_table` accept.
    Queries are a path, a frame, a dict of lists, or a list of id tuples. The predictions share these arguments:

    - ``at``: a time in the period to predict, for queries without a time column. By default links are predicted for
      the period after the last whole one, and nodes for the latest.
    - ``batch_size``: bounds the states computed at once, and is the run's own by default.
    - ``append``, ``edges``, ``nodes``, ``replace_history``: as in :meth:`with_history`, for that call alone.
    """

    method: str
    settings: Settings
    problem: Problem
    schema: Schema
    model: Model
    graph: DynamicGraph
    metrics: dict[str, Any]
    log: list[Epoch]
    _last_predictor: Predictor | None = field(default=None, init=False, repr=False)

    def with_history(
        self, *, append: Any = None, edges: Any = None, nodes: Any = None, replace_history: bool = False
    ) -> Run:
        """The same model on a newer history, which may hold new nodes and new snapshots. Nothing is saved.

        Args:
            append: links to add to the stored ones: a table, or a list of paths.
            edges: a whole history, in place of the stored one.
            nodes: a node table, in place of the stored one.
            replace_history: accept ``edges`` that start later than the stored links, or lack most of them.
        """
        graph, schema = update_history(
            self.graph, self.schema, edges=edges, append=append, nodes=nodes, replace_history=replace_history
        )
        return self if graph is self.graph else replace(self, graph=graph, schema=schema)

    @property
    def unfinished(self) -> str | None:
        """The name of the history's last period, if it is plainly not over."""
        count = self.graph.num_snapshots
        return self.schema.timeline.names(count)[-1] if whole_snapshots(self.graph, self.schema) < count else None

    def predict(self, queries: Any, *, at: Any = None, batch_size: int | None = None, **history: Any) -> Answers:
        """The queries' own columns, then ``score``, ``if_active``, ``period`` and ``cold`` for pairs.

        Nodes get ``label``, ``score``, ``p_CLASS`` for each class, ``period`` and ``cold``. A link is scored from the
        history before its period, and a node from its period's state.
        """
        with self._predicting(batch_size, history) as predictor:
            return predictor.predict(queries, at)

    def top_links(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        candidates: Any = None,
        repeats: bool = False,
        progress: bool = False,
        at: Any = None,
        batch_size: int | None = None,
        **history: Any,
    ) -> Answers:
        """For each queried node, or for every known source, the ``k`` links with the highest ``score``.

        Args:
            candidates: a table of the ids to choose among; the nodes that have had a link by default.
            repeats: whether a node's earlier partners may be listed.
            progress: show a progress bar on standard error.
        """
        check_count(1, k=k)
        with self._predicting(batch_size, history) as predictor:
            return predictor.top_links(queries, at, k, candidates, repeats, progress)

    def embeddings(
        self, queries: Any = None, *, at: Any = None, batch_size: int | None = None, **history: Any
    ) -> Answers:
        """``period``, ``cold`` and ``z0``, ``z1``, ... of the queried nodes, or of every node."""
        with self._predicting(batch_size, history) as predictor:
            return predictor.embed(queries, at)

    @contextmanager
    def _predicting(self, batch_size: int | None, history: dict[str, Any]) -> Iterator[Predictor]:
        check_count(0, batch_size=batch_size)
        size = int(self.settings["batch_size"]) if batch_size is None else batch_size
        with explained_memory_errors(size):
            run = self.with_history(**history)
            # A predictor keeps its calibration, so that only the first call pays for it.
            last = run._last_predictor
            if not last or (last.model, last.history.graph, last.batch_size) != (run.model, run.graph, size):
                last = TASKS[run.problem.task].predictor(run.model, run.problem, History(run.graph, run.schema), size)
                run._last_predictor = last
            yield last


def load_run(path: str | Path, device: str | torch.device | None = None) -> Run:
    """Open a saved run. No code is run from its files."""
    folder = files.RunFolder(path)
    description = folder.description()
    if not folder.has(files.METRICS):
        raise InputError(f"the run in {folder.path} is unfinished; repeat its train command with --resume")
    try:
        saved = description["problem"]
        problem = Problem(**saved | {"classes": tuple(saved["classes"]), "repeats": tuple(saved.get("repeats", ()))})
        name, schema = description["method"], Schema.from_dict(description["schema"])
        recipe = resolve(name, problem.task, description["settings"])
        with seeded(torch.device("cpu"), 0):  # building draws initial weights, which must not disturb the caller's
            model = recipe.build_model(problem)
        model.load_state_dict(folder.read_tensors(files.WEIGHTS))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"the run in {folder.path} is damaged: {error!r}") from None
    graph, metrics = load_graph(folder.path / files.HISTORY), folder.read_json(files.METRICS)
    log = _read_log(folder.path / files.LOG)
    return Run(name, recipe.settings, problem, schema, model.to(choose_device(device)).eval(), graph, metrics, log)


def log_text(log: Sequence[Epoch]) -> str:
    names, text = sorted({name for epoch in log for name in epoch.terms}), io.StringIO()
    rows = ([*epoch[:4], *(epoch.terms.get(name, "") for name in names)] for epoch in log)
    csv.writer(text, lineterminator="\n").writerows([[*Epoch._fields[:4], *names], *rows])
    return text.getvalue()


def _read_log(path: Path) -> list[Epoch]:
    """The epochs, or none if the file is missing or damaged: predictions do not need it."""
    try:
        header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
        return [
            Epoch(
                int(number),
                float(loss),
                float(score),
                float(seconds),
                {name: float(cell) for name, cell in zip(header[4:], terms, strict=True) if cell},
            )
            for number, loss, score, seconds, *terms in rows
        ]
    except (OSError, ValueError, TypeError, csv.Error):
        return []
