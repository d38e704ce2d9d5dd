"""How well attention tells invariant neighbours from spurious ones: ``python benchmarks/attention_auc.py``.

The AUC is the chance that a test node gives one of its invariant neighbours more invariant weight than one of its
spurious ones, in the last layer and averaged over heads. 50 is chance, and under 50 prefers the spurious ones.
"""

import argparse

import numpy as np
import torch
from torch import Tensor

from dyood.data.datasets import planted_neighbours
from dyood.methods.settings import Settings
from dyood.tasks.explain.attention import neighbours_of
from dyood.training.trainer import Trainer

ROWS: list[tuple[str, Settings]] = [
    *((method, {}) for method in ("erm", "dida", "idida", "robust")),
    *((method, {"layers": 1}) for method in ("erm", "idida")),
]


def attention_auc(trainer: Trainer, spurious: Tensor) -> float:
    data = trainer.task.dataset
    labels, shares = data.graph.labels, []
    assert labels is not None
    tested = labels.time >= data.split.test.start
    for node, time in zip(labels.node[tested].tolist(), labels.time[tested].tolist(), strict=True):
        around = neighbours_of(trainer.model.eval(), data.graph, node, time)
        weight, wrong = around.weights["invariant"], spurious[around.states.node]
        shares.append(((weight[~wrong, None] - weight[wrong]).sign().mean() + 1) / 2)
    return float(torch.stack(shares).mean())


def measure(method: str, settings: Settings, level: float, seed: int) -> list[float]:
    data, spurious = planted_neighbours(level, seed=seed)
    trainer = Trainer(data, method, settings, seed)
    trainer.fit()
    reports = trainer.task.evaluate(trainer.model)
    accuracies = [reports[part][trainer.task.main_metric()] for part in ("validation", "test")]
    return [100 * each for each in (attention_auc(trainer, spurious), *accuracies)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--levels", nargs="+", type=float, default=[0.0, 0.6, 0.8])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("method | settings | level | attention AUC | validation accuracy | test accuracy | each seed's AUC")
    for method, settings in ROWS:
        for level in arguments.levels:
            scores = np.array([measure(method, settings, level, seed) for seed in range(arguments.seeds)])
            means = (f"{each:.1f}" for each in scores.mean(0))
            print(method, settings, level, *means, scores[:, 0].round(1), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
