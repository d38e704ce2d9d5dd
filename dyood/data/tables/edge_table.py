"""The columns and rows of a table of links."""

import re

from dyood.data.tables.cells import Table
from dyood.data.tables.columns import CALENDAR, SOURCE, TARGET, TIME, Column, known_names, plain
from dyood.data.tables.dates import DATE, holds_times, time_column
from dyood.data.tables.numbering import Ids

LINK_ROLES = (SOURCE, TARGET, TIME)
_KINDS = re.compile(
    "(user|customer|client|buyer|member|student|patient|author|item|product|movie|film|book|song|track|artist|video"
    "|page|article|paper|business|merchant|course)(id|name)?"
)


def find_link_columns(
    table: Table, src: Column | None, dst: Column | None, time: Column | None, *others: int | None, dated: bool = True
) -> tuple[int, int, int | None]:
    """The source, target and time columns: as given, by their usual names, or as the only choice left.

    Unless ``dated``, the table may have no time at all.
    """
    columns = table.columns
    source = None if src is None else columns.find(src, "--src")
    target = None if dst is None else columns.find(dst, "--dst")
    when = _usual_time(table, (source, target, *others)) if time is None else time_column(table, time)
    source, target = usual_ends(table, source, target, (when, *others))
    free, lacking = table.others(source, target, when, *others), [source, target].count(None)
    if when is None and len(free) > lacking:
        timelike = [index for index in free if holds_times(table, index)]
        dated = dated or bool(timelike) or lacking > 0
        # A file of three columns may as well start with its time. Tuples are in the documented order.
        in_order = columns.headerless and len(free) == lacking + 1 and not (table.file and lacking)
        if in_order or (len(timelike) == 1 and (columns.headerless or len(free) == lacking + 1)):
            free.remove(when := timelike[0] if len(timelike) == 1 else free[-1])
    # A "source" without a "target" means that a column is absent, not that another stands in for it.
    halved = src is None and dst is None and columns.among(SOURCE[0] | TARGET[0], (when, *others))
    leading = columns.headerless and lacking == 2 and free[:2] == [0, 1]
    if (when is not None or not dated) and not halved and (len(free) == lacking or leading):
        source, target = (free.pop(0) if end is None else end for end in (source, target))
    if source is None or target is None or (when is None and dated):
        found = {"--src": source, "--dst": target, "--time": when}
        raise columns.error(
            "a link needs a source, a target and a time; name the column for "
            f"{' and '.join(flag for flag, index in found.items() if index is None)}, or give its position from 0"
        )
    if len({source, target, when}) < 3:
        raise columns.error("--src, --dst and --time must be three different columns")
    for end, given in ((source, src), (target, dst)):
        if given is None and all(re.match(r"\d\d?:\d\d\b", cell) or DATE.match(cell) for cell in table.sample(end)):
            raise columns.error(f"{columns.names[end]!r} holds times or nothing, not nodes; give --src and --dst")
    return source, target, when


def _usual_time(table: Table, taken: tuple[int | None, ...]) -> int | None:
    columns = table.columns
    parts = [columns.names[index] for name in ("year", "month", "day") for index in columns.among([name], taken)]
    if len(parts) > 1 and columns.among(["year"]) and columns.among(TIME[0], taken) == columns.among(CALENDAR, taken):
        raise columns.error(f"the time is split over several columns; give --time {','.join(parts)}")
    return columns.usual(TIME, "--time", taken)


def usual_ends(
    table: Table, source: int | None, target: int | None, taken: tuple[int | None, ...]
) -> tuple[int | None, int | None]:
    """Fill in the ends that have usual names. Beside a user and an item, a "source" may be a sales channel."""
    columns, taken = table.columns, (source, target, *taken)
    tiers = list(zip(SOURCE, TARGET, strict=True))
    named = [[bool(columns.among(names, taken)) for names in tier] for tier in tiers]
    rivals = any(named[0]) and any(named[1]) and (all(named[1]) or not all(named[0]))
    if source is None and target is None and rivals and len(table.others(*taken)) > 2:
        raise columns.error("several columns could be the ends of a link; name them with --src and --dst")
    source = columns.usual(SOURCE, "--src", taken) if source is None else source
    return source, columns.usual(TARGET, "--dst", taken) if target is None else target


def look_like_two_kinds(source: str, target: str) -> bool:
    """Whether the names of a link's ends are those of different things, as user and movie are."""
    first, second = (re.sub(r"(id|name)$", "", plain(name)) for name in (source, target))
    related = first in second or second in first or {first, second} & known_names([SOURCE[:1], TARGET[:1]])
    return (first, second) == ("u", "i") or (not related and any(map(_KINDS.fullmatch, (first, second))))


def read_ends(table: Table, source: int, target: int, bipartite: bool) -> tuple[Ids, Ids]:
    """The two nodes of each row, with the code -1 for an empty cell."""
    if bipartite:
        sources, targets = table.coded(source), table.coded(target)
        return Ids(sources.texts, sources.codes[0]), Ids(targets.texts, targets.codes[0], side=1)
    texts, codes = table.coded(source, target)
    return Ids(texts, codes[0]), Ids(texts, codes[1])
