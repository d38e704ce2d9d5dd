from pathlib import Path
from typing import Annotated, Any

import typer

from dyood.cli import options
from dyood.cli.options import flag, text
from dyood.cli.outputs import check_replaceable, mark_as_output
from dyood.errors import InputError

RunFolder = Annotated[Path, typer.Argument(help="A folder that dyood train wrote.")]
At = Annotated[str | None, text("--at", "TIME", "A time in the period to predict; the next by default.")]
Append = Annotated[list[Path] | None, text("--append", "FILE", "Links to add to the history. Repeatable.")]
Edges = Annotated[Path | None, text("--edges", "FILE", "A whole history, in place of the stored one.")]
ReplaceHistory = Annotated[bool, flag("--replace-history", "Accept --edges that lack much of it.")]
Nodes = Annotated[Path | None, text("--nodes", "FILE", "A node table to use in place of the stored one.")]


def predict(
    run: RunFolder,
    queries: Annotated[
        Path | None, typer.Argument(help="A table of pairs, or of node ids.", show_default=False)
    ] = None,
    *,
    out: Annotated[Path, text("--out", "FILE", "The CSV or Parquet file to write.")] = Path("scores.csv"),
    at: At = None,
    append: Append = None,
    edges: Edges = None,
    replace_history: ReplaceHistory = False,
    nodes: Nodes = None,
    top_k: Annotated[
        int | None, text("--top-k", "K", "List each node's K likeliest new links: of all nodes, without QUERIES.")
    ] = None,
    repeats: Annotated[bool, flag("--repeats", "Let --top-k list earlier partners too.")] = False,
    candidates: Annotated[Path | None, text("--candidates", "FILE", "The ids that --top-k chooses among.")] = None,
    embeddings: Annotated[bool, flag("--embeddings", "Write embeddings: of all nodes, without QUERIES.")] = False,
    variant: Annotated[bool, flag("--variant", "Let --embeddings write the variant patterns.")] = False,
    batch_size: Annotated[int | None, text("--batch-size", "N", "States to compute at once.")] = None,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Score pairs or classify nodes with a saved run (into ./scores.csv by default)."""
    if embeddings and top_k is not None:
        raise InputError("give --top-k or --embeddings, not both")
    if top_k is None and (repeats or candidates):
        raise InputError("--repeats and --candidates apply to --top-k, which was not given")
    if variant and not embeddings:
        raise InputError("--variant applies to --embeddings, which was not given")
    if queries is None and top_k is None and not embeddings:
        raise InputError("give a table of queries, or else --top-k or --embeddings for every node")
    inputs = [path for path in (queries, edges, nodes, candidates, *(append or ()), *(plugins or ())) if path]
    check_replaceable(out, inputs)

    from dyood.data import write_table
    from dyood.data.tables.output import check_writable
    from dyood.training import load_run

    check_writable(out)
    options.run_plugins(plugins)
    loaded = load_run(run, device).with_history(
        edges=edges, append=append, nodes=nodes, replace_history=replace_history
    )
    shared: dict[str, Any] = {"at": at, "batch_size": batch_size}
    if top_k is not None:
        table = loaded.top_links(queries, top_k, candidates=candidates, repeats=repeats, progress=True, **shared)
    elif embeddings:
        table = loaded.embeddings(queries, variant=variant, **shared)
    else:
        table = loaded.predict(queries, **shared)
    check_replaceable(out, inputs)  # a long prediction leaves time for a file to appear
    write_table(table, out)
    mark_as_output(out)
    print(_summary(table, out))
    if loaded.unfinished:
        print(f"{loaded.unfinished} is plainly unfinished, so it was not read as a whole period")


def _summary(table: dict[str, Any], out: Path) -> str:
    periods, cold = set(table["period"].tolist()), table["cold"]
    when = periods.pop() if len(periods) == 1 else f"{len(periods):,} periods"
    return f"wrote {len(cold):,} rows for {when} to {out}; {cold.sum():,} have a node with no history (cold)"
