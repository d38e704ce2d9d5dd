"""Finding columns by flag, position or usual name."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dyood.errors import InputError, listing

Column = str | int


def _with_id(names: str, suffixes: Sequence[str] = ("", "id", "node", "nodeid")) -> frozenset[str]:
    return frozenset(name + suffix for name in names.split() for suffix in suffixes)


# Plain names for each role, in tiers. A source and a target of one tier belong together.
SOURCE = (
    _with_id("source src from sender head origin citing follower node1 id1 nodea user1 startid startnode"),
    _with_id("u user customer"),
)
TARGET = (
    _with_id("target dst dest destination tgt to receiver recipient tail cited followee node2 id2 nodeb user2")
    | _with_id("endid endnode"),
    _with_id("v i item movie product"),
)
MOMENT = frozenset(["time", "timestamp", "ts", "t", "date", "datetime", "snapshot", "unixtime", "unixts"])
CALENDAR = ("year", "quarter", "month", "week", "day")
TIME = (MOMENT | {"createdat", *CALENDAR}, frozenset(["step", "timestep", "period", "epoch", "when"]))
NODE_ID = (_with_id("node") | {"id"}, _with_id("name user item author paper"))
LABEL = (frozenset(["label", "class", "y"]),)


def plain(name: str) -> str:
    """A name without its letter case, spaces, punctuation and RecBole's type."""
    return re.sub(r":(token|float)$|[\W_]", "", name.casefold())


def position_of(name: str) -> int | None:
    """The position of a column that has no name of its own, and so is called column0, column1, ..."""
    found = re.fullmatch(r"column(\d+)", name)
    return int(found[1]) if found else None


def known_names(roles: Sequence[Sequence[Collection[str]]], *given: Column | None) -> frozenset[str]:
    """The plain names that mark a row as a header: those of the roles, and the ones that the user gave."""
    usual = {name for tiers in roles for tier in tiers for name in tier}
    own = {plain(str(name)) for name in given if name is not None and not str(name).isdecimal()}
    return frozenset(usual | own) - {""}


@dataclass(frozen=True)
class Header:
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

    def among(self, names: Collection[str], taken: Collection[int | None] = ()) -> list[int]:
        return [index for index, name in enumerate(self.names) if plain(name) in names and index not in taken]

    def usual(self, tiers: Sequence[Collection[str]], flag: str, taken: Collection[int | None] = ()) -> int | None:
        """The one column, not yet taken, that has a usual name for a role, in the first tier that has any."""
        found = next(filter(None, (self.among(tier, taken) for tier in tiers)), [])
        if len(found) > 1:
            raise self.error(f"{flag} could be {' or '.join(repr(self.names[index]) for index in found)}; say which")
        return found[0] if found else None

    @property
    def headerless(self) -> bool:
        return all(position_of(name) == index for index, name in enumerate(self.names))
