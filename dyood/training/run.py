"""A trained model with its history: what :func:`train` returns and :func:`load_run` reads."""

from __future__ import annotations

import csv
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dyood import __version__
from dyood.atomic import write_atomically
from dyood.checks import check_count
from dyood.data.graph import DynamicGraph
from dyood.data.periods import whole_snapshots
from dyood.data.schema import Schema
from dyood.data.storage import load_graph, save_graph
from dyood.data.tables.history import History
from dyood.data.tables.updates import update_history
from dyood.errors import InputError
from dyood.methods.settings import Settings
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.registry import TASKS
from dyood.tasks.explain.table import explanations
from dyood.tasks.predictor import Answers, Predictor
from dyood.training import folder as files
from dyood.training.devices import choose_device, explained_memory_errors, seeded
from dyood.training.identity import describe_method, ids_digest
from dyood.training.trainer import Epoch, resolve

_OBJECTIVE = "objective."  # before the names of the objective's state, among the weights
_CENTROIDS = "infer_environments.centroids"


class _Kept(NamedTuple):
    """A predictor holds embeddings and calibrations, which are good for as long as the weights stay as they were."""

    predictor: Predictor
    weights: list[tuple[int, int]]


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
    objective_state: dict[str, Tensor] = field(default_factory=dict, repr=False)  # empty in format 1
    _kept: _Kept | None = field(default=None, init=False, repr=False)

    def with_history(
        self, *, append: Any = None, edges: Any = None, nodes: Any = None, replace_history: bool = False
    ) -> Run:
        """The same model on a newer history, which may hold new nodes and new snapshots. Nothing is saved.

        After ``append``, the new run extends this one's index, and keeps its embeddings of the earlier snapshots.

        Args:
            append: links to add to the stored ones: a table, or a list of paths.
            edges: a whole history, in place of the stored one.
            nodes: a node table, in place of the stored one.
            replace_history: accept ``edges`` that start later than the stored links, or lack most of them.
        """
        graph, schema = update_history(
            self.graph, self.schema, edges=edges, append=append, nodes=nodes, replace_history=replace_history
        )
        if graph is self.graph:
            return self
        run = replace(self, graph=graph, schema=schema)
        run._kept = self._kept
        return run

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the run, with its history as it is now, into a new or empty folder. Its scores stay those of training.

        With ``overwrite`` it replaces the run in that folder, which stays whole until this one is.
        """
        ids = ids_digest(self.graph)
        description = {"format": files.FORMAT_VERSION, "dyood": __version__, "problem": asdict(self.problem)}
        description |= describe_method(self.method, self.problem.task, self.metrics["seed"], self.settings)
        # No data set has this digest, so training never takes the folder for one to resume.
        description |= {"data": "saved from Python", "ids": ids, "schema": self.schema.to_dict()}
        with files.reserved(Path(path), shared=False):
            folder = files.RunFolder(path).destination(description, resume=False, overwrite=overwrite)
            (folder.path / files.CHECKPOINT).unlink(missing_ok=True)
            folder.write_json(files.DESCRIPTION, description)
            self.finish_in(folder, Path(path))

    def finish_in(self, folder: files.RunFolder, out: Path) -> None:
        """Write all but the description into ``folder``, which is the reserved ``out`` or its replacement."""
        save_graph(self.graph, folder.path / files.HISTORY)
        objective = {_OBJECTIVE + name: tensor for name, tensor in self.objective_state.items()}
        folder.write_tensors(files.WEIGHTS, self.model.state_dict() | objective)
        write_atomically(folder.path / files.LOG, log_text(self.log).encode())
        folder.write_json(files.METRICS, self.metrics)
        (folder.path / files.CHECKPOINT).unlink(missing_ok=True)
        files.swap_in_replacement(out)

    @property
    def unfinished(self) -> str | None:
        """The name of the history's last period, if it is plainly not over."""
        count = self.graph.num_snapshots
        if TASKS[self.problem.task].exact or whole_snapshots(self.graph, self.schema) >= count:
            return None
        return self.schema.timeline.names(count)[-1]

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
        self,
        queries: Any = None,
        *,
        variant: bool = False,
        at: Any = None,
        batch_size: int | None = None,
        **history: Any,
    ) -> Answers:
        """``period``, ``cold`` and ``z0``, ``z1``, ... of the queried nodes, or of every node.

        With ``variant``, the variant patterns ``v0``, ``v1``, ... stand in place of the embeddings.
        """
        with self._predicting(batch_size, history) as predictor:
            return predictor.embed(queries, at, variant)

    def explain(
        self,
        queries: Any,
        top: int = 5,
        *,
        progress: bool = False,
        at: Any = None,
        batch_size: int | None = None,
        **history: Any,
    ) -> Answers:
        """For each query, the ``top`` earlier links and features that moved its answer most, and its neighbours.

        A row's ``effect`` is the answer less the model's answer without that link or feature. docs/serving.md has the
        other columns, and :func:`dyood.report.explain.explanation_page` draws the table.
        """
        check_count(1, top=top)
        with self._predicting(batch_size, history) as predictor:
            return explanations(predictor, queries, at, top, self._centroids(), progress)

    def _centroids(self) -> Tensor | None:
        """Of the environments that the objective inferred, if it did."""
        if (centroids := self.objective_state.get(_CENTROIDS)) is not None:
            return centroids.cpu() if centroids.any() else None
        with seeded(torch.device("cpu"), 0):
            recipe = resolve(self.method, self.problem.task, self.settings)
            if _CENTROIDS in recipe.build("objective", self.problem, self.model.encoder.width).state_dict():
                lack = "this run does not keep its environments, as no run of format 1 does; train it again to see them"
                warnings.warn(lack, stacklevel=3)
        return None

    @contextmanager
    def _predicting(self, batch_size: int | None, history: dict[str, Any]) -> Iterator[Predictor]:
        check_count(0, batch_size=batch_size)
        size = int(self.settings["batch_size"]) if batch_size is None else batch_size
        with explained_memory_errors(size):
            yield self.with_history(**history)._predictor(size)

    def _predictor(self, batch_size: int) -> Predictor:
        weights, last = _versions(self.model), None
        if self._kept and self._kept.predictor.model is self.model and self._kept.weights == weights:
            last = self._kept.predictor
            if (last.history.graph, last.history.schema, last.batch_size) == (self.graph, self.schema, batch_size):
                return last
        history = History(self.graph, self.schema)
        predictor = TASKS[self.problem.task].predictor(self.model, self.problem, history, batch_size)
        if last:
            predictor.inherit(last)
        self._kept = _Kept(predictor, weights)
        return predictor


def _versions(module: torch.nn.Module) -> list[tuple[int, int]]:
    """What changes when any weight is replaced or changed in place. ``parameters()`` takes several times as long."""
    own = (each for each in (*module._parameters.values(), *module._buffers.values()) if each is not None)
    versions = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in own]
    for child in module._modules.values():
        versions += [] if child is None else _versions(child)
    return versions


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
        weights = folder.read_tensors(files.WEIGHTS)
        kept = {
            name.removeprefix(_OBJECTIVE): weights.pop(name) for name in list(weights) if name.startswith(_OBJECTIVE)
        }
        model.load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"the run in {folder.path} is damaged: {error!r}") from None
    graph, metrics = load_graph(folder.path / files.HISTORY), folder.read_json(files.METRICS)
    log = _read_log(folder.path / files.LOG)
    model.to(choose_device(device)).eval()
    return Run(name, recipe.settings, problem, schema, model, graph, metrics, log, kept)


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
