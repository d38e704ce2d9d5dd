"""The table of docs/values-and-labels.md: ``python benchmarks/values_and_labels.py DATA``.

DATA holds the folders bitcoin-otc, movielens and dblp-nodes. ``--part validation`` never scores a test snapshot.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from dyood.data import Dataset, load_tables
from dyood.methods.registry import rules_for
from dyood.training.trainer import Trainer


def tested_from(start: str, validation: int, *tables: Any, **options: Any) -> Dataset:
    """Tables whose test starts with the snapshot ``start``. They are read twice, to learn its number."""
    names = load_tables(*tables, **options).snapshot_names
    first = names.index(start)
    return load_tables(*tables, **options, split=(first - validation, validation, len(names) - first))


def bitcoin(root: Path) -> Dataset:
    rows = duckdb.read_csv(
        str(root / "bitcoin-otc/soc-sign-bitcoinotc.csv"), names=["source", "target", "rating", "time"]
    )
    links = rows.project("*, rating < 0 AS negative").fetchnumpy()
    options = {"task": "edge", "label": "negative", "link_features": "rating", "directed": True}
    return tested_from("2014-01", 3, links, every="month", **options)


def movielens(root: Path, films: bool = False) -> Dataset:
    tables = [root / "movielens/ratings.csv", *[root / "movielens/movies.csv"] * films]
    return tested_from(
        "2015-Q1", 8, *tables, every="quarter", task="edge", label="rating", regress=True, bipartite=True
    )


def dblp(root: Path) -> Dataset:
    return load_tables(root / "dblp-nodes/edges.csv.gz", root / "dblp-nodes/nodes.csv.gz", task="node", split="18,2,5")


CASES = {
    "bitcoin-otc": (bitcoin, "auc"),
    "movielens": (movielens, "rmse"),
    "movielens-films": (lambda root: movielens(root, films=True), "rmse"),
    "dblp-nodes": (dblp, "accuracy"),
}


def measure(data: Dataset, method: str, metric: str, part: str, seed: int) -> tuple[float, float]:
    start = time.process_time()
    trainer = Trainer(data, method, seed=seed, device="cpu")
    trainer.fit()
    seconds, task = time.process_time() - start, trainer.task
    return task.report(task.part(data.graph, getattr(data.split, part)), trainer.model, 0)[metric], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="+", default=["robust"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", choices=("validation", "test"), default="test")
    arguments = parser.parse_args()
    for name in arguments.only:
        load, metric = CASES[name]
        data = load(arguments.root)
        for method in (*arguments.methods, *rules_for(data.task)):
            seeds = range(arguments.seeds if method in arguments.methods else 1)
            scores, seconds = np.array([measure(data, method, metric, arguments.part, seed) for seed in seeds]).T
            spread = f" ± {scores.std(ddof=1):.4f}" if len(scores) > 1 else ""
            print(f"{name:<16}{method:<20}{metric} {scores.mean():.4f}{spread}  {seconds.mean():.1f} CPU s", flush=True)


if __name__ == "__main__":
    main()
