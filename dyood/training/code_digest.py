"""Telling whether the code of a method of your own has changed."""

import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor


@cache  # taken once, since training may change the globals that the code reads
def code_digest(*parts: type | None) -> str:
    """A digest of some classes, and of the functions, classes and constants of the user's that they reach by name.

    It is not one of their files, so comments, other methods and the rest of a script can change. Installed libraries
    count by name only, unless they define one of the classes.
    """
    packages = {part.__module__.partition(".")[0] for part in parts if part} - {"dyood"}
    return hashlib.sha256(_Describer(packages).text(parts).encode()).hexdigest()


class _Describer:
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._seen: dict[int, Any] = {}  # holds the values, or their ids could be used again

    def text(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | complex | str | bytes | range | PurePath):
            return repr(value)
        if isinstance(value, Tensor) and value.layout == torch.strided:
            value = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self.text, value)))
        if isinstance(value, tuple):
            return f"({','.join(map(self.text, value))})"
        name = str(getattr(value, "__name__", type(value).__name__))
        if id(value) in self._seen:
            return name
        self._seen[id(value)] = value
        return name + self.text(tuple(self._contents(value)))

    def _contents(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list | dict):
            yield from value if isinstance(value, list) else value.items()
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, partial | cached_property):
            yield from (getattr(value, name, None) for name in ("func", "args", "keywords"))
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, ModuleType):
            if self._is_own(value.__name__):
                yield from (item for item in vars(value).items() if not item[0].startswith("__"))
        elif not self._is_own(getattr(value, "__module__", None) or "builtins"):
            return
        elif isinstance(value, FunctionType):
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # a variable that was never set
                    yield cell.cell_contents
            yield from (value.__globals__.get(name) for name in _names(value.__code__))
        else:
            yield value.__bases__ if isinstance(value, type) else type(value)
            yield getattr(value, "__wrapped__", None)
            members = getattr(value, "__dict__", {}).items()
            yield from (item for item in members if callable(item[1]) or not item[0].startswith("__"))

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        folders = set(Path(getattr(sys.modules.get(package), "__file__", None) or "").parts)
        installed = package in (*sys.stdlib_module_names, "dyood") or folders & {"site-packages", "dist-packages"}
        return package in self._packages or not installed


def _names(code: CodeType) -> Iterator[str]:
    """The globals that some code reads."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
