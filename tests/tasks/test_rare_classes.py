"""The node task's figures and predictions, on a made-up graph with little fraud."""

from functools import cache

import numpy as np
import pytest
import torch

from dyood import Dataset, DynamicGraph, Trainer, train
from dyood.data import NodeLabels
from dyood.tasks.node import NodeTask

NODES, SNAPSHOTS = 1000, 10
TIME = torch.arange(NODES) * SNAPSHOTS // NODES


def fraud_graph(clean_validation=False):
    generator = torch.Generator().manual_seed(0)
    fraud = (torch.arange(NODES) % 33 == 0) & ~((TIME == 6) & clean_validation)
    x = torch.randn(NODES, 6, generator=generator)
    x[:, :2] += 1.8 * fraud[:, None]
    earlier = (torch.rand(NODES, generator=generator) * (TIME + 1) * NODES / SNAPSHOTS).long()
    labels = NodeLabels(torch.arange(NODES), TIME, fraud.long(), ("ok", "fraud"))
    graph = DynamicGraph(torch.stack([torch.arange(NODES), earlier]), TIME, features=x, labels=labels)
    return Dataset.from_graph(graph, task="node", split=(6, 1, 3))


@cache
def trained(method="robust", clean_validation=False):
    return train(fraud_graph(clean_validation), method, settings={"epochs": 60}, progress=False)


@pytest.mark.parametrize("clean_validation", [False, True])
@pytest.mark.parametrize("method", ["robust", "idida", "logistic"])
def test_a_rare_class_is_neither_trained_nor_selected_away(method, clean_validation):
    fraud = trained(method, clean_validation).metrics["test"]["classes"]["fraud"]
    assert fraud["recall"] > 0.3
    assert fraud["precision"] > 0.15  # five times its share


def test_figures_are_pooled_and_agree_with_the_predictions():
    sklearn = pytest.importorskip("sklearn.metrics")
    run, nodes = trained(), torch.arange(700, NODES)
    table, test = run.predict({"id": nodes.tolist(), "time": TIME[nodes].tolist()}), run.metrics["test"]
    assert list(table) == ["id", "time", "label", "score", "p_ok", "p_fraud", "period", "cold"]
    actual, flagged = (nodes % 33 == 0).numpy(), table["label"] == "fraud"
    np.testing.assert_allclose(table["p_ok"] + table["p_fraud"], 1)
    assert list(table["score"]) == list(np.where(flagged, table["p_fraud"], table["p_ok"]))
    assert 0.5 < table["p_fraud"].mean() / actual.mean() < 2
    expected = {
        "accuracy": np.mean(actual == flagged),
        "majority_accuracy": 1 - actual.mean(),
        "macro_f1": sklearn.f1_score(actual, flagged, average="macro"),
        "auc": sklearn.roc_auc_score(actual, table["p_fraud"]),
        "average_precision": sklearn.average_precision_score(actual, table["p_fraud"]),
    }
    assert {name: test[name] for name in expected} == pytest.approx(expected)
    fraud = test["classes"]["fraud"]
    assert (fraud["nodes"], fraud["predicted"], fraud["correct"]) == (9, flagged.sum(), (flagged & actual).sum())


def test_a_model_that_catches_nothing_shows_it():
    run = trained("majority")
    text = "\n".join(NodeTask.describe(run.metrics["test"]))
    assert "300 nodes  accuracy 0.9700  majority's 0.9700  macro-F1 0.4924  AUC 0.5000  AP 0.0300" in text
    assert "fraud  found 0 of 9, predicted 0" in text
    assert "'fraud' rest on fewer than 10 nodes" in text
    assert run.predict({"id": [1]})["p_fraud"][0] == pytest.approx(19 / 600)


def test_balance_can_be_turned_off():
    repeats = [Trainer(fraud_graph(), settings={"balance": on}).task.problem.repeats for on in (True, False)]
    assert repeats == [(1, 8), (1, 1)]
