"""Knowing an earlier output of ``dyood predict`` or ``explain`` from a file that must not be written over.

Columns prove nothing, since a user may have edited an output. So a hidden file beside each output holds its digest.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from dyood.atomic import write_atomically
from dyood.errors import InputError


def check_replaceable(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that holds an input, or anything but an unchanged earlier output."""
    target = out.expanduser().resolve()
    if not target.is_file():
        return
    if any(path.exists() and target.samefile(path) for path in map(Path.expanduser, inputs)):
        raise InputError(f"--out {out} would overwrite an input; choose another file")
    receipt = _receipt(target)
    if target.stat().st_size and not (receipt.is_file() and receipt.read_bytes() == _digest(target)):
        raise InputError(
            f"--out {out} exists, and is not an unchanged output of dyood; choose another file, or delete it"
        )


def mark_as_output(out: Path) -> None:
    target = out.expanduser().resolve()
    write_atomically(_receipt(target), _digest(target))


def _receipt(target: Path) -> Path:
    return target.with_name(f".{target.name}.dyood")


def _digest(target: Path) -> bytes:
    return hashlib.sha256(target.read_bytes()).hexdigest().encode()
