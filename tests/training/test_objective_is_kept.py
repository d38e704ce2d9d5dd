import torch
from method_checks import small_dataset

from dyood import load_run, train


def test_a_run_keeps_the_environments_of_its_best_epoch(tmp_path):
    def fit(epochs, **options):
        settings = {"epochs": epochs, "patience": 3, "lr": 0.1}
        return train(small_dataset(), "idida", settings=settings, progress=False, **options)

    run = fit(100, out=tmp_path)
    assert run.metrics["best_epoch"] < len(run.log)
    torch.testing.assert_close(load_run(tmp_path).objective_state, fit(run.metrics["best_epoch"]).objective_state)
    assert load_run(tmp_path).explain([("3", "9")])["environment"][0] in range(4)
