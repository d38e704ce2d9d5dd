from pathlib import Path
from typing import Annotated, Any

import typer

from dyood.cli import options
from dyood.cli.options import text
from dyood.cli.outputs import check_replaceable, mark_as_output
from dyood.cli.predict import Append, At, Edges, Nodes, ReplaceHistory, RunFolder
from dyood.errors import InputError


def explain(
    run: RunFolder,
    queries: Annotated[Path, typer.Argument(help="A table of pairs, or of node ids.")],
    *,
    out: Annotated[Path, text("--out", "FILE", "The table to write. The page goes beside it.")] = Path("reasons.csv"),
    top: Annotated[int, text("--top", "K", "How many links, and how many features, to name; 5 by default.")] = 5,
    at: At = None,
    append: Append = None,
    edges: Edges = None,
    replace_history: ReplaceHistory = False,
    nodes: Nodes = None,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """List the links and features that moved each answer most (into ./reasons.csv and ./reasons.html by default)."""
    out = out.with_suffix(".csv") if out.suffix.lower() == ".html" else out
    inputs = [path for path in (queries, edges, nodes, *(append or ()), *(plugins or ())) if path]
    check_replaceable(out, inputs)

    from dyood.data import write_table
    from dyood.data.tables.output import check_writable
    from dyood.report.explain import check_page, explanation_page
    from dyood.training import load_run

    check_writable(out)
    page = (out.with_suffix("") if out.suffix.lower() == ".gz" else out).with_suffix(".html").expanduser()
    if page.exists() and not page.is_file():
        raise InputError(f"cannot write {page}: it is not a regular file; choose another --out")
    check_page(page)
    options.run_plugins(plugins)
    history: dict[str, Any] = {"edges": edges, "append": append, "nodes": nodes, "replace_history": replace_history}
    table = load_run(run, device).explain(queries, top, at=at, progress=True, **history)
    check_replaceable(out, inputs)  # a long explanation leaves time for a file to appear
    write_table({name: _blank_for_nan(column) for name, column in table.items()}, out)
    mark_as_output(out)
    explanation_page(table, page)
    print(f"explained {len(set(table['query'])):,} queries in {out} and {page}")


def _blank_for_nan(column: Any) -> Any:
    """Most rows lack most numbers."""
    if column.dtype.kind != "f":
        return column
    cells = column.astype(object)
    cells[column != column] = None
    return cells
