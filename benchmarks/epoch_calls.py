"""Counts what the host does in a full-batch epoch on a GPU, with and without the replay of CUDA graphs.

Usage: python benchmarks/epoch_calls.py [METHOD ...]

It needs no GPU, but an editable install: it runs on the tests' pretend GPU, whose kernels are played by the emulator.
"""

import sys
from pathlib import Path

import torch

from dyood import Dataset, DynamicGraph, Trainer

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mock_gpu import counts, mock_gpu


def main(methods: list[str]) -> None:
    graph = DynamicGraph(torch.randint(80, (2, 600)), torch.arange(600) % 6, features=torch.randn(80, 8))
    for method in methods:
        for replayed in (False, True):
            with mock_gpu():
                settings = {"cuda_graph": replayed, "steps": 1, "draws": 1}
                trainer = Trainer(Dataset.from_graph(graph, split=(4, 1, 1)), method, settings)
                for _ in range(4):
                    counts.clear()
                    trainer.run_epoch()
            print(method, *(f"{counts[what]} {what}" for what in ("replays", "calls", "reads", "uploads")), sep=", ")


if __name__ == "__main__":
    main(sys.argv[1:] or ["idida", "dspa", "robust"])
