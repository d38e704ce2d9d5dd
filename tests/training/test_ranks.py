"""Two gloo ranks on loopback, against one process. Run as a script, this file is the ranks' program."""

import json
import os
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from method_checks import small_dataset
from objective_checks import flat_gradient
from safetensors.torch import load_file, save_file

import dyood
from dyood import InputError, Trainer, compare, train
from dyood.atomic import locked
from dyood.methods.registry import DEFAULT_METHOD
from dyood.nn import ranks
from dyood.training.devices import seeded, torchrun_group, world

CASES = {
    f"{method} {task} {settings}": (method, task, settings)
    for task in ("link", "node")
    for method, settings in [
        ("idida", {}),
        ("idida", {"batch_size": 25}),
        ("idida", {"sampling": "spatial"}),
        ("idida", {"sampling": "temporal"}),
        ("dspa", {"flips": "uniform", "anchors": 20}),
        *((name, {"encoder": "erm"}) for name in ("irm", "vrex", "groupdro")),
        (DEFAULT_METHOD, {"dropout": 0}),
    ]
}


def first_gradient(method, task, settings):
    trainer = Trainer(small_dataset(task), method, settings, device="cpu")
    with ranks.shared_batch(trainer.world_size > 1), seeded(trainer.device, 0) as rng:
        return flat_gradient(trainer, trainer.objective(trainer.model, next(trainer.batches(rng))))


def short_run(out, **options):
    settings = {"epochs": 4, "batch_size": 200}
    return train(small_dataset(), "idida", settings=settings, device="cpu", out=out, progress=False, **options)


def short_comparison(out):
    return compare(small_dataset(), ["dida"], out=out, seeds=2, settings={"epochs": 2}, device="cpu", progress=False)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    # Absolute, since the ranks start in another folder.
    inherited = [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    path = os.pathsep.join(map(str, [Path(__file__).parents[1], Path(dyood.__file__).parents[1], *inherited]))
    environment = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": loopback}
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run([sys.executable, *launcher, __file__, str(out)], env=environment, cwd=out, check=True, timeout=300)
    return out


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_get_the_gradient_of_one_process(two_ranks, case):
    expected = first_gradient(*CASES[case])
    for rank in (0, 1):
        got = load_file(two_ranks / f"gradients-{rank}.safetensors")[case]
        assert (got - expected).abs().max() <= 1e-5 * expected.abs().max()


def test_one_rank_writes_the_run(two_ranks):
    metrics = json.loads((two_ranks / "run/metrics.json").read_text())
    assert metrics["world_size"] == 2
    assert metrics["test"]["auc"] == pytest.approx(short_run(None).metrics["test"]["auc"], abs=0.005)


def test_the_ranks_share_a_comparison(two_ranks, tmp_path):
    alone = short_comparison(tmp_path).rows()
    assert len((two_ranks / "comparison/results.csv").read_text().splitlines()) == len(alone) + 1
    for row in alone:
        metrics = json.loads((two_ranks / "comparison" / row["run"] / "metrics.json").read_text())
        assert (metrics["world_size"], metrics["test"]["auc"]) == (1, pytest.approx(row["test"], abs=1e-3))


def test_the_ranks_run_this_dyood_and_are_all_refused_a_folder_in_use(two_ranks):
    for rank in (0, 1):
        source, refusal = (two_ranks / f"seen-{rank}.txt").read_text().splitlines()
        assert Path(source).samefile(dyood.__file__)
        assert "another dyood is writing" in refusal


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with torchrun_group(torch.device("cpu")):
        gradients = {name: first_gradient(*case) for name, case in CASES.items()}
        save_file(gradients, folder / f"gradients-{world()[0]}.safetensors")
        short_run(folder / "run")
        short_run(folder / "run", overwrite=True)
        with locked(folder / "busy") if world()[0] == 0 else nullcontext(), pytest.raises(InputError) as refusal:
            short_run(folder / "busy")
        (folder / f"seen-{world()[0]}.txt").write_text(f"{dyood.__file__}\n{refusal.value}")
        short_comparison(folder / "comparison")
