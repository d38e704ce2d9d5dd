"""Builds the native module with CMake. It does not import or link torch, so an isolated build needs none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Machine code for Turing to Hopper, and PTX from which the driver builds it for later GPUs.
CUDA_ARCHITECTURES = os.environ.get("DYOOD_CUDA_ARCHITECTURES", "75-real;80-real;90")


def find_nvcc() -> str | None:
    if CUDA_ARCHITECTURES == "none":
        return None
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("nvcc") or shutil.which("nvcc", path=toolkit / "bin")


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        nvcc = find_nvcc()
        print(f"dyood: building CUDA kernels with {nvcc}" if nvcc else "dyood: no nvcc, building for the CPU only")
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(ext.name)).resolve().parent,
            "CMAKE_CUDA_COMPILER": nvcc or "",
            "CMAKE_CUDA_ARCHITECTURES": CUDA_ARCHITECTURES,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        # --fresh: a cache left by an earlier isolated build names tools that no longer exist.
        subprocess.run(["cmake", "--fresh", "-G", "Ninja", "-S", ".", "-B", self.build_temp, *definitions], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(ext_modules=[Extension("dyood._native", sources=[])], cmdclass={"build_ext": CMakeBuild})
