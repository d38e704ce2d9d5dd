"""Small graphs whose meaning turns at a known snapshot, and runs on their first snapshots."""

from dataclasses import replace

import numpy as np
import torch

from dyood import Dataset, DynamicGraph, train
from dyood.data import NodeLabels

NODES, LINKS, SNAPSHOTS = 120, 250, 10


def turning_graph(turn=SNAPSHOTS, seed=0):
    """Links and labels follow the feature x0 before ``turn``, and x1 from then on. x2 is noise."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(2, size=(NODES, 3))
    time = np.arange(SNAPSHOTS).repeat(LINKS)
    source, *others = rng.integers(NODES, size=(6, len(time)))
    cue = (time >= turn).astype(int)
    target = np.choose((kind[others, cue] == kind[source, cue]).argmax(0), others)
    node, when = np.tile(np.arange(NODES), SNAPSHOTS), np.arange(SNAPSHOTS).repeat(NODES)
    labels = NodeLabels(*map(torch.from_numpy, (node, when, kind[node, (when >= turn).astype(int)])), ("no", "yes"))
    x = torch.from_numpy(kind + 0.1 * rng.standard_normal(kind.shape))
    return DynamicGraph(torch.from_numpy(np.stack([source, target])), torch.from_numpy(time), features=x, labels=labels)


def until(graph, end):
    kept = graph.labels.time < end
    labels = NodeLabels(graph.labels.node[kept], graph.labels.time[kept], graph.labels.target[kept], ("no", "yes"))
    return graph.with_events(graph.events.where(graph.events.edge_time < end), num_snapshots=end, labels=labels)


def early_run(graph, task="link", **options):
    """Trained on the first six snapshots, and then given the whole graph."""
    data = Dataset.from_graph(until(graph, 6), split=(5, 1, 0), task=task)
    settings = {"layers": 0} | ({"epochs": 30, "lr": 0.05} if task == "node" else {})
    return replace(train(data, settings=settings, progress=False, **options), graph=graph)


def write_links(graph, path, snapshots):
    rows = [f"{u},{v},{time}" for time in snapshots for u, v in graph.links(time).T.tolist()]
    path.write_text("\n".join(["source,target,time", *rows]))
    return path
