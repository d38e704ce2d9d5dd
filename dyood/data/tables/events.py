"""Tables for ``--every event``."""

from collections.abc import Callable
from typing import Any

from dyood.data.dataset import Dataset


def load_events(load_tables: Callable[..., Dataset], options: dict[str, Any]) -> Dataset:
    raise NotImplementedError
