"""The page that shows a table of :meth:`dyood.Run.explain`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dyood.atomic import check_replaceable
from dyood.report.explain.figures import neighbourhood
from dyood.report.page import page_pattern, write_page

_TITLE, _MOST_QUERIES = "Why these predictions", 20


def check_page(path: Path) -> None:
    """Refuse a file that is not an earlier page of explanations."""
    check_replaceable(path, page_pattern(_TITLE), f"dyood's page {_TITLE!r}")


def explanation_page(table: Mapping[str, np.ndarray], path: str | Path) -> Path:
    """Write a page on the first queries of the table, each with its reasons and its neighbourhood over time."""
    numbers, queries = list(dict.fromkeys(table["query"].tolist())), []
    given = list(table)[: list(table).index("query")]
    for number in numbers[:_MOST_QUERIES]:
        columns = (column[table["query"] == number].tolist() for column in table.values())
        rows = [dict(zip(table, cells, strict=True)) for cells in zip(*columns, strict=True)]
        kinds: dict[str, Any] = {kind: [] for kind in ("prediction", "link", "feature", "neighbour")}
        for row in rows:
            kinds[row["kind"]].append(row)
        queries.append(kinds | {"about": rows[0], "title": ", ".join(str(rows[0][name]) for name in given)})
    weights = [name for name in ("invariant", "variant") if name in table]
    values = {"queries": queries, "count": len(numbers), "weights": weights, "neighbourhood": neighbourhood}
    return write_page(Path(path), "explain.html", _TITLE, **values)
