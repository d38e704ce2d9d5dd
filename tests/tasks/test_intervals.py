import math

import numpy as np
import pytest
import torch
from method_checks import small_dataset

from dyood import Trainer
from dyood.data import DynamicGraph
from dyood.model.protocols import Samples
from dyood.model.scorer import score
from dyood.tasks import Part
from dyood.tasks.intervals import bounds, estimates


@pytest.fixture(scope="module")
def tasks():
    return {name: Trainer(small_dataset(name), "erm").task for name in ("link", "node")}


def part_of(nodes, target):
    graph = DynamicGraph(torch.zeros(2, 0).long(), torch.zeros(0).long(), num_nodes=1000)
    return Part(Samples.at(graph, nodes, torch.zeros(len(target)).long(), target), range(1), [0, len(target)])


@pytest.mark.parametrize("name", ["link", "node"])
def test_the_main_score_is_the_reports(name):
    trainer = Trainer(small_dataset(name), "erm")
    task = trainer.task
    part = task.part(task.graph, task.dataset.split.test)
    found = estimates(task, part, {"model": score(trainer.model, part.samples)})["model"]
    assert found.value == pytest.approx(task.report(part, trainer.model, 0)[task.main_metric()])


@pytest.mark.parametrize(("count", "nodes"), [(12, 1000), (300, 1000), (300, 30)])
def test_intervals_cover_the_truth_even_where_samples_share_nodes(tasks, count, nodes):
    covered, widths = 0, []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        node = rng.choice(1000, nodes, replace=False)[rng.integers(nodes, size=count)]
        right = torch.from_numpy(rng.random(1000)[node] < 0.7)  # a node is always right or always wrong
        part = part_of(torch.from_numpy(node)[None], torch.zeros(count).long())
        found = estimates(tasks["node"], part, {"": torch.stack([right, ~right], 1).float()})[""]
        low, high = bounds(type(tasks["node"]), found)
        covered += low <= 0.7 <= high
        widths.append(found.margin)
    assert covered >= 54
    assert np.mean(widths) < 2 * 1.96 * math.sqrt(0.21 / min(count, nodes))


def test_a_few_perfect_samples_prove_little(tasks):
    def found(count):
        part = part_of(torch.arange(count)[None], torch.zeros(count).long())
        return estimates(tasks["node"], part, {"": torch.tensor([[1.0, 0]]).repeat(count, 1)}).get("")

    assert found(0) is None and found(1).error == math.inf
    assert (found(10).value, found(10).margin) == (1, pytest.approx(0.3))


def test_a_gap_on_the_same_samples_is_known_better_than_the_scores(tasks):
    target = (torch.arange(2000) % 2).float()
    logits = target + torch.randn(2000)
    part = part_of(torch.randint(1000, (2, 2000)), target)
    one, other = estimates(tasks["link"], part, {"one": logits + 0.05 * target, "other": logits}).values()
    assert (one - other).margin < (one - other).value < one.margin
