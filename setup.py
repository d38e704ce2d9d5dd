"""Builds the native module with CMake. It does not import or link torch, so an isolated build needs none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Machine code for Turing to Hopper, and PTX from which the driver builds it for later GPUs.
ARCHITECTURES = ("75", "80", "90")
# The newest things that the kernels use; they came with CUDA 11.7.
PROBE = """#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <functional>
__global__ void probe(const __grid_constant__ int) {}
"""


def usable_architectures(nvcc: str) -> list[str]:
    """None, if this nvcc is too old for the kernels or for the host's compiler."""
    listed = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout.split()
    known = [number for number in ARCHITECTURES if f"compute_{number}" in listed]
    with TemporaryDirectory() as folder:
        Path(folder, "probe.cu").write_text(PROBE)
        command = [nvcc, "-std=c++17", "-c", "probe.cu", *(f"-arch=sm_{number}" for number in known[:1])]
        return known if known and subprocess.run(command, cwd=folder).returncode == 0 else []


def choose_cuda() -> tuple[str, str, str]:
    """The compiler, its list of architectures, and the words that end "dyood was built ..."."""
    asked = os.environ.get("DYOOD_CUDA_ARCHITECTURES")
    if asked == "none":
        return "", "", "for the CPU only, as DYOOD_CUDA_ARCHITECTURES asked"
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = [nvcc for path in (None, toolkit) if (nvcc := shutil.which("nvcc", path=path))]
    if asked and found:
        return found[0], asked, f"with CUDA kernels for {asked.replace(';', ', ')}"
    for nvcc in found:
        if known := usable_architectures(nvcc):
            architectures = ";".join([*(f"{number}-real" for number in known[:-1]), known[-1]])
            return nvcc, architectures, f"with CUDA kernels for sm {', '.join(known)} and later"
    if found:
        return "", "", "for the CPU only: its nvcc was older than 11.7, or refused the host's C++ compiler"
    return "", "", "for the CPU only: no nvcc was on PATH or under CUDA_HOME"


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        nvcc, architectures, note = choose_cuda()
        print(f"dyood: building {note}")
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(ext.name)).resolve().parent,
            "CMAKE_CUDA_COMPILER": nvcc,
            "CMAKE_CUDA_ARCHITECTURES": architectures,
            "DYOOD_CUDA_NOTE": note,
            "DYOOD_EMULATOR": bool(self.editable_mode or os.environ.get("DYOOD_EMULATOR")),
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        # --fresh: a cache left by an earlier isolated build names tools that no longer exist.
        subprocess.run(["cmake", "--fresh", "-G", "Ninja", "-S", ".", "-B", self.build_temp, *definitions], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


if __name__ == "__main__":
    setup(ext_modules=[Extension("dyood._native", sources=[])], cmdclass={"build_ext": CMakeBuild})
