"""The columns and rows of a table of links."""

from __future__ import annotations

from dyood.data.columns import SOURCE, TARGET, TIME, Column, known_names, plain
from dyood.data.layout import Expected
from dyood.data.numbering import Ids
from dyood.data.table import Table
from dyood.data.times import holds_times

_ROLES = {"--src": SOURCE, "--dst": TARGET, "--time": TIME}


def expected_links(*given: Column | None) -> Expected:
    return Expected(known_names(list(_ROLES.values()), *given), 3)


def find_link_columns(
    table: Table, src: Column | None, dst: Column | None, time: Column | None, others: tuple[int | None, ...] = ()
) -> tuple[int, int, int]:
    """The source, target and time columns: as given, by their usual names, or as the only choice left."""
    columns = table.columns
    found = [
        None if given is None else columns.find(given, flag)
        for flag, given in zip(_ROLES, (src, dst, time), strict=False)
    ]
    for role, (flag, tiers) in enumerate(_ROLES.items()):
        if found[role] is None:
            found[role] = columns.usual(tiers, flag, (*found, *others))
    free = [index for index in range(len(columns.names)) if index not in (*found, *others)]
    if found[2] is None and (columns.headerless or len(free) == found.count(None) == 1):
        # Files without a header put the two nodes first.
        later = free[found[:2].count(None) :]
        dated = [index for index in free if holds_times(table, index)]
        choices = later if len(later) == 1 and (later[0] in dated or (columns.headerless and not dated)) else dated
        if len(choices) == 1 or (len(later) == 1 and later[0] in choices):
            found[2] = choices[-1]
            free.remove(choices[-1])
    lacking = [role for role in (0, 1) if found[role] is None]
    leading = columns.headerless and free[:2] == [0, 1] and len(lacking) == 2
    # A "source" without a "target" means that a column is absent, not that another stands in for it.
    halved = any(
        index is not None and given is None and plain(columns.names[index]) in tiers[0]
        for index, given, tiers in zip(found[:2], (src, dst), (SOURCE, TARGET), strict=True)
    )
    if found[2] is not None and not halved and (len(free) == len(lacking) or leading):
        for role, index in zip(lacking, free, strict=False):
            found[role] = index
    source, target, when = found
    if source is None or target is None or when is None:
        flags = [flag for flag, index in zip(_ROLES, found, strict=True) if index is None]
        raise columns.error(
            f"a link needs a source, a target and a time; name the column for {' and '.join(flags)}, "
            "or give its position from 0"
        )
    if len({source, target, when}) < 3:
        raise columns.error("--src, --dst and --time must be three different columns")
    return source, target, when


def read_ends(table: Table, source: int, target: int, bipartite: bool) -> tuple[Ids, Ids]:
    """The two nodes of each row."""
    if bipartite:
        sources, targets = table.ids(source), table.ids(target)
        return Ids(sources.texts, sources.codes[0]), Ids(targets.texts, targets.codes[0], side=1)
    texts, codes = table.ids(source, target)
    return Ids(texts, codes[0]), Ids(texts, codes[1])
