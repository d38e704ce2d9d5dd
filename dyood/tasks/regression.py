"""Predicting a number."""

from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.errors import InputError
from dyood.model.model import Model
from dyood.model.protocols import Problem
from dyood.model.scorer import score
from dyood.tasks.labelled import LabelTask
from dyood.tasks.metrics import check_scores
from dyood.tasks.predictor import Answers
from dyood.tasks.task import Metrics, Part, figures, groups, is_cold

_FEW = 30


class Regression(LabelTask):
    """The model predicts the label standardised by its training mean and deviation. Figures are in the label's unit."""

    titles: ClassVar = {"rmse": "RMSE", "mae": "MAE"}
    titles_explained = "RMSE and MAE are in the label's own unit, and lower is better."
    recorded, lower_is_better, numeric = ("r2", "mean_rmse"), True, True
    scores_on_device = True

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        chosen = self._own.within(self._train)
        labels = self._own.target[chosen].double().numpy()
        if len(labels) == 0 or labels.min() == labels.max():
            raise InputError(f"the training snapshots need {self.unit}s with two different labels; change --split")
        self.pose(chosen, standard=(float(labels.mean()), float(labels.std())))

    def targets(self, labels: Tensor) -> Tensor:
        mean, deviation = self.problem.standard
        return ((labels.double() - mean) / deviation).float()

    @staticmethod
    def loss(logits: Tensor, target: Tensor) -> Tensor:
        return (logits - target).square()

    @staticmethod
    def columns(logits: Tensor, problem: Problem) -> Answers:
        mean, deviation = problem.standard
        return {"value": logits.double().numpy() * deviation + mean}

    def mean_score(self, part: Part, logits: Tensor) -> float | None:
        return self._measure(logits.numpy(), part.samples.target.numpy()).get("rmse")

    def scoring(self, part: Part, device: torch.device) -> Callable[[Tensor], Tensor]:
        actual, deviation = part.samples.target.to(device, torch.float64), self.problem.standard[1]
        return lambda logits: deviation * (logits - actual).square().mean().sqrt()

    def report(self, part: Part, model: Model, batch_size: int) -> Metrics:
        actual = part.samples.target.numpy()
        predicted = score(model, part.samples, batch_size).numpy() if len(actual) else actual
        members = groups(is_cold(part.samples)).items()
        pooled = {group: self._measure(predicted[member], actual[member]) for group, member in members}
        rows = [self._measure(predicted[span], actual[span]) for span in part.spans()]
        return pooled.pop("all") | pooled | {"snapshots": self.named(part, rows)}

    def _measure(self, predicted: NDArray[np.floating], actual: NDArray[np.floating]) -> Metrics:
        check_scores(predicted)
        count, deviation, actual = {f"{self.unit}s": len(actual)}, self.problem.standard[1], actual.astype(np.float64)
        if len(actual) == 0:
            return dict.fromkeys((*self.titles, *self.recorded)) | count
        squared = np.square(predicted - actual).mean()
        return {
            "rmse": float(deviation * squared**0.5),
            "mae": float(deviation * np.abs(predicted - actual).mean()),
            "r2": float(1 - squared / actual.var()) if np.ptp(actual) else None,
            "mean_rmse": float(deviation * np.square(actual).mean() ** 0.5),
        } | count

    @classmethod
    def describe(cls, scores: Metrics) -> Iterator[str]:
        if count := scores[f"{cls.unit}s"]:
            shown = {"rmse": "RMSE", "mean_rmse": "the training mean's", "mae": "MAE", "r2": "R2"}
            yield f"{cls.counted(count)}  {figures(scores, shown)}"
        if 0 < count < _FEW:
            yield f"these figures rest on only {cls.counted(count)}, so they say little"
