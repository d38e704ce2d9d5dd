"""The files of a saved run. docs/runs.md describes the format."""

from __future__ import annotations

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from dyood.atomic import write_atomically
from dyood.data.dataset import Dataset
from dyood.errors import InputError

FORMAT_VERSION = 1
DESCRIPTION, HISTORY, LOG = "run.json", "history", "log.csv"
CHECKPOINT, WEIGHTS = "checkpoint.safetensors", "weights.safetensors"
METRICS = "metrics.json"  # written last, so it marks a finished run


class RunFolder:
    """Reads and writes one run's files. Each write is atomic."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def check_usable(self, description: dict[str, Any], resume: bool, overwrite: bool) -> None:
        """Refuse a folder that holds anything but this same run, unless asked to replace that run."""
        if resume and overwrite:
            raise InputError("give --resume or --overwrite, not both")
        if not self.has(DESCRIPTION):
            check_vacant(self.path, "a dyood run")
        elif resume:
            if changed := differences(self.description(), description):
                raise InputError(f"cannot resume {self.path}, which was started with other {'; '.join(changed)}")
        elif not overwrite:
            state = "a finished run" if self.has(METRICS) else "an unfinished run, which --resume continues"
            raise InputError(f"{self.path} already holds {state}. Choose another --out, or replace it with --overwrite")

    def start(self, description: dict[str, Any]) -> None:
        """Remove an earlier run's own files, and describe the new run."""
        for name in (METRICS, CHECKPOINT, WEIGHTS, LOG):
            (self.path / name).unlink(missing_ok=True)
        if self.has(HISTORY):
            shutil.rmtree(self.path / HISTORY)
        self.write_json(DESCRIPTION, description)

    def description(self) -> dict[str, Any]:
        if not self.has(DESCRIPTION):
            raise InputError(f"{self.path} is not a dyood run: it has no {DESCRIPTION}")
        description = self.read_json(DESCRIPTION)
        if description.get("format") != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has run format {description.get('format')!r}, but this dyood reads format "
                f"{FORMAT_VERSION}; upgrade dyood"
            )
        return description

    def write_json(self, name: str, record: dict[str, Any]) -> None:
        write_atomically(self.path / name, (json.dumps(record, indent=2, allow_nan=False) + "\n").encode())

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{self.path / name} is missing or damaged: {error}") from None

    def write_tensors(self, name: str, tensors: dict[str, Tensor]) -> None:
        # Copies, because parameters are views of one vector and safetensors refuses shared memory.
        copies = {
            key: value.to("cpu", copy=True, memory_format=torch.contiguous_format) for key, value in tensors.items()
        }
        write_atomically(self.path / name, save(copies))

    def read_tensors(self, name: str) -> dict[str, Tensor]:
        try:
            return load_file(self.path / name)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{self.path / name} is missing or damaged: {error}") from None


def check_vacant(path: Path, what: str) -> None:
    """Require a new or empty folder. Hidden files, such as a killed write's draft, do not count."""
    if path.exists() and (not path.is_dir() or any(not entry.name.startswith(".") for entry in path.iterdir())):
        raise InputError(f"{path} exists and is not {what}; give --out a new or empty folder")


def differences(saved: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """How two descriptions differ in what decides a run's result."""
    before, now = ({"method": each["method"], "seed": each["seed"], **each["settings"]} for each in (saved, wanted))
    changed = [f"{key}: {before[key]}, not {value}" for key, value in now.items() if before.get(key, value) != value]
    return changed + ["data, split or hold-out"] * (saved["data"] != wanted["data"])


def fingerprint(dataset: Dataset) -> str:
    """A digest of everything in a data set that can change a run's result."""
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
