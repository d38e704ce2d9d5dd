"""Writing so that no reader sees half of a file, no two writers mix, and no one else's file is lost."""

import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dyood.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """Replace ``path`` in one step, making its folder. If this fails, an older file stays as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_replaceable(path: Path, beginning: str, what: str) -> None:
    """Refuse an existing file unless its text starts with the pattern ``beginning``, by which dyood knows its own."""
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if not re.match(beginning, file.read(4096)):
                raise InputError(f"{path} exists and is not {what}; move it, or give --out another folder")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder for a block. A new folder is removed again if it stays empty.

    The lock is the operating system's, on the folder itself, so it ends with the process however that ends.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another dyood is writing in {folder}; wait for it, or choose another --out") from None
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
    finally:
        os.close(handle)
