"""Cells that hold several things, as in A;B;C."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dyood.data.coding import BRACKETS, items_of
from dyood.data.tables.cells import Table

NEVER = "none"  # as --list-sep
_SEPARATORS = (";", "|")
_MOST_WORDS_AN_ITEM = 5  # prose has semicolons too
_SAMPLED = 20_000


def feature_separator(texts: Sequence[str], given: str | None) -> str | None:
    """What separates the items, if a column's distinct texts are lists."""
    if given is not None:
        return given if given != NEVER and any(given in text for text in texts) else None
    texts = texts[:: 1 + len(texts) // _SAMPLED]
    if texts and all(text[0] + text[-1] == BRACKETS for text in texts):
        return BRACKETS
    for sep in _SEPARATORS:
        items = [item for text in texts for item in items_of(text, sep)]
        short = sum(len(item.split()) for item in items) <= _MOST_WORDS_AN_ITEM * len(items)
        if short and len(set(items)) < len(items) and 10 * sum(sep in text for text in texts) >= len(texts):
            return sep
    return None


def end_separators(table: Table, ends: tuple[int, int], given: str | None) -> tuple[str, ...]:
    """For the source and the target column, what separates its ids, or '' if a cell is one id."""
    found = ["", ""]
    for sep in _SEPARATORS if given is None else [given] * (given != NEVER):
        for side, column in enumerate(ends):
            if not found[side] and table.contains(column, sep) and (given or _holds_lists(table, column, ends, sep)):
                found[side] = sep
    return tuple(found)


def _holds_lists(table: Table, column: int, ends: tuple[int, int], sep: str) -> bool:
    """A list's items also stand alone, or at other places. The parts of an id, as in auth0|42, keep to their place."""
    lists = [items for text in table.coded(column).texts if len(items := items_of(text, sep)) > 1]
    alone = {items[0] for text in table.coded(*ends).texts if len(items := items_of(text, sep)) == 1}
    places = defaultdict(set)
    for items in lists:
        for place, item in enumerate(items):
            places[item].add(place)
    enough, lengths = max(2, len(places) / 20), len({len(items) for items in lists})
    single, moving = len(alone & places.keys()), sum(len(each) > 1 for each in places.values())
    if single >= enough or (moving >= enough and lengths > 1):
        return True
    if moving >= enough or lengths > 2:
        problem = f"which may be one id or a list of them; give `--list-sep '{sep}'` or `--list-sep {NEVER}`"
        table.refuse(np.asarray(table.fetch([f"contains({table.text(column)}, '{sep}')"])[0]), column, problem)
    if lists:
        table.notes.append(f"a cell of {table.columns.names[column]!r} is one id, even with {sep!r}; see --list-sep")
    return False


def spread_ends(table: Table, ends: Sequence[int], separators: Sequence[str]) -> None:
    """Give each id of a list a row of its own."""
    for column, sep in zip(ends, separators, strict=False):
        if sep and table.contains(column, sep):
            table.spread(column, sep)
            table.notes.append(f"{table.columns.names[column]!r} holds lists, split at {sep!r} into a row for each id")
