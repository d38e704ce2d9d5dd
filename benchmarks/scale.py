"""Time and peak memory of mini-batch training on a generated graph of Arxiv's size, or a multiple of it.

Usage: python benchmarks/scale.py [SCALE] [METHOD] [KEY=VALUE ...]

It trains four epochs with validation, with a batch size of 65536, and then scores the validation and test snapshots.
"""

import resource
import sys
import time

from workloads import arxiv_sized

from dyood import Dataset, Trainer


def main(scale: str = "1", method: str = "idida", *changes: str) -> None:
    data = Dataset.from_graph(arxiv_sized(int(scale), features=32), split=(18, 1, 1))
    settings = {"batch_size": 65536} | dict(change.split("=") for change in changes)
    links = data.graph.ptr[data.split.train.stop]
    print(f"{data.graph}, {links:,} to train on, largest degree {data.graph.edge_index.flatten().bincount().max():,}")
    start = time.perf_counter()
    trainer = Trainer(data, method, settings)
    print(f"{method} {settings}: set-up {time.perf_counter() - start:.1f} s", flush=True)
    for _ in range(4):
        number, _, _, seconds, _ = trainer.run_epoch()
        print(f"epoch {number}: {seconds:.1f} s, {1e6 * seconds / links:.1f} µs a training link, {peak()}", flush=True)
    start = time.perf_counter()
    trainer.task.evaluate(trainer.model, trainer.schedule.batch_size)
    print(f"evaluation {time.perf_counter() - start:.1f} s, {peak()}")


def peak() -> str:
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"peak memory of the process {size / 1e9:.2f} GB"


if __name__ == "__main__":
    main(*sys.argv[1:])
