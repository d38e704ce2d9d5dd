import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dyood.tasks import metrics

sklearn = pytest.importorskip("sklearn.metrics")
tied_scores = st.lists(st.integers(-4, 4), min_size=1, max_size=30).map(lambda values: np.array(values, float))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(tied_scores, tied_scores)
def test_auc_and_average_precision_agree_with_scikit_learn(positive, negative):
    scores = np.concatenate([positive, negative])
    truth = np.arange(len(scores)) < len(positive)
    assert metrics.auc(positive, negative) == pytest.approx(sklearn.roc_auc_score(truth, scores))
    assert metrics.average_precision(positive, negative) == pytest.approx(
        sklearn.average_precision_score(truth, scores)
    )


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), min_size=1, max_size=20))
def test_macro_f1_agrees_with_scikit_learn(pairs):
    predicted, actual = np.array(pairs).T
    assert metrics.macro_f1(predicted, actual) == pytest.approx(sklearn.f1_score(actual, predicted, average="macro"))


def test_ties_take_the_mean_rank():
    constant = metrics.ranking_metrics(metrics.ranks_among(np.zeros(3), np.zeros((3, 20))))
    assert constant["mrr"] == pytest.approx(1 / 11)
    assert constant["hits@10"] == 0
    assert metrics.ranks_among(np.array([2.0]), np.array([[3.0, 2.0, 1.0]])).tolist() == [2.5]


def test_top_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random((20, 40)) < rng.random((20, 1)) / 2
    truth[:, -1] = True
    top = metrics.top_metrics(truth[:, :10], truth.sum(1))
    assert top["ndcg@10"] == pytest.approx(sklearn.ndcg_score(truth, np.tile(-np.arange(40), (20, 1)), k=10))
    listed = np.tile(np.arange(40) < 10, (20, 1))
    assert top["precision@10"] == pytest.approx(sklearn.precision_score(truth, listed, average="samples"))
    assert top["recall@10"] == pytest.approx(sklearn.recall_score(truth, listed, average="samples"))


def test_nan_scores_raise():
    good, bad = np.ones(2), np.array([1, np.nan])
    for compute in (metrics.auc, metrics.average_precision, lambda a, b: metrics.ranks_among(a, b[:, None])):
        for arguments in ((good, bad), (bad, good)):
            with pytest.raises(ValueError, match="NaN"):
                compute(*arguments)
    with pytest.raises(ValueError, match="NaN"):
        metrics.predicted_classes(bad[None])


def test_a_metric_without_samples_is_missing():
    assert metrics.auc(np.ones(2), np.ones(0)) is None
    assert metrics.ranking_metrics(np.ones(0))["mrr"] is None
