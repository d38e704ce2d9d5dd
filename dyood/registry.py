"""Things by name. dyood's own load when they are first used, which keeps start-up short."""

from pkgutil import resolve_name
from typing import Any

from dyood.errors import InputError


class Registry:
    def __init__(self, kind: str, built_in: dict[str, str]) -> None:
        self._kind, self._built_in = kind, built_in
        self.added: dict[str, Any] = {}

    def add(self, name: str, value: Any) -> None:
        if not (name.isidentifier() and name.isascii()) or name in self._built_in:
            raise InputError(
                f"a new {self._kind} needs a name of letters, digits and _ that dyood does not use, got {name!r}"
            )
        self.added[name] = value

    def names(self) -> list[str]:
        return [*self._built_in, *self.added]

    def __getitem__(self, name: str) -> Any:
        if name not in self.names():
            raise InputError(
                f"there is no {self._kind} {name!r}. The {self._kind}s are {', '.join(self.names())}. "
                f"Load one of your own with `--plugin FILE`, or with register_{self._kind}."
            )
        return self.added[name] if name in self.added else resolve_name(self._built_in[name])


TASKS = Registry(
    "task",
    {
        "link": "dyood.tasks.link.task:LinkTask",
        "node": "dyood.tasks.node:NodeTask",
        "edge": "dyood.tasks.edge:EdgeTask",
        "node_regression": "dyood.tasks.node:NodeRegression",
        "edge_regression": "dyood.tasks.edge:EdgeRegression",
        "event": "dyood.tasks.event.task:EventTask",
    },
)
