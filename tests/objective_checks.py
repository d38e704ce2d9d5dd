"""Helpers for the tests of objectives."""

from dataclasses import replace

import numpy as np
import torch
import torch.distributed as dist
from method_checks import small_dataset

from dyood.data import Dataset, NodeLabels
from dyood.model.objective import as_terms
from dyood.nn import ranks
from dyood.training.trainer import Trainer

RANK_EXACT = [
    ("dspa", {}),
    ("dspa", {"encoder": "erm", "anchors": 200}),
    ("eerm", {}),
    ("irm", {"warmup": 2}),
    ("irm", {"environment_from": "spectral", "warmup": 0}),
    ("vrex", {"environment_from": "snapshot", "warmup": 1}),
    ("groupdro", {"group_lr": 1.0}),
]


def first_step(name, dataset=None, **settings):
    """An untrained model without dropout, its objective, and the first batch."""
    trainer = Trainer(dataset or small_dataset(), name, settings | {"dropout": 0}, device="cpu")
    trainer.objective.start_epoch(1)
    return trainer.model, trainer.objective, next(trainer.batches(np.random.default_rng(0)))


def total(loss):
    return sum(as_terms(loss).values())


def flat_gradient(trainer, loss):
    parts = torch.autograd.grad(total(loss), trainer.trained, materialize_grads=True)
    return ranks.sum_over_ranks(torch.cat([part.flatten() for part in parts]))


def with_environments(task="link"):
    """The small data, in the groups 7 and 40 by the parity of a link's source or of a labelled node."""
    graph = small_dataset().graph
    labels = replace(graph.labels, environment=7 + 33 * (graph.labels.node % 2))
    graph = graph.replace(environment=7 + 33 * (graph.edge_index[0] % 2), labels=labels)
    return Dataset.from_graph(graph, split=(4, 1, 1), task=task)


def risks_by(losses, groups):
    return torch.stack([losses[groups == group].mean() for group in groups.unique()])


def link_set(graph):
    return set(zip(*graph.edge_index.tolist(), graph.edge_time.tolist(), strict=True))


def assert_same_loss(model, actual, expected):
    """Equal in value and in every weight's gradient."""
    torch.testing.assert_close(actual, expected)
    weights = list(model.parameters())
    ours, theirs = (torch.autograd.grad(loss, weights, materialize_grads=True) for loss in (actual, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def few_labels():
    """Five training labels, so that batches of two leave one over."""
    nodes = torch.arange(7)
    labels = NodeLabels(nodes, torch.tensor([0, 1, 2, 3, 3, 4, 5]), nodes % 3, ("a", "b", "c"))
    return Dataset.from_graph(small_dataset().graph.replace(labels=labels), split=(4, 1, 1), task="node")


def mean_gradient(task, name, settings, shared):
    """Adam's running mean over an epoch that moves no weight. In the node task, one batch leaves a rank empty."""
    size = 300 if task == "link" else 2
    dataset = small_dataset() if task == "link" else few_labels()
    trainer = Trainer(
        dataset, name, settings | {"lr": 0, "dropout": 0, "batch_size": size}, device="cpu", shared=shared
    )
    trainer.run_epoch()
    return torch.cat([each["exp_avg"].flatten() for each in trainer.optimiser.state.values()])


def compare_with_one_process(rank, store):
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    torch.set_num_threads(1)
    for task in ("link", "node"):
        for name, settings in RANK_EXACT:
            ours, alone = (mean_gradient(task, name, settings, shared) for shared in (True, False))
            torch.testing.assert_close(ours, alone, atol=1e-5, rtol=1e-3, msg=f"{task} {name} {settings}")
        assert mean_gradient(task, "span", {}, True).isfinite().all()
    dist.destroy_process_group()
