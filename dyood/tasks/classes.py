"""Predicting a class."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.model.scorer import score
from dyood.tasks import metrics
from dyood.tasks.labelled import LabelTask
from dyood.tasks.precision import MeanPrecision
from dyood.tasks.predictor import Answers
from dyood.tasks.task import Metrics, Part, figures, groups, is_cold

_FEW, _FEW_OF_A_CLASS = 30, 10
_MOST_CLASSES_SHOWN = 12
_STAND_INS = 100  # training labels that validate a class which the validation snapshots lack


class Classification(LabelTask):
    """The model knows only the classes that training saw. A sample of another class counts as an error.

    With ``balance``, training repeats the labels of a rare class until it has about half of an even share.
    """

    titles: ClassVar = {"accuracy": "accuracy", "macro_f1": "macro-F1", "auc": "AUC"}
    titles_explained = "Macro-F1, which chooses among settings, and AUC show whether rare classes are found."
    recorded, chooses_settings, in_percent = ("average_precision", "majority_accuracy"), "macro_f1", True
    scores_on_device = True

    def __init__(self, dataset: Dataset, *, balance: bool = True) -> None:
        super().__init__(dataset)
        names, chosen = self.class_names(), self._own.within(self._train)
        counts = torch.bincount(self._own.target[chosen].long(), minlength=len(names))
        known = counts > 0
        if known.sum() < 2:
            raise InputError(f"the training snapshots have labels of {int(known.sum())} class(es), but need two")
        order = torch.argsort(~known, stable=True)
        self._names = [names[index] for index in order.tolist()]
        self._class_index, counts = torch.argsort(order), counts[known]
        self._majority = int(counts.argmax())
        repeats = (balance * counts.sum() / (2 * len(counts) * counts)).round().long().clamp_min(1)
        chosen = chosen.repeat_interleave(repeats[self.targets(self._own.target[chosen])])
        classes, codes = tuple(self._names[: len(counts)]), tuple(order[: len(counts)].tolist())
        self.pose(chosen, codes, classes=classes, repeats=tuple(repeats.tolist()))

    def targets(self, labels: Tensor) -> Tensor:
        return self._class_index[labels.long()]

    @staticmethod
    def columns(logits: Tensor, problem: Problem) -> Answers:
        best, chances = metrics.predicted_classes(logits.numpy()), class_chances(logits.numpy(), problem)
        columns = {"label": np.array(problem.classes, dtype=object)[best], "score": chances[np.arange(len(best)), best]}
        return columns | {f"p_{name}": column for name, column in zip(problem.classes, chances.T, strict=True)}

    def validation_part(self) -> Part:
        """Where validation lacks a class, the best epoch would be one that never predicts it. Training's stand in."""
        part, target = super().validation_part(), self._own.target
        own, trained = self._own.within(part.snapshots), self._own.within(self._train)
        lacking = trained[~torch.isin(target[trained], target[own])]
        stand_ins = [lacking[target[lacking] == each][-_STAND_INS:] for each in target[lacking].unique()]
        return part._replace(samples=self.samples_of(self.graph, self._own, torch.cat([own, *stand_ins])))

    def mean_score(self, part: Part, logits: Tensor) -> float | None:
        metrics.check_scores(logits.numpy())
        return float(self._f1_and_precision(part, logits.device)(logits)) if len(logits) else None

    def scoring(self, part: Part, device: torch.device) -> Callable[[Tensor], Tensor]:
        return self._f1_and_precision(part, device) if self.scores_on_device else super().scoring(part, device)

    def _f1_and_precision(self, part: Part, device: torch.device) -> Callable[[Tensor], Tensor]:
        """The mean of macro-F1 and macro-AP. In both, a rare class counts as much as a common one."""
        actual, known = part.samples.target, len(self.problem.classes)
        column = torch.arange(known).expand(len(actual), -1)
        precision = MeanPrecision(column.flatten(), (column == actual[:, None]).flatten(), device)
        sizes = actual.bincount(minlength=len(self._names)).double()
        actual, sizes, shift = (each.to(device) for each in (actual, sizes, _repeat_shift(self.problem)))

        def score(logits: Tensor) -> Tensor:
            predicted = logits.argmax(1)
            mentions = sizes.scatter_add(0, predicted, sizes.new_ones(len(actual)))
            correct = torch.zeros_like(sizes).scatter_add_(0, predicted, (predicted == actual).double())
            macro_f1 = (2 * correct / mentions).nanmean()
            macro_ap = precision((logits.double() - shift).softmax(1).flatten())
            return (macro_f1 + macro_ap) / (1 + precision.defined)

        return score

    def report(self, part: Part, model: Model, batch_size: int) -> Metrics:
        """Figures are pooled over the samples, so that a snapshot with two of them does not weigh as a full one."""
        actual, none = part.samples.target.numpy(), np.zeros((0, len(self.problem.classes)), np.float32)
        logits = score(model, part.samples, batch_size).numpy() if len(actual) else none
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
        size, rows, units = len(self._names), {}, f"{self.unit}s"
        nodes, claimed, correct = (
            np.bincount(each, minlength=size) for each in (actual, predicted, actual[predicted == actual])
        )
        for index in np.flatnonzero(nodes + claimed).tolist():
            ranked = one_against_rest(chances, actual, index)
            rows[index] = {
                units: int(nodes[index]),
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
            units: len(actual),
            f"unseen_class_{units}": int((actual >= len(self.problem.classes)).sum()),
            "classes": {self._names[index]: row for index, row in rows.items()},
        }

    @classmethod
    def describe(cls, scores: Metrics) -> Iterator[str]:
        if not (count := scores[units := f"{cls.unit}s"]):
            return
        shown = {"accuracy": "accuracy", "majority_accuracy": "majority's", "macro_f1": "macro-F1"}
        yield f"{cls.counted(count)}  " + figures(scores, shown | {"auc": "AUC", "average_precision": "AP"})
        classes = sorted(scores.get("classes", {}).items(), key=lambda item: item[1][units])
        width = max((len(name) for name, _ in classes[:_MOST_CLASSES_SHOWN]), default=0)
        for name, row in classes[:_MOST_CLASSES_SHOWN]:
            counts = f"{name:<{width}}  found {row['correct']:,} of {row[units]:,}, predicted {row['predicted']:,}"
            rates = figures(
                row, {"precision": "precision", "recall": "recall", "auc": "AUC", "average_precision": "AP"}
            )
            yield f"  {counts}  {rates}"
        if len(classes) > _MOST_CLASSES_SHOWN:
            yield f"  these are the rarest of {len(classes):,} classes; metrics.json has them all"
        if count < _FEW:
            yield f"these figures rest on only {cls.counted(count)}, so they say little"
        elif few := [name for name, row in classes if 0 < row[units] < _FEW_OF_A_CLASS]:
            which = repr(few[0]) if len(few) == 1 else f"{len(few):,} classes"
            yield f"the figures of {which} rest on fewer than {_FEW_OF_A_CLASS} {units}, so they say little"
        if unseen := scores[f"unseen_class_{units}"]:
            yield f"{cls.counted(unseen)} of classes that training never saw count as errors"


def class_chances(logits: NDArray[np.floating], problem: Problem) -> NDArray[np.float64]:
    """``[n, C]`` probabilities at the classes' true shares: the repeats of rare classes are divided out again."""
    return (torch.from_numpy(logits).double() - _repeat_shift(problem)).softmax(1).numpy()


def _repeat_shift(problem: Problem) -> Tensor:
    return torch.tensor(problem.repeats or [1], dtype=torch.float64).log()


def one_against_rest(chances: NDArray[Any], actual: NDArray[Any], index: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A class's chance for its own samples and for the others. One that training never saw has none."""
    column = chances[:, index] if index < chances.shape[1] else np.zeros(len(actual))
    return column[actual == index], column[actual != index]
