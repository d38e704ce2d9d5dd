"""What every task is."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.model.model import Head, Model
from dyood.model.protocols import Block, Problem, Samples
from dyood.model.scorer import score
from dyood.nn.intervention import sample_losses
from dyood.ops.states import States
from dyood.tasks.metrics import accuracy, average_precision, predicted_classes
from dyood.tasks.predictor import Answers, Predictor

Metrics = dict[str, Any]


class Part(NamedTuple):
    """The fixed samples of some snapshots, with where each snapshot's samples start."""

    samples: Samples
    snapshots: range
    ptr: list[int]

    def spans(self) -> list[slice]:
        return [slice(self.ptr[i], self.ptr[i + 1]) for i in range(len(self.snapshots))]

    def take(self, index: NDArray[np.int64]) -> "Part":
        """The samples at some sorted positions, which may repeat."""
        ptr = np.searchsorted(index, self.ptr).tolist()
        return Part(self.samples.take(torch.from_numpy(index)), self.snapshots, ptr)

    def during(self, snapshots: range) -> tuple["Part", slice]:
        """The part of some of these snapshots, and where its samples are."""
        ptr = self.ptr[snapshots.start - self.snapshots.start : snapshots.stop - self.snapshots.start + 1]
        samples = self.samples.take(torch.arange(ptr[0], ptr[-1]))
        return Part(samples, snapshots, [each - ptr[0] for each in ptr]), slice(ptr[0], ptr[-1])


class Task:
    """What is predicted, on one data set. The keyword-only arguments of a subclass's constructor are settings."""

    lag = 0  # a sample of snapshot t is predicted from the states of snapshot t - lag
    ends = 1  # the nodes of a sample
    reads_labels = False  # whether the targets are a column of the node table
    labels_links = False  # whether they are a column of the edge table
    exact = False  # whether samples are at exact times, and not at snapshots
    numeric = False  # whether that column is read as numbers
    regression: str | None = None  # the task that --regress chooses in place of this one
    like: str | None = None  # the task whose defaults a method takes, where it has none for this one
    head: type[Head]  # for methods that bring none
    loss = staticmethod(sample_losses)  # each sample's, from the logits and the targets
    predictor = Predictor
    titles: ClassVar[dict[str, str]]  # the metrics that tables show, the main one first
    titles_explained = ""
    recorded: tuple[str, ...] = ()  # further metrics for results.csv
    chooses_settings: str | None = None  # the metric that picks a grid's point, if not the main one
    lower_is_better = False  # of those two and of mean_score
    in_percent = False
    scores_on_device = False
    needs = "a snapshot needs a sample"  # to be scored

    problem: Problem
    steps: range  # the snapshots whose states training reads

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.graph = dataset, dataset.graph
        self.about: Metrics = {}  # what metrics.json should say of the protocol

    @classmethod
    def main_metric(cls) -> str:
        return next(iter(cls.titles))

    @staticmethod
    def columns(logits: torch.Tensor, problem: Problem) -> Answers:
        """What a prediction adds to the queries."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator) -> Samples:
        """An epoch's training samples. ``states`` and all shapes are the same every time."""
        raise NotImplementedError

    def blocks(self, count: int, device: torch.device) -> Sequence[Block] | None:
        """The training samples in ``count`` blocks that draw on a device, if the task has a way of its own."""
        return None

    def part(self, graph: DynamicGraph, snapshots: range) -> Part:
        raise NotImplementedError

    def mean_score(self, part: Part, logits: torch.Tensor) -> float | None:
        """The figure that picks the epoch."""
        raise NotImplementedError

    def scoring(self, part: Part, device: torch.device) -> Callable[[torch.Tensor], torch.Tensor]:
        """:meth:`mean_score` for logits on a device. With ``scores_on_device`` it reads nothing from there."""
        return lambda logits: torch.tensor(self.mean_score(part, logits.cpu()), dtype=torch.float64, device=device)

    def report(self, part: Part, model: Model, batch_size: int) -> Metrics:
        """The part's metrics, those of ``titles`` among them."""
        return {self.main_metric(): self.mean_score(part, score(model, part.samples, batch_size))}

    def main_score(self, part: Part, logits: torch.Tensor) -> float | None:
        """The main metric of any selection of a part's samples, from which its intervals come."""
        scores, target = logits.numpy(), part.samples.target.numpy()
        if self.main_metric() == "accuracy":
            return accuracy(predicted_classes(scores), target)
        if self.main_metric() == "average_precision" and scores.ndim == 1:  # pooled, as a selection has no batches
            return average_precision(scores[target == 1], scores[target == 0])
        return self.mean_score(part, logits)

    @classmethod
    def describe(cls, scores: Metrics) -> Iterator[str]:
        """The lines to print of a report."""
        yield figures(scores, cls.titles)

    def seen_states(self) -> States:
        """The states whose features fit the scaler."""
        return self.draw(np.random.default_rng(0)).states

    def can_score(self, part: Part) -> bool:
        blank = torch.zeros(len(part.samples), *([len(self.problem.classes)] if self.problem.classes else []))
        return len(blank) > 0 and self.mean_score(part, blank) is not None

    def validation_part(self) -> Part:
        part = self.part(self.graph, self.dataset.split.validation)
        if not self.can_score(part):
            raise InputError(
                f"nothing in the validation snapshots can be scored, so no epoch could be chosen: {self.needs}. "
                "Change --split or --every."
            )
        return part

    def evaluate(self, model: Model, batch_size: int = 0) -> dict[str, Metrics]:
        """Metrics under "validation", "test" and, with a hold-out, "shifted". A split may have no test."""
        split, shifted = self.dataset.split, self.dataset.shifted
        parts = {"validation": (self.graph, split.validation), "test": (self.graph, split.test)}
        if shifted is not None:
            parts["shifted"] = shifted, split.test
        return {name: self.report(self.part(*where), model, batch_size) for name, where in parts.items() if where[1]}

    def named(self, part: Part, rows: list[Metrics]) -> list[Metrics]:
        """Each snapshot's metrics, with its number and name."""
        names = self.dataset.snapshot_names
        return [{"snapshot": time, "name": names[time], **row} for time, row in zip(part.snapshots, rows, strict=True)]


def figures(scores: Metrics, names: dict[str, str]) -> str:
    """Some metrics as text, under the given names. Those that are missing are left out."""
    return "  ".join(f"{name} {scores[key]:.4f}" for key, name in names.items() if scores.get(key) is not None)


def is_cold(samples: Samples) -> NDArray[np.bool_]:
    """Whether any of a sample's nodes has had no link up to the state that is read."""
    cold_state = samples.graph.first_seen[samples.states.node] > samples.states.time
    return cold_state[samples.rows].any(0).numpy()


def groups(cold: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
    return {"all": np.ones_like(cold), "seen": ~cold, "cold": cold}


def in_size(graph: DynamicGraph) -> int:
    return len((graph.activity if graph.features is None else graph.features).names)
