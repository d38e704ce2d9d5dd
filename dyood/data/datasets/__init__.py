"""Named data sets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dyood.data.dataset import Dataset, Split
from dyood.data.datasets.demo import demo_links, demo_nodes
from dyood.errors import InputError

_LOADERS = {"demo": demo_links, "demo-nodes": demo_nodes}
DATASET_NAMES = tuple(_LOADERS)


def load_dataset(name: str, root: str | Path | None = None, *, split: Sequence[float] | str | None = None) -> Dataset:
    """Load a named data set."""
    if name not in _LOADERS:
        raise InputError(f"there is no data set {name!r}; choose from {', '.join(DATASET_NAMES)}")
    dataset = _LOADERS[name]()
    if split is None:
        return dataset
    return replace(dataset, split=Split.of(split, dataset.graph.num_snapshots, dataset.task))
