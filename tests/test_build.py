"""The choice of CUDA compiler, with stand-ins for nvcc."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pybind11", SimpleNamespace())
    choose_cuda = runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))["choose_cuda"]
    monkeypatch.delenv("DYOOD_CUDA_ARCHITECTURES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))

    def with_compilers(**compilers):
        for folder, (architectures, status) in compilers.items():
            nvcc = tmp_path / folder / "bin/nvcc"
            nvcc.parent.mkdir(parents=True)
            listing = " ".join(f"compute_{number}" for number in architectures)
            nvcc.write_text(f'#!/bin/sh\n[ "$1" = --list-gpu-arch ] && echo {listing} || exit {status}\n')
            nvcc.chmod(0o755)
        return choose_cuda()

    return with_compilers


def test_a_current_nvcc_builds_for_all(choose):
    assert choose(path=([75, 80, 86, 90], 0))[1:] == (
        "75-real;80-real;90",
        "with CUDA kernels for sm 75, 80, 90 and later",
    )


def test_an_nvcc_from_before_hopper_builds_what_it_knows(choose):
    assert choose(path=([70, 75, 80, 86], 0))[1] == "75-real;80"


@pytest.mark.parametrize("compiler", [([70, 75, 80], 1), ([], 1)])
def test_an_nvcc_that_cannot_compile_the_kernels_leaves_a_cpu_build(choose, compiler):
    nvcc, _, note = choose(path=compiler)
    assert (nvcc, note.startswith("for the CPU only: its nvcc was older")) == ("", True)


def test_an_old_nvcc_on_the_path_does_not_hide_a_good_one(choose):
    assert choose(path=([75], 1), home=([75, 80, 90], 0))[0].endswith("home/bin/nvcc")


def test_no_nvcc(choose):
    assert "no nvcc" in choose()[2]
