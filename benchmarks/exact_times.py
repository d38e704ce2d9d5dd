"""The tables of docs/exact-times.md: python benchmarks/exact_times.py DATA [--seeds N] [--only NAME ...]"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import dyood
from dyood.data.stream import BATCH, Stream
from dyood.tasks.event.scoring import View
from dyood.tasks.event.task import KINDS, by_batch, negatives_of, rank_links
from dyood.tasks.metrics import average_precision

FILES = {
    "canparl": "canparl/edges.csv.gz",
    "collegemsg": "collegemsg/CollegeMsg.txt",
    "wikipedia": "wikipedia/edges.csv.gz",
}


def load(folder: Path, name: str) -> dyood.Dataset:
    path, sides = folder / FILES[name], {"bipartite": name == "wikipedia", "directed": name != "wikipedia"}
    data = dyood.load_tables(path, every="event", split="0.7,0.15,0.15", **sides)
    if name != "canparl":
        return data
    weight = torch.tensor(pd.read_csv(path).query("source != target")[["weight"]].to_numpy())
    return replace(data, graph=data.graph.with_events(data.graph.events._replace(values=weight)))


def published_edgebank(data: dyood.Dataset, window: bool, seed: int) -> float | None:
    """EdgeBank as DyGLib runs it: refreshed once a batch, and without the training links of a tenth of the nodes."""
    stream, rng = Stream(data.graph), np.random.default_rng(seed)
    links, trained = stream.within(data.split.test), len(stream.within(data.split.train))
    hidden = rng.choice(np.unique(stream.ends[:, trained:]), stream.num_nodes // 10, replace=False)
    kept = np.flatnonzero(~np.isin(stream.ends, hidden).any(0) | (np.arange(len(stream.time)) >= trained))
    keys = stream.keys(stream.ends)
    asked = np.stack([keys[links], stream.keys(negatives_of(stream, links, "random"))])
    known = np.zeros(asked.shape)
    for start in range(0, len(links), BATCH):
        past = kept[kept < links[start]]
        past = past[stream.time[past] >= np.quantile(stream.time[past], 0.85)] if window else past
        known[:, start : start + BATCH] = np.isin(asked[:, start : start + BATCH], keys[past])
    return by_batch(average_precision, *known)


def measure(data: dyood.Dataset, method: str, negatives: str, seed: int, rank: bool) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    run = dyood.train(data, method, settings={"negatives": negatives}, seed=seed, device="cpu", progress=False)
    row = {"seconds": time.perf_counter() - wall, "cpu seconds": time.process_time() - cpu}
    if rank:
        view = View(data.graph, run.schema.timeline, None)
        row["mrr of all links"] = (1 / rank_links(view, run.model, view.stream.within(data.split.test))).mean()
    return {kind: 100 * run.metrics["test"][key] for kind, key in KINDS.items()} | row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(FILES.values())}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=FILES, default=list(FILES))
    arguments = parser.parse_args()
    for name in arguments.only:
        data = load(arguments.folder, name)
        checks = [published_edgebank(data, name == "canparl", seed) for seed in range(arguments.seeds)]
        print(f"{name}, EdgeBank as DyGLib runs it:", *(f"{100 * each:.2f}" for each in checks), flush=True)
        for method, negatives in [("edgebank", "random"), ("robust", "random"), ("robust", "historical")]:
            seeds = range(arguments.seeds if method == "robust" else 1)
            rank = (name, method, negatives) == ("wikipedia", "robust", "random")
            rows = pd.DataFrame([measure(data, method, negatives, seed, rank) for seed in seeds])
            cells = (f"{key} {column.mean():.4f} ± {column.std():.4f}" for key, column in rows.items())
            print(f"{name}, {method} for {negatives} negatives:", "; ".join(cells), flush=True)


if __name__ == "__main__":
    main()
