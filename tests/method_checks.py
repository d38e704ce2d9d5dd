"""Small data for tests that train."""

import os
from functools import cache
from pathlib import Path

import torch

from dyood.data import Dataset, DynamicGraph, NodeLabels

# A folder of the public data sets, laid out as docs/choosing.md says. Tests that need it skip without it.
REAL_DATA = Path(os.environ.get("DYOOD_DATA", os.devnull))


def community_graph(nodes=60, snapshots=6, links=90, seed=0, features=True, **options):
    """Three communities that link mostly within themselves. Features and labels tell them apart."""
    generator = torch.Generator().manual_seed(seed)
    source, step = torch.randint(nodes, (2, snapshots * links), generator=generator)
    stray = torch.rand(len(source), generator=generator) < 0.1
    target = torch.where(stray, step, (source + 3 * step) % (nodes // 3 * 3))
    community = torch.arange(nodes) % 3
    x = torch.eye(3, 5)[community] + 0.4 * torch.randn(nodes, 5, generator=generator)
    labels = NodeLabels(torch.arange(nodes), torch.arange(nodes) // 3 % snapshots, community, ("a", "b", "c"))
    return DynamicGraph(
        torch.stack([source, target]),
        torch.arange(snapshots).repeat_interleave(links),
        num_nodes=nodes,
        features=x if features else None,
        labels=labels,
        **options,
    )


@cache
def small_dataset(task="link"):
    return Dataset.from_graph(
        community_graph(), split=(4, 1, 1), task=task, shifted=community_graph(seed=1, links=40).replace(features=None)
    )
