"""The processed files that the authors of EAGLE and SILD released, and ogbn-arxiv."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.data.dataset import Dataset, Split
from dyood.data.datasets.files import expecting_layout, require_files
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.errors import InputError

ARXIV_YEARS = range(2001, 2021)
_ARXIV_SOURCE = "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip (the folder arxiv/raw in it)"


def load_links(root: Path, split: Split, *, file: str, length: int, num_sources: int | None = None) -> Dataset:
    """A link data set in DIDA's layout, of ``length`` snapshots, with its stored negatives."""
    (path,) = require_files(root, [file], "the folder data/ of https://github.com/RingBDStack/EAGLE")
    data = _read_tensors(path)
    graphs, negatives, notes = {}, {}, []
    with expecting_layout(path, "'x', and 'edge_index_list', 'pedges' and 'nedges' under 'train' and 'test'"):
        for name, part in (("graph", data["train"]), ("shifted", data["test"])):
            graph = graphs[name] = _graph(part["edge_index_list"], length, features=data["x"], num_sources=num_sources)
            negatives[name] = _pair_lists(part["nedges"], length)
            check_index("nedges", torch.cat(negatives[name], dim=1), graph.num_nodes)
            if num_sources is not None:  # the file has both orders, and a bipartite head reads the source first
                negatives[name] = [pairs.sort(dim=0).values for pairs in negatives[name]]
            if not torch.equal(_graph(part["pedges"], length, num_nodes=graph.num_nodes).keys, graph.keys):
                notes = ["The file's pedges differ from its edge_index_list; the latter are the links that are scored."]
    if torch.equal(graphs["graph"].keys, graphs["shifted"].keys):  # The synthetic sets hold nothing out.
        del graphs["shifted"], negatives["shifted"]
    notes.insert(0, "Scores use the file's own negatives, and so do not compare with those on sampled ones.")
    if file.startswith("collab"):
        notes.append("These features see the future: they average an author's papers of all years.")
    return Dataset(graphs["graph"], split, shifted=graphs.get("shifted"), negatives=negatives, notes=tuple(notes))


def load_aminer(root: Path, split: Split, *, length: int) -> Dataset:
    """Citations between papers, each labelled with its venue in the snapshot whose mask holds it."""
    (path,) = require_files(root, ["processed_data_128.pt"], "the SILD release, https://github.com/wondergo2017/sild")
    data = _read_tensors(path)
    with expecting_layout(path, f"'x', 'y', and {length} entries each in 'edge_index' and 'node_masks'"):
        target = data["y"].flatten()
        check_shape("y", target, len(data["x"]))
        members = [torch.arange(len(target))[mask].flatten() for mask in _per_snapshot(data["node_masks"], length)]
        node = torch.cat(members)
        labels = NodeLabels(node, _snapshot_index(members), target[node].long(), _class_names(target))
        graph = _graph(data["edge_index"], length, features=data["x"], labels=labels)
    return Dataset(graph, split, task="node")


def load_arxiv(root: Path, split: Split) -> Dataset:
    """ogbn-arxiv from 2001 on. A citation is dated by the later of its papers, so none reaches into the future."""
    files = {"edge": np.int64, "node-feat": np.float32, "node-label": np.int64, "node_year": np.int64}
    paths = require_files(root, [f"{name}.csv.gz" for name in files], _ARXIV_SOURCE)
    with expecting_layout(root, "the Open Graph Benchmark's raw files of ogbn-arxiv"):
        edges, x, target, year = (
            torch.from_numpy(np.loadtxt(path, dtype, delimiter=",", ndmin=2))
            for path, dtype in zip(paths, files.values(), strict=True)
        )
        check_index("edge.csv.gz", edges, len(x))
        target, time = target[:, 0], year[:, 0] - ARXIV_YEARS[0]
        kept = time >= 0
        edges = edges[kept[edges].all(dim=1)].T
        graph = DynamicGraph(
            (kept.cumsum(0) - 1)[edges],
            time[edges].amax(dim=0),
            num_snapshots=len(ARXIV_YEARS),
            features=x[kept],
            labels=NodeLabels(torch.arange(int(kept.sum())), time[kept], target[kept], _class_names(target)),
            directed=True,
            node_ids=[str(node) for node in kept.nonzero()[:, 0].tolist()],
        )
    note = f"{int((~kept).sum()):,} papers from before {ARXIV_YEARS[0]} are left out, with their citations."
    return Dataset(graph, split, task="node", notes=(note,))


def _read_tensors(path: Path) -> Any:
    with expecting_layout(path, "a dict saved by torch.save"):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            pass  # torch's own message advises loading the file unsafely.
    raise InputError(
        f"{path} is not a file of plain tensors, lists and dicts, and dyood loads nothing else, since that could run "
        "code. Check that the download is the file itself, and not a web page or a Git LFS pointer"
    )


def _per_snapshot(entries: Sequence[Tensor], length: int) -> Sequence[Tensor]:
    if len(entries) != length:
        raise ValueError(f"expected {length} snapshots, got {len(entries)}")
    return entries


def _pair_lists(entries: Sequence[Tensor], length: int) -> list[Tensor]:
    lists = [pairs.long() if pairs.numel() else torch.zeros(2, 0).long() for pairs in _per_snapshot(entries, length)]
    for pairs in lists:
        check_shape("each snapshot's pairs", pairs, 2, "E")
    return lists


def _snapshot_index(entries: Sequence[Tensor]) -> Tensor:
    return torch.repeat_interleave(torch.tensor([entry.shape[-1] for entry in entries]))


def _graph(entries: Sequence[Tensor], length: int, **options: Any) -> DynamicGraph:
    lists = _pair_lists(entries, length)
    return DynamicGraph(torch.cat(lists, dim=1), _snapshot_index(lists), num_snapshots=length, **options)


def _class_names(target: Tensor) -> tuple[str, ...]:
    return tuple(map(str, range(int(target.max()) + 1)))
