"""Graphs to time on. COLLAB is the real one if DYOOD_COLLAB names a folder with its edges.csv and nodes.parquet."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch

from dyood.data import Dataset, DynamicGraph, load_tables

COLLAB_FOLDER = os.environ.get("DYOOD_COLLAB")


def growing_graph(
    nodes: int, links: int, snapshots: int, *, growth: float = 1.1, skew: float = 1.5, features: int = 0
) -> DynamicGraph:
    """Snapshots grow by a factor each, and nodes arrive in step. ``skew`` above 1 favours old nodes, making hubs."""
    rng = np.random.default_rng(0)
    share = growth ** np.arange(snapshots)
    time = rng.choice(snapshots, links, p=share / share.sum())
    born = np.cumsum(share)[time] / share.sum() * nodes
    source = born - rng.random(links) * (share[time] / share.sum() * nodes)
    edge_index = torch.from_numpy(np.stack([source, born * rng.random(links) ** skew]).astype(np.int64)).clamp(
        0, nodes - 1
    )
    x = torch.from_numpy(rng.standard_normal((nodes, features), np.float32)) if features else None
    return DynamicGraph(edge_index, torch.from_numpy(time), num_nodes=nodes, num_snapshots=snapshots, features=x)


@cache
def collab() -> Dataset:
    if COLLAB_FOLDER is None:
        return Dataset.from_graph(growing_graph(23_036, 64_500, 16, features=32), split="10,1,5")
    folder = Path(COLLAB_FOLDER)
    return load_tables(folder / "edges.csv", folder / "nodes.parquet", holdout="field=Data Mining", split="10,1,5")


def arxiv_sized(scale: int = 1, features: int = 0) -> DynamicGraph:
    return growing_graph(170_000 * scale, 1_600_000 * scale, 20, growth=1.35, skew=2.5, features=features)
