"""Finding a data set's files, and keeping what is slow to derive from them."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor

from dyood.atomic import write_atomically
from dyood.errors import InputError


def require_files(root: Path, names: Sequence[str], source: str) -> list[Path]:
    """The paths of ``names`` in ``root``. If one is missing, the error says that ``source`` has it."""
    missing = [name for name in names if not (root / name).is_file()]
    if missing:
        raise InputError(
            f"{root.absolute()} has no file {', '.join(map(repr, missing))}. Get the data from {source}, and give the "
            "folder that holds it as --data-dir (root= in Python)"
        )
    return [root / name for name in names]


@contextmanager
def expecting_layout(path: Path, layout: str) -> Iterator[None]:
    """Report a failure to make sense of ``path`` as the user's file being other than ``layout``."""
    try:
        yield
    except (OSError, EOFError, LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} should hold {layout} ({type(error).__name__}: {error}); download it again") from error


def cached(name: str, recipe: bytes, compute: Callable[[], Tensor]) -> Tensor:
    """``compute()``, kept in the user's cache folder. ``recipe`` must hold all that the result depends on."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dyood"
    path = folder / f"{name}-{hashlib.sha256(recipe).hexdigest()[:24]}.safetensors"
    with suppress(OSError, safetensors.SafetensorError):
        return safetensors.torch.load(path.read_bytes())[name]
    value = compute()
    try:
        write_atomically(path, safetensors.torch.save({name: value}))
    except OSError as error:
        warnings.warn(f"cannot cache {path} ({error.strerror}); set XDG_CACHE_HOME to another folder", stacklevel=2)
    return value
