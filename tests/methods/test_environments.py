import pytest
import torch
from method_checks import small_dataset
from objective_checks import first_step, with_environments

from dyood.data import Dataset
from dyood.errors import InputError

pytestmark = pytest.mark.usefixtures("command_line_wording")


@pytest.mark.parametrize("task", ["link", "node"])
def test_the_default_is_the_column_if_there_is_one(task):
    _, objective, batch = first_step("vrex", with_environments(task))
    assert torch.equal(objective.assign(batch.samples), (batch.samples.environment == 40).long())


def test_random_environments_are_even_and_the_same_in_any_batch():
    _, objective, batch = first_step("vrex", with_environments(), environment_from="random", environments=3)
    groups, some = objective.assign(batch.samples), torch.randperm(len(batch.samples))[:50]
    assert (groups.bincount() / len(groups)).tolist() == pytest.approx([1 / 3] * 3, abs=0.08)
    assert torch.equal(objective.assign(batch.samples.take(some)), groups[some])


def test_snapshots_as_environments():
    _, objective, batch = first_step("vrex", environment_from="snapshot")
    assert torch.equal(objective.assign(batch.samples), batch.samples.time)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"environment_from": "column"}, "--environment COL"),
        ({"environment_from": "snapshot"}, "in one snapshot"),
        ({"environment_from": "field"}, "environment_from must be one of"),
        ({"environments": 1}, "at least 2"),
        ({"environments": 10**12}, "at most the"),
    ],
)
def test_environments_that_cannot_be_compared_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        first_step("groupdro", Dataset.from_graph(small_dataset().graph, split=(2, 1, 1)), **settings)
