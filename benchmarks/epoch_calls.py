"""Counts what the host does in one full-batch epoch when the GPU's code path is selected.

Usage: python benchmarks/epoch_calls.py [METHOD]

It needs no GPU, but an editable install, whose emulator plays the GPU's kernels. On a GPU the step and the
validation are each replayed as one CUDA graph, where the method allows.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from dyood import Dataset, DynamicGraph, Trainer
from dyood.ops import native

counts = Counter()
stage = "eager"
READS = ("item", "tolist", "__bool__", "__int__", "__float__", "nonzero", "unique", "bincount")


class Calls(TorchDispatchMode):
    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        counts[stage, "operator calls"] += not function.is_view and "empty" not in function.__name__
        return function(*args, **kwargs or {})


class Reads(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        counts[stage, "host reads"] += function.__name__ in READS
        # Those functions call NumPy for CPU tensors alone, and one torch operator for any other.
        sorts = sys._getframe(1).f_globals["__name__"] == "dyood.ops.integers"
        counts[stage, "NumPy round trips"] += function.__name__ in ("numpy", "__array__") and not sorts
        counts[stage, "operator calls"] += function.__name__ == "numpy" and sorts
        return function(*args, **kwargs or {})


def staged(name: str, work: Callable) -> Callable:
    def run(*args: Any) -> Any:
        global stage
        stage = name
        result = work(*args)
        stage = "eager"
        return result

    return run


def main(method: str = "idida") -> None:
    graph = DynamicGraph(torch.randint(80, (2, 600)), torch.arange(600) % 6, features=torch.randn(80, 8))
    # The emulator's tensors are on the CPU, where indices are checked by reading them. A GPU's kernels check their own.
    with (
        native.cpu_backend(native.EMULATED_GPU),
        patch.object(sys.modules["dyood.ops.pair_dot"], "check_index"),
        patch("dyood.ops.projection.check_index"),
    ):
        trainer = Trainer(Dataset.from_graph(graph, split=(4, 1, 1)), method, device="cpu")
        trainer._replayed, trainer._score = lambda step: staged("step", step), staged("validation", trainer._score)
        trainer.run_epoch()
        with Reads(), Calls():
            trainer.run_epoch()
    for (where, what), count in sorted(counts.items()):
        print(f"{where}: {count} {what}")


if __name__ == "__main__":
    main(*sys.argv[1:])
