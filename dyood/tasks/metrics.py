"""Scores of predictions. One that is not defined for its input, such as an AUC without negatives, is None."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dyood.errors import InputError

Scores = NDArray[np.floating]
HITS_AT = (1, 3, 10)
TOP = 10


def auc(positive: Scores, negative: Scores) -> float | None:
    """The chance that a positive outscores a negative, with ties counting a half."""
    if not _comparable(positive, negative):
        return None
    positive, negative = np.sort(positive), np.sort(negative)
    beaten = np.searchsorted(negative, positive).sum() + np.searchsorted(negative, positive, side="right").sum()
    return float(beaten / (2 * len(positive) * len(negative)))


def average_precision(positive: Scores, negative: Scores) -> float | None:
    """The mean, over the positives, of the precision at that positive's score."""
    if not _comparable(positive, negative):
        return None
    positive, negative = np.sort(positive), np.sort(negative)
    true, false = (len(scores) - np.searchsorted(scores, positive) for scores in (positive, negative))
    return float(np.mean(true / (true + false)))


def ranks_among(positive: Scores, negative: Scores) -> Scores:
    """The rank of each of ``[n]`` positives among its ``[n, m]`` negatives. Ties take the mean rank."""
    check_scores(positive, negative)
    return 1 + ((negative > positive[:, None]).sum(1) + (negative >= positive[:, None]).sum(1)) / 2


def ranking_metrics(ranks: Scores) -> dict[str, float | None]:
    """The mean reciprocal rank, and the share of ranks up to each k."""
    values = {"mrr": 1 / ranks} | {f"hits@{k}": ranks <= k for k in HITS_AT}
    return {name: float(each.mean()) if len(ranks) else None for name, each in values.items()}


def top_metrics(hits: NDArray[Any], wanted: NDArray[Any]) -> dict[str, float | None]:
    """Means over sources, from which of their ``[n, TOP]`` suggestions came true and how many links each gained."""
    gain = 1 / np.log2(np.arange(TOP) + 2)
    ideal = gain.cumsum()[wanted.clip(max=TOP).astype(int) - 1]
    values = {"precision": hits.mean(1), "recall": hits.sum(1) / wanted, "ndcg": hits @ gain / ideal}
    means = {f"{name}@{TOP}": float(each.mean()) if len(hits) else None for name, each in values.items()}
    return means | {"ranked_sources": len(hits)}


def predicted_classes(logits: Scores) -> NDArray[np.int64]:
    check_scores(logits)
    return logits.argmax(1)


def accuracy(predicted: NDArray[np.int64], actual: NDArray[np.int64]) -> float | None:
    return float(np.mean(predicted == actual)) if len(actual) else None


def macro_f1(predicted: NDArray[np.int64], actual: NDArray[np.int64]) -> float | None:
    """The mean F1 of the classes that occur or are predicted."""
    if not len(actual):
        return None
    mentions = np.bincount(np.concatenate([predicted, actual]))
    correct = np.bincount(actual[predicted == actual], minlength=len(mentions))
    return float(np.mean(2 * correct[mentions > 0] / mentions[mentions > 0]))


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def check_scores(*scores: Scores) -> None:
    if any(np.isnan(each).any() for each in scores):
        raise InputError("the scores contain NaN, so the model has diverged; try a lower rate with --set lr=...")


def _comparable(*scores: Scores) -> bool:
    check_scores(*scores)
    return all(each.size for each in scores)
