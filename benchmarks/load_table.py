"""Time and peak memory of loading a CSV of links: python benchmarks/load_table.py [ROWS ...]"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory


def write(path: Path, rows: int) -> None:
    """Random links among rows / 10 text ids, over two years of epoch seconds."""
    import duckdb

    nodes = rows // 10
    duckdb.sql(
        f"""SELECT 'user' || hash(range, 1) % {nodes} AS source, 'user' || hash(hash(range), 2) % {nodes} AS target,
        1577836800 + hash(hash(hash(range))) % 63072000 AS time FROM range({rows})"""
    ).to_csv(str(path))


def load(path: Path, rows: int) -> str:
    from dyood.data import load_tables

    start = time.perf_counter()
    graph = load_tables(path, every="month").graph
    seconds = time.perf_counter() - start
    assert graph.num_snapshots == 24 and graph.num_links > 0.99 * rows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{rows:>12,} rows {graph.num_nodes:>10,} nodes {seconds:6.2f} s {peak / 1e9:5.2f} GB peak"


if __name__ == "__main__":
    # A process for each step, so that each peak is its own.
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for count in [int(argument) for argument in sys.argv[1:]] or [1_000_000, 10_000_000]:
            pool.submit(write, Path(folder, "links.csv"), count).result()
            print(pool.submit(load, Path(folder, "links.csv"), count).result(), flush=True)
