"""Each data set's name, with the papers' split and size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dyood.data.dataset import Dataset, Split
from dyood.data.datasets import collab, demo, released
from dyood.data.schema import Schema
from dyood.data.timeline import Timeline
from dyood.errors import InputError


class _Entry(NamedTuple):
    load: Callable[[Path, Split], Dataset]
    sizes: tuple[int, int, int]
    task: str = "link"
    first_time: int = 0
    published_nodes: int | None = None


def _released_links(
    file: str, sizes: tuple[int, int, int], nodes: int | None, first_time: int = 0, num_sources: int | None = None
) -> _Entry:
    load = partial(released.load_links, file=file, length=sum(sizes), num_sources=num_sources)
    return _Entry(load, sizes, "link", first_time, nodes)


_COLLAB_SIZES, _COLLAB_NODES, _COLLAB_START = (10, 1, 5), 23_035, collab.YEARS[0]
_CATALOG = {
    "demo": _Entry(lambda _, split: demo.demo_links(split), demo.SIZES),
    "demo-nodes": _Entry(lambda _, split: demo.demo_nodes(split), demo.SIZES, "node"),
    "collab-past-only": _Entry(partial(collab.load_collab, past_only=True), _COLLAB_SIZES, "link", _COLLAB_START),
    "collab-all-years": _Entry(partial(collab.load_collab, past_only=False), _COLLAB_SIZES, "link", _COLLAB_START),
    "collab-released": _released_links("collab", _COLLAB_SIZES, _COLLAB_NODES, _COLLAB_START),
    "synthetic-0.4": _released_links("collab_04", _COLLAB_SIZES, _COLLAB_NODES, _COLLAB_START),
    "synthetic-0.6": _released_links("collab_06", _COLLAB_SIZES, _COLLAB_NODES, _COLLAB_START),
    "synthetic-0.8": _released_links("collab_08", _COLLAB_SIZES, _COLLAB_NODES, _COLLAB_START),
    "yelp": _released_links("yelp", (15, 1, 8), 13_095, num_sources=3972),
    "act": _released_links("act", (20, 2, 8), None),
    "aminer": _Entry(partial(released.load_aminer, length=17), (11, 3, 3), "node", 2001, 43_141),
    "ogbn-arxiv": _Entry(released.load_arxiv, (11, 3, 6), "node", released.ARXIV_YEARS[0], 168_667),
}
DATASET_NAMES = tuple(_CATALOG)


def load_dataset(name: str, root: str | Path | None = None, *, split: Sequence[float] | str | None = None) -> Dataset:
    """Load one of ``DATASET_NAMES``. Nothing is downloaded, nothing is written to ``root``, and no file's code is run.

    Args:
        root: the folder that holds the data set's files; ``./data`` by default. The demos need none.
        split: three counts of snapshots or three fractions, in place of the papers' split.

    Example:
        >>> load_dataset("demo").split.test
        range(9, 12)
    """
    entry = _CATALOG.get(name.lower())
    if entry is None:
        raise InputError(f"there is no data set {name!r}; choose from {', '.join(DATASET_NAMES)}")
    parts = Split.of(entry.sizes if split is None else split, sum(entry.sizes), entry.task)
    dataset = entry.load(Path("data" if root is None else root).expanduser(), parts)
    notes = dataset.notes
    if entry.published_nodes not in (None, dataset.graph.num_nodes):
        notes += (f"The published data has {entry.published_nodes:,} nodes, so this is not exactly that graph.",)
    schema = replace(Schema.default(dataset.graph), timeline=Timeline(origin=entry.first_time))
    return replace(dataset, schema=schema, notes=notes)
