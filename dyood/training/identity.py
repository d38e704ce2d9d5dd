"""What makes two runs the same run, so that one may continue or stand for the other."""

import hashlib
import json
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyood.data.dataset import Dataset
from dyood.data.graph import DynamicGraph
from dyood.data.link_values import event_keys
from dyood.data.schema import Schema
from dyood.methods.registry import METHODS
from dyood.methods.settings import Settings
from dyood.ops.integers import sort
from dyood.registry import TASKS
from dyood.training.code_digest import code_digest

_COLUMNS = ("source", "target", "time", "node_id", "features", "label")


def describe_method(method: str, task: str, seed: int, settings: Settings) -> dict[str, Any]:
    own = {name: METHODS.added[name] for name in (method, settings["encoder"]) if name in METHODS.added}
    plugins = {name: code_digest(each.encoder, each.objective, *each.heads.values()) for name, each in own.items()}
    plugins |= {f"task {task}": code_digest(TASKS[task])} if task in TASKS.added else {}
    return {"method": method, "seed": seed, "settings": json.loads(json.dumps(settings)), "plugins": plugins}


def describe_data(dataset: Dataset) -> dict[str, Any]:
    schema = dataset.schema or Schema.default(dataset.graph)
    digests = {"data": fingerprint(dataset), "ids": ids_digest(dataset.graph), "values": values_digest(dataset)}
    return digests | {"schema": schema.to_dict()}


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
        "link values, link labels, exact times, repeats or label delay": description.get("values"),
        "dates": [schema["timeline"][key] for key in ("unit", "origin", "step")],
        "time of the newest link": schema.get("latest"),
        "column names": [schema[key] for key in _COLUMNS],
    }


def ids_digest(graph: DynamicGraph) -> str:
    names = list(graph.node_ids), graph.labels and graph.labels.classes
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()


def values_digest(dataset: Dataset) -> str:
    """A digest of what the snapshots leave out, whatever the order of the rows."""
    schema, labels = dataset.schema or Schema(), dataset.graph.labels
    named = list(schema.link_codings), schema.link_label, schema.link_classes
    digest = hashlib.sha256(json.dumps([named, schema.label_delay or 0, labels and labels.delay]).encode())
    for graph in filter(None, (dataset.graph, dataset.shifted)):
        keys, values = event_keys(graph, graph.events), graph.events.values
        if TASKS[dataset.task].exact and graph.events.exact_time is not None:
            times = graph.events.exact_time.double().contiguous().view(torch.float32).view(-1, 2)
            values = times if values is None else torch.cat([times, values], 1)
        if values is None:
            digest.update(sort(keys).numpy().data)
        else:
            rows = np.column_stack([keys.numpy()[:, None].view(np.int32), values.numpy().view(np.int32)])
            digest.update(np.sort(np.ascontiguousarray(rows).view(f"V{4 * rows.shape[1]}").ravel()).tobytes())
    return digest.hexdigest()


def fingerprint(dataset: Dataset) -> str:
    """A digest of the numbers in a data set that can change a run's result."""
    graph = dataset.graph
    digest = hashlib.sha256(repr((dataset.task, dataset.split, graph, graph.num_sources)).encode())
    tensors = [graph.keys, graph.environment, dataset.shifted and dataset.shifted.keys]
    tensors += [tensor for part in dataset.negatives.values() for tensor in part]
    for part in (graph.features, graph.labels):
        tensors += [getattr(part, field.name) for field in fields(part)] if part else []
    for tensor in tensors:
        if isinstance(tensor, Tensor):
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
