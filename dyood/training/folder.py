"""The files of a saved run. docs/runs.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from dyood.atomic import locked, write_atomically
from dyood.data.storage import load_graph
from dyood.errors import InputError
from dyood.methods.settings import Settings
from dyood.model.protocols import Problem
from dyood.training.devices import gather_from_ranks, world
from dyood.training.identity import differences, ids_digest
from dyood.training.migrations import upgraded

FORMAT_VERSION = 2
DESCRIPTION, HISTORY, LOG = "run.json", "history", "log.csv"
CHECKPOINT, WEIGHTS = "checkpoint.safetensors", "weights.safetensors"
METRICS = "metrics.json"  # written last, so it marks a finished run
REPLACEMENT = ".dyood-replacement"  # a run folder within the one that it is to replace
_DESCRIBED = {"format", "dyood", "method", "seed", "settings", "data", "problem", "schema"}


class RunFolder:
    """Reads and writes one run's files. Each write is atomic.

    A replacement is the run from the moment that it is finished, so a swap that is cut short shows no mix of the two.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path, REPLACEMENT) if Path(path, REPLACEMENT, METRICS).exists() else Path(path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def is_run(self) -> bool:
        """Whether dyood wrote this folder's run.json. Other programs use that name too."""
        try:
            return self.read_json(DESCRIPTION).keys() >= _DESCRIBED
        except InputError:
            return False

    def check_free(self, overwrite: bool) -> None:
        """Require an empty folder, or a run that may be replaced."""
        if not self.is_run():
            if any(self.path.glob("[!.]*")):  # hidden files, such as a killed write's draft, do not count
                raise InputError(f"{self.path} exists and is not a dyood run; give --out a new or empty folder")
        elif overwrite:
            self._stored_description()  # a later format may have files that this one would leave behind
        else:
            raise InputError(f"{self.path} already holds a run. Choose another --out, or replace it with --overwrite")

    def destination(self, wanted: dict[str, Any], resume: bool, overwrite: bool) -> RunFolder:
        """The folder to train the described run in: this one, or its replacement. Nothing is written."""
        if resume and overwrite:
            raise InputError("give --resume or --overwrite, not both")
        if not self.is_run():
            self.check_free(overwrite)
            return self
        replacement = RunFolder(self.path / REPLACEMENT)
        if overwrite:
            self.check_free(overwrite)
            return replacement
        if not resume:
            state = "a finished run" if self.has(METRICS) else "an unfinished run, which --resume continues"
            state += " and an unfinished replacement, which --resume continues" * replacement.is_run()
            raise InputError(f"{self.path} already holds {state}. Choose another --out, or replace it with --overwrite")
        refusals = []
        for folder in filter(RunFolder.is_run, (replacement, self)):
            if not (changed := folder._differences(wanted)):
                return folder
            refusals.append(f"{folder.path}, which was started with other {'; '.join(changed)}")
        raise InputError(f"cannot resume {', or '.join(refusals)}")

    def _differences(self, wanted: dict[str, Any]) -> list[str]:
        saved = self.description()
        if "ids" not in saved and self.has(METRICS):
            saved["ids"] = ids_digest(load_graph(self.path / HISTORY))
        return differences(saved, wanted)

    def description(self) -> dict[str, Any]:
        return upgraded(self._stored_description())

    def former_settings(self, among: Container[str]) -> Settings:
        """What continuing the run here takes for those of some settings that are newer than it."""
        if not self.is_run() or self.has(f"{REPLACEMENT}/{DESCRIPTION}"):
            return {}
        return {key: value for key, value in self.description().get("former_settings", {}).items() if key in among}

    def _stored_description(self) -> dict[str, Any]:
        if not self.has(DESCRIPTION):
            raise InputError(f"{self.path} is not a dyood run: it has no {DESCRIPTION}")
        description = self.read_json(DESCRIPTION)
        if isinstance(version := description.get("format"), int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has run format {version}, but this dyood reads format {FORMAT_VERSION}; upgrade dyood"
            )
        if not self.is_run():
            raise InputError(f"{self.path} is not a dyood run: its {DESCRIPTION} is damaged, or another program's")
        return description

    def write_description(self, description: dict[str, Any], problem: Problem) -> None:
        self.write_json(DESCRIPTION, description | {"problem": asdict(problem)})

    def write_json(self, name: str, record: dict[str, Any]) -> None:
        write_atomically(self.path / name, (json.dumps(record, indent=2, allow_nan=False) + "\n").encode())

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{self.path / name} is missing or damaged: {error}") from None

    def write_tensors(self, name: str, tensors: dict[str, Tensor]) -> None:
        # Copies, because safetensors refuses shared memory.
        copies = {
            key: value.to("cpu", copy=True, memory_format=torch.contiguous_format) for key, value in tensors.items()
        }
        write_atomically(self.path / name, save(copies))

    def read_tensors(self, name: str) -> dict[str, Tensor]:
        try:
            return load_file(self.path / name)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{self.path / name} is missing or damaged: {error}") from None


def swap_in_replacement(path: Path) -> None:
    """Put a finished replacement's files in place of the old run's. It can be repeated if it is cut short."""
    replacement = path / REPLACEMENT
    if not (replacement / METRICS).exists():
        return
    (path / CHECKPOINT).unlink(missing_ok=True)
    for file in replacement.rglob("[!.]*"):
        if file.is_file() and file.name != CHECKPOINT:
            write_atomically(path / file.relative_to(replacement), file.read_bytes())
    with TemporaryDirectory(prefix=".dyood-", dir=path) as discarded:
        replacement.rename(Path(discarded, "run"))  # in one step, so that no remnant looks like a run to resume


@contextmanager
def reserved(path: Path, shared: bool = True) -> Iterator[None]:
    """Lock a folder for a block. Where the ranks share it, the first holds the lock and all hear of a refusal."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and not a dyood run or comparison; give --out a new or empty folder")
    with ExitStack() as stack:
        refusal: Exception | None = None
        if not shared or world()[0] == 0:
            try:
                stack.enter_context(locked(path))
                swap_in_replacement(path)
            except (InputError, OSError) as error:
                refusal = error
        if refusal := gather_from_ranks(refusal)[0] if shared else refusal:
            raise refusal
        yield
