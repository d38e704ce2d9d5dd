"""Small generated graphs with a planted shift.

Every node belongs to a lasting community and follows a passing trend, and its features show both. The community
always bears on what is predicted. The trend does so until the test snapshots, and then stops.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from dyood.data.dataset import Dataset, Split
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels

SIZES = (8, 1, 3)

_SNAPSHOTS, _FIRST_TEST = sum(SIZES), sum(SIZES[:2])
_WIDTH = 8
_STRAY_SHARE = 0.08

Indices = NDArray[np.int64]


def demo_links(split: Split) -> Dataset:
    """600 nodes that link within their community, and before the test snapshots mostly within their trend too.

    The held-out links never follow the trend, and have other hubs.
    """
    rng = np.random.default_rng(0)
    num_nodes, num_communities, num_trends = 600, 10, 4
    community = rng.integers(num_communities, size=num_nodes)
    trend = rng.integers(num_trends, size=(_SNAPSHOTS, num_nodes))
    arrival = np.maximum(0, rng.integers(-2 * _SNAPSHOTS, _SNAPSHOTS, size=num_nodes))
    features = _features(rng, community, trend, community_noise=0.5)

    def graph(links_each: int, trend_share: float, unevenness: float) -> DynamicGraph:
        appetite = rng.lognormal(sigma=unevenness, size=num_nodes)
        snapshots = []
        for time in range(_SNAPSHOTS):
            weight = appetite * (arrival <= time)
            trending = round(links_each * trend_share) if 0 < time < _FIRST_TEST else 0
            circle = community * num_trends + trend[time - 1]
            snapshots.append(
                np.hstack(
                    [_links(rng, circle, weight, trending), _links(rng, community, weight, links_each - trending)]
                )
            )
        edge_time = torch.arange(_SNAPSHOTS).repeat_interleave(links_each)
        return DynamicGraph(torch.from_numpy(np.hstack(snapshots)), edge_time, features=features)

    return Dataset(
        graph(links_each=700, trend_share=0.8, unevenness=0.5),
        split,
        shifted=graph(links_each=350, trend_share=0.0, unevenness=1.0),
        notes=("Generated data: half of the features predict links before snapshot 9, and then stop.",),
    )


def demo_nodes(split: Split) -> Dataset:
    """1,200 nodes to be classified by community on arrival. Before the test snapshots, the trend mostly names it."""
    rng = np.random.default_rng(0)
    arrivals, links_each, num_classes = 100, 500, 4
    arrival = np.repeat(np.arange(_SNAPSHOTS), arrivals)
    community = rng.integers(num_classes, size=len(arrival))
    follows = (rng.random(len(arrival)) < 0.7) & (arrival < _FIRST_TEST)
    trend = np.where(follows, community, rng.integers(num_classes, size=len(arrival)))
    features = _features(rng, community, trend, community_noise=2.0)
    snapshots = [
        _links(rng, community, (arrival <= time) * 0.4 ** (time - arrival), links_each) for time in range(_SNAPSHOTS)
    ]
    classes = tuple(f"community {number}" for number in range(num_classes))
    graph = DynamicGraph(
        torch.from_numpy(np.hstack(snapshots)),
        torch.arange(_SNAPSHOTS).repeat_interleave(links_each),
        features=features,
        labels=NodeLabels(torch.arange(len(arrival)), torch.from_numpy(arrival), torch.from_numpy(community), classes),
    )
    return Dataset(
        graph,
        split,
        task="node",
        notes=("Generated data: half of the features predict the label before snapshot 9, and then stop.",),
    )


def _features(rng: np.random.Generator, community: Indices, trend: Indices, community_noise: float) -> torch.Tensor:
    """A noisy code of the community beside one of the trend, which is ``[N]`` or ``[T, N]``."""

    def code(group: Indices, noise: float) -> NDArray[np.float64]:
        centres = rng.standard_normal((group.max() + 1, _WIDTH))
        centres *= np.sqrt(_WIDTH) / np.linalg.norm(centres, axis=1, keepdims=True)
        return (centres[group] + noise * rng.standard_normal((*group.shape, _WIDTH))) / np.hypot(1, noise)

    halves = np.broadcast_arrays(code(community, community_noise), code(trend, 0.3))
    return torch.from_numpy(np.concatenate(halves, axis=-1)).float()


def _links(rng: np.random.Generator, group: Indices, weight: NDArray[np.float64], count: int) -> Indices:
    """``[2, count]`` links whose ends are drawn by ``weight`` and, a few strays aside, share a group."""
    source, stray = rng.choice(len(group), size=(2, count), p=weight / weight.sum())
    order = np.argsort(group, kind="stable")
    mass = np.bincount(group, weight)
    point = np.cumsum(mass)[group[source]] - rng.random(count) * mass[group[source]]
    mate = order[np.searchsorted(np.cumsum(weight[order])[:-1], point)]
    return np.stack([source, np.where(rng.random(count) < _STRAY_SHARE, stray, mate)])
