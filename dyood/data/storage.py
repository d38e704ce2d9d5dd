"""A graph on disk: tensors in safetensors and the rest in JSON, so that loading runs no code."""

import json
import os
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save

from dyood.atomic import write_atomically
from dyood.data.features import NodeFeatures
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.data.links import Events
from dyood.errors import InputError

_VERSION = 2  # version 1 is the same without exact times and values
_TENSORS, _RECORD = "graph.safetensors", "graph.json"


def save_graph(graph: DynamicGraph, folder: str | os.PathLike[str]) -> None:
    """Write ``graph.safetensors`` and ``graph.json`` into a folder, each atomically."""
    tensors = graph.events._asdict()
    record = {name: getattr(graph, name) for name in ("num_nodes", "num_snapshots", "directed", "num_sources")}
    record |= {"version": _VERSION, "node_ids": list(graph.node_ids), "features": None, "classes": None}
    if graph.features is not None:
        record["features"] = graph.features.names
        tensors |= {f"features.{name}": getattr(graph.features, name) for name in ("values", "node", "time")}
    if graph.labels is not None:
        record["classes"] = graph.labels.classes
        record["label_delay"] = graph.labels.delay
        tensors |= {f"labels.{name}": getattr(graph.labels, name) for name in ("node", "time", "target", "environment")}
    # safetensors refuses tensors that share memory.
    own = {name: tensor.contiguous().clone() for name, tensor in tensors.items() if tensor is not None}
    write_atomically(Path(folder, _TENSORS), save(own))
    write_atomically(Path(folder, _RECORD), json.dumps(record).encode())


def load_graph(folder: str | os.PathLike[str]) -> DynamicGraph:
    """The graph that :func:`save_graph` wrote."""
    try:
        record = json.loads(Path(folder, _RECORD).read_bytes())
        if (version := record.pop("version")) not in (1, _VERSION):
            raise ValueError(f"its format is version {version}, and this dyood reads version {_VERSION}")
        tensors = load(Path(folder, _TENSORS).read_bytes())
        features = labels = None
        if (names := record.pop("features")) is not None:
            values, node, time = (tensors[f"features.{name}"] for name in ("values", "node", "time"))
            features = NodeFeatures(values, node, time, tuple(names))
        if (classes := record.pop("classes")) is not None:
            node, time, target = (tensors[f"labels.{name}"] for name in ("node", "time", "target"))
            delay = record.pop("label_delay", None)
            labels = NodeLabels(node, time, target, tuple(classes), tensors.get("labels.environment"), delay)
        record |= {name: tensors[name] for name in Events._fields if name in tensors}
        return DynamicGraph(features=features, labels=labels, **record)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(f"cannot load the graph in {folder}: {error}") from None
