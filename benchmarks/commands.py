"""Wall-clock time of each command, start-up included, on a small and a large generated table.

Usage: python benchmarks/commands.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import growing_graph

from dyood import write_table

SIZES = {"10,000 links": (2_000, 10_000), "500,000 links": (100_000, 500_000)}
NODE_TASK = "--nodes nodes.csv --task node --label label"
COMMANDS = (
    "--help",
    "shift links.csv --out shift",
    "train links.csv --epochs 10 --out robust",
    "train links.csv --epochs 10 --method idida --out idida",
    "train links.csv --epochs 10 --method dspa --out dspa",
    f"train links.csv --epochs 10 --method idida {NODE_TASK} --out classes",
    "predict robust one-pair.csv",
    "predict robust links.csv",
    "predict robust ten-nodes.csv --top-k 10",
    "predict robust --embeddings --out embeddings.parquet",
)


def write_tables(folder: Path, nodes: int, links: int) -> None:
    graph, rng = growing_graph(nodes, links, 12), np.random.default_rng(0)
    ids = np.char.add("node", np.arange(nodes).astype(str))
    source, target = ids[graph.edge_index.numpy()]
    write_table({"source": source, "target": target, "year": 2000 + graph.edge_time.numpy()}, folder / "links.csv")
    write_table({"source": source[:1], "target": target[-1:]}, folder / "one-pair.csv")
    write_table({"source": ids[:10]}, folder / "ten-nodes.csv")
    features = {f"x{column}": rng.standard_normal(nodes, np.float32) for column in range(16)}
    write_table({"id": ids, "label": rng.integers(5, size=nodes), **features}, folder / "nodes.csv")


def seconds(command: str, folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "dyood", *command.split()], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    columns = []
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            write_tables(Path(folder), *size)
            columns.append([f"{seconds(command, Path(folder)):.2f}" for command in COMMANDS])
    print(f"| seconds | {' | '.join(SIZES)} |\n|{' --- |' * (1 + len(SIZES))}")
    for command, *times in zip(COMMANDS, *columns, strict=True):
        print(f"| `{command.partition(' --out')[0]}` | {' | '.join(times)} |")
