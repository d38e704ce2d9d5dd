"""The objectives that keep state or compare groups: resuming, and sharing a batch among ranks."""

import pytest
import torch
from method_checks import small_dataset
from objective_checks import RANK_EXACT, compare_with_one_process

from dyood.training.trainer import Trainer


@pytest.mark.parametrize(("name", "settings"), [*RANK_EXACT, ("span", {})])
def test_a_resumed_run_goes_on_exactly(name, settings):
    unbroken, resumed = (Trainer(small_dataset(), name, settings | {"batch_size": 300}, device="cpu") for _ in range(2))
    for _ in range(3):
        unbroken.run_epoch()
    resumed.load_state({key: value.clone() for key, value in unbroken.state().items()})
    for _ in range(2):
        assert resumed.run_epoch().loss == unbroken.run_epoch().loss
    assert all(map(torch.equal, resumed.trained, unbroken.trained))


def test_two_ranks_get_the_gradient_of_one_process(tmp_path):
    torch.multiprocessing.spawn(compare_with_one_process, (f"file://{tmp_path / 'store'}",), nprocs=2)
