"""What makes two runs the same run, so that one may continue or stand for the other."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.data.schema import Schema
from dyood.methods.method import Settings
from dyood.methods.registry import plugin_digests

_COLUMNS = ("source", "target", "time", "node_id", "features", "label")


def describe_method(method: str, seed: int, settings: Settings) -> dict[str, Any]:
    plugins = plugin_digests(method, str(settings["encoder"]))
    return {"method": method, "seed": seed, "settings": settings, "plugins": plugins}


def describe_data(dataset: Dataset) -> dict[str, Any]:
    schema = dataset.schema or Schema.default(dataset.graph)
    return {"data": fingerprint(dataset), "ids": ids_digest(dataset.graph), "schema": schema.to_dict()}


def differences(saved: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """How two descriptions differ. What the saved one does not record cannot differ."""
    before, now = ({"method": each["method"], "seed": each["seed"], **each["settings"]} for each in (saved, wanted))
    changed = [f"{key}: {before[key]}, not {value}" for key, value in now.items() if before.get(key, value) != value]
    before, now = _facts(saved), _facts(wanted)
    return changed + [name for name in now if None not in (before[name], now[name]) and before[name] != now[name]]


def _facts(description: dict[str, Any]) -> dict[str, Any]:
    schema = description["schema"]
    return {
        "plugin code": description.get("plugins"),
        "data, split or hold-out": description["data"],
        "node ids or class names": description.get("ids"),
        "dates": [schema["timeline"][key] for key in ("unit", "origin", "step")],
        "time of the newest link": schema.get("latest"),
        "column names": [schema[key] for key in _COLUMNS],
    }


def ids_digest(graph: DynamicGraph) -> str:
    names = list(graph.node_ids), graph.labels and graph.labels.classes
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()


def fingerprint(dataset: Dataset) -> str:
    """A digest of the numbers in a data set that can change a run's result."""
    graph = dataset.graph
    digest = hashlib.sha256(repr((dataset.task, dataset.split, graph, graph.num_sources)).encode())
    tensors = [graph.keys, graph.environment, dataset.shifted and dataset.shifted.keys]
    tensors += [tensor for part in dataset.negatives.values() for tensor in part]
    for part in (graph.features, graph.labels):
        tensors += vars(part).values() if part else []
    for tensor in tensors:
        if isinstance(tensor, Tensor):
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
