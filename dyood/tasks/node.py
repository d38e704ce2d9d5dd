"""Predicting a label dated t from the node's state at snapshot t."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.errors import InputError
from dyood.model.heads import LinearClassifier
from dyood.model.model import Model
from dyood.model.protocols import Problem, Samples
from dyood.model.scorer import Scorer
from dyood.tasks import metrics
from dyood.tasks.predictor import Answers
from dyood.tasks.task import Metrics, Part, Task, figures, groups, in_size, is_cold

_FEW_NODES, _FEW_OF_A_CLASS = 30, 10
_MOST_CLASSES_SHOWN = 12
_STAND_INS = 100  # training labels that validate a class which the validation snapshots lack


class NodeTask(Task):
    """The model knows only the classes that training saw. A node of another class counts as an error.

    With ``balance``, training repeats the labels of a rare class until it has about half of an even share.
    """

    reads_labels, head = True, LinearClassifier
    titles: ClassVar = {"accuracy": "accuracy", "macro_f1": "macro-F1", "auc": "AUC"}
    titles_explained = "Macro-F1, which chooses among settings, and AUC show whether rare classes are found."
    recorded, chooses_settings, in_percent = ("average_precision", "majority_accuracy"), "macro_f1", True
    needs = "a snapshot needs a labelled node"

    def __init__(self, dataset: Dataset, *, balance: bool = True) -> None:
        super().__init__(dataset)
        if self.graph.labels is None:
            raise InputError("the node task needs labels; name their column with --label")
        self._labels, self.steps = self.graph.labels, dataset.split.train
        labels, chosen = self._labels, self._in(self.steps)
        counts = torch.bincount(labels.target[chosen], minlength=len(labels.classes))
        known = counts > 0
        if known.sum() < 2:
            raise InputError(f"the training snapshots have labels of {int(known.sum())} class(es), but need two")
        order = torch.argsort(~known, stable=True)
        self._names = [labels.classes[index] for index in order.tolist()]
        self._class_index, counts = torch.argsort(order), counts[known]
        self._majority = int(counts.argmax())
        repeats = (balance * counts.sum() / (2 * len(counts) * counts)).round().long().clamp_min(1)
        classes = tuple(self._names[: len(counts)])
        self.problem = Problem("node", in_size(self.graph), classes, repeats=tuple(repeats.tolist()))
        chosen = chosen.repeat_interleave(repeats[self._class_index[labels.target[chosen]]])
        environment = None if labels.environment is None else labels.environment[chosen]
        self._samples = replace(self._samples_of(self.graph, chosen), environment=environment)

    def _in(self, snapshots: range) -> Tensor:
        """The labels dated in these snapshots, ordered by time and node."""
        labels = self._labels
        chosen = ((labels.time >= snapshots.start) & (labels.time < snapshots.stop)).nonzero().flatten()
        return chosen[torch.argsort((labels.time * self.graph.num_nodes + labels.node)[chosen], stable=True)]

    def _samples_of(self, graph: DynamicGraph, chosen: Tensor) -> Samples:
        labels = self._labels
        return Samples.at(
            graph, labels.node[None, chosen], labels.time[chosen], self._class_index[labels.target[chosen]]
        )

    @staticmethod
    def columns(logits: Tensor, problem: Problem) -> Answers:
        best, chances = metrics.predicted_classes(logits.numpy()), class_chances(logits.numpy(), problem)
        columns = {"label": np.array(problem.classes, dtype=object)[best], "score": chances[np.arange(len(best)), best]}
        return columns | {f"p_{name}": column for name, column in zip(problem.classes, chances.T, strict=True)}

    def draw(self, rng: np.random.Generator) -> Samples:
        return self._samples

    def part(self, graph: DynamicGraph, snapshots: range) -> Part:
        samples = self._samples_of(graph, self._in(snapshots))
        starts = torch.searchsorted(samples.time, torch.arange(snapshots.start, snapshots.stop + 1))
        return Part(samples, snapshots, starts.tolist())

    def validation_part(self) -> Part:
        """Where validation lacks a class, the best epoch would be one that never predicts it. Training's stand in."""
        part, target = super().validation_part(), self._labels.target
        own, trained = self._in(part.snapshots), self._in(self.steps)
        lacking = trained[~torch.isin(target[trained], target[own])]
        stand_ins = [lacking[target[lacking] == each][-_STAND_INS:] for each in target[lacking].unique()]
        return part._replace(samples=self._samples_of(self.graph, torch.cat([own, *stand_ins])))

    def mean_score(self, part: Part, logits: Tensor) -> float | None:
        """The mean of macro-F1 and macro-AP. In both, a rare class counts as much as a common one."""
        scores, actual = logits.numpy(), part.samples.target.numpy()
        chances = class_chances(scores, self.problem)
        present = np.unique(actual[actual < scores.shape[1]])
        precisions = (metrics.average_precision(*_one_against_rest(chances, actual, each)) for each in present)
        macro_f1 = metrics.macro_f1(metrics.predicted_classes(scores), actual)
        return metrics.mean_of_known([macro_f1, metrics.mean_of_known(precisions)])

    def report(self, part: Part, model: Model, batch_size: int) -> Metrics:
        """Figures are pooled over the nodes, so that a snapshot with two of them does not weigh as a full one."""
        logits = Scorer(model, part.samples.graph, part.samples.states, batch_size).logits(part.samples).numpy()
        actual = part.samples.target.numpy()
        pooled = {
            group: self._measure(logits[member], actual[member])
            for group, member in groups(is_cold(part.samples)).items()
        }
        rows = [self._measure(logits[span], actual[span]) for span in part.spans()]
        for row in rows:
            del row["classes"]
        return pooled.pop("all") | pooled | {"snapshots": self.named(part, rows)}

    def _measure(self, logits: NDArray[np.floating], actual: NDArray[np.int64]) -> Metrics:
        predicted, chances = metrics.predicted_classes(logits), class_chances(logits, self.problem)
        size, rows = len(self._names), {}
        nodes, claimed, correct = (
            np.bincount(each, minlength=size) for each in (actual, predicted, actual[predicted == actual])
        )
        for index in np.flatnonzero(nodes + claimed).tolist():
            ranked = _one_against_rest(chances, actual, index)
            rows[index] = {
                "nodes": int(nodes[index]),
                "predicted": int(claimed[index]),
                "correct": int(correct[index]),
                "precision": float(correct[index] / claimed[index]) if claimed[index] else None,
                "recall": float(correct[index] / nodes[index]) if nodes[index] else None,
                "f1": float(2 * correct[index] / (nodes[index] + claimed[index])),
                "auc": metrics.auc(*ranked),
                "average_precision": metrics.average_precision(*ranked),
            }
        # Of two classes, the AP that tells anything is that of the rarer one.
        averaged = [row for index, row in rows.items() if len(self.problem.classes) > 2 or index != self._majority]
        return {
            "accuracy": metrics.accuracy(predicted, actual),
            "majority_accuracy": metrics.accuracy(np.full_like(actual, self._majority), actual),
            "macro_f1": metrics.macro_f1(predicted, actual),
            **{key: metrics.mean_of_known(row[key] for row in averaged) for key in ("auc", "average_precision")},
            "nodes": len(actual),
            "unseen_class_nodes": int((actual >= len(self.problem.classes)).sum()),
            "classes": {self._names[index]: row for index, row in rows.items()},
        }

    @classmethod
    def describe(cls, scores: Metrics) -> Iterator[str]:
        if not (count := scores["nodes"]):
            return
        shown = {"accuracy": "accuracy", "majority_accuracy": "majority's", "macro_f1": "macro-F1"}
        yield f"{_nodes(count)}  " + figures(scores, shown | {"auc": "AUC", "average_precision": "AP"})
        classes = sorted(scores.get("classes", {}).items(), key=lambda item: item[1]["nodes"])
        width = max((len(name) for name, _ in classes[:_MOST_CLASSES_SHOWN]), default=0)
        for name, row in classes[:_MOST_CLASSES_SHOWN]:
            counts = f"{name:<{width}}  found {row['correct']:,} of {row['nodes']:,}, predicted {row['predicted']:,}"
            rates = figures(
                row, {"precision": "precision", "recall": "recall", "auc": "AUC", "average_precision": "AP"}
            )
            yield f"  {counts}  {rates}"
        if len(classes) > _MOST_CLASSES_SHOWN:
            yield f"  these are the rarest of {len(classes):,} classes; metrics.json has them all"
        if count < _FEW_NODES:
            yield f"these figures rest on only {_nodes(count)}, so they say little"
        elif few := [name for name, row in classes if 0 < row["nodes"] < _FEW_OF_A_CLASS]:
            which = repr(few[0]) if len(few) == 1 else f"{len(few):,} classes"
            yield f"the figures of {which} rest on fewer than {_FEW_OF_A_CLASS} nodes, so they say little"
        if unseen := scores["unseen_class_nodes"]:
            yield f"{_nodes(unseen)} of classes that training never saw count as errors"


def class_chances(logits: NDArray[np.floating], problem: Problem) -> NDArray[np.float64]:
    """``[n, C]`` probabilities at the classes' true shares: the repeats of rare classes are divided out again."""
    repeats = torch.tensor(problem.repeats or [1], dtype=torch.float64)
    return (torch.from_numpy(logits).double() - repeats.log()).softmax(1).numpy()


def _one_against_rest(chances: NDArray[Any], actual: NDArray[Any], index: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A class's chance for its own nodes and for the others. One that training never saw has none."""
    column = chances[:, index] if index < chances.shape[1] else np.zeros(len(actual))
    return column[actual == index], column[actual != index]


def _nodes(count: int) -> str:
    return f"{count:,} node{'s' * (count != 1)}"
