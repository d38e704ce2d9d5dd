"""Finding columns by flag, position or usual name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dyood.errors import InputError

Column = str | int


def _with_id(names: str) -> frozenset[str]:
    return frozenset(name + suffix for name in names.split() for suffix in ("", "id", "node", "nodeid"))


# Names for each role, in tiers: a later tier counts only where no earlier one matches.
SOURCE = (
    _with_id("source src from sender head origin start citing follower") | {"node1", "id1", "nodea", "user1"},
    _with_id("u user customer"),
)
TARGET = (
    _with_id("target dst dest destination to receiver recipient tail end cited followee")
    | {"node2", "id2", "nodeb", "user2", "tgt"},
    _with_id("v i item movie product"),
)
TIME = (
    frozenset(["time", "timestamp", "ts", "t", "date", "datetime", "snapshot", "unixtime", "unixts", "createdat"])
    | {"year", "quarter", "month", "week", "day"},
    frozenset(["step", "timestep", "period", "epoch", "when"]),
)
NODE_ID = (_with_id("node") | {"id"}, _with_id("name user item author paper"))
LABEL = (frozenset(["label", "class", "y"]),)


def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def unnamed(position: int) -> str:
    """The name of a column that has none."""
    return f"column{position}"


def position_of(name: str) -> int | None:
    """The inverse of :func:`unnamed`."""
    found = re.fullmatch(r"column(\d+)", name)
    return int(found[1]) if found else None


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = [repr(name[:60]) if len(name) > 60 or not name.isprintable() else name for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def known_names(roles: Sequence[Sequence[Collection[str]]], *given: Column | None) -> frozenset[str]:
    """The plain names that mark a row as a header: those of the roles, and the ones that the user gave."""
    usual = {name for tiers in roles for tier in tiers for name in tier}
    return frozenset(usual | {plain(str(name)) for name in given if name is not None and not str(name).isdecimal()})


@dataclass(frozen=True)
class Columns:
    """The column names of the table called ``title``."""

    title: str
    names: tuple[str, ...]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.title}: {problem}. Its columns are: {listing(self.names, 40)}")

    def named(self, name: str) -> int | None:
        """The column of this name; letter case and then punctuation are ignored if no name matches as it is."""
        for spell in (str, str.casefold, plain):
            wanted = spell(name.strip())
            found = [index for index, own in enumerate(self.names) if wanted and spell(own) == wanted]
            if len(found) > 1:
                raise self.error(f"{len(found)} columns are called {name!r}; rename one, or give a position from 0")
            if found:
                return found[0]
        return None

    def find(self, column: Column, flag: str) -> int:
        """The column that the user gave by name or by position."""
        found = self.named(column) if isinstance(column, str) else None
        if found is None and str(column).strip().isdecimal() and int(column) < len(self.names):
            found = int(column)
        if found is None:
            raise self.error(f"there is no column {column!r} for {flag}")
        return found

    def usual(self, tiers: Sequence[Collection[str]], flag: str, taken: Collection[int | None] = ()) -> int | None:
        """The one column, not yet taken, that has a usual name for a role."""
        for tier in tiers:
            found = [index for index, name in enumerate(self.names) if plain(name) in tier and index not in taken]
            if len(found) > 1:
                choices = " or ".join(repr(self.names[index]) for index in found)
                raise self.error(f"{flag} could be {choices}; say which")
            if found:
                return found[0]
        return None

    def is_unnamed(self, position: int) -> bool:
        return self.names[position] == unnamed(position)

    @property
    def headerless(self) -> bool:
        return all(map(self.is_unnamed, range(len(self.names))))
