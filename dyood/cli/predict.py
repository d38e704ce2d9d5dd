from pathlib import Path
from typing import Annotated

import typer

from dyood.cli import options
from dyood.cli.options import flag, text
from dyood.errors import InputError


def predict(
    run: Annotated[Path, typer.Argument(help="A folder that dyood train wrote.")],
    queries: Annotated[
        Path | None, typer.Argument(help="A table of pairs, or of node ids.", show_default=False)
    ] = None,
    *,
    out: Annotated[Path, text("--out", "FILE", "The CSV or Parquet file to write.")] = Path("scores.csv"),
    edges: Annotated[Path | None, text("--edges", "FILE", "Links to use in place of the stored ones.")] = None,
    nodes: Annotated[Path | None, text("--nodes", "FILE", "A node table to use in place of the stored one.")] = None,
    top_k: Annotated[int | None, text("--top-k", "K", "List each queried node's K likeliest new links.")] = None,
    embeddings: Annotated[bool, flag("--embeddings", "Write embeddings: of all nodes, without QUERIES.")] = False,
    batch_size: Annotated[int | None, text("--batch-size", "N", "States to compute at once.")] = None,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Score pairs or classify nodes with a saved run (into ./scores.csv by default)."""
    if embeddings and top_k is not None:
        raise InputError("give --top-k or --embeddings, not both")
    if queries is None and not embeddings:
        raise InputError("give a table of queries, or --embeddings to export every node")
    for source in (queries, edges, nodes, run / "log.csv"):
        if source is not None and source.exists() and out.exists() and out.samefile(source):
            raise InputError(f"--out {out} would overwrite an input; choose another file")

    from dyood.data import write_table
    from dyood.training import load_run

    options.run_plugins(plugins)
    loaded = load_run(run, device)
    if top_k is not None:
        table = loaded.top_links(queries, top_k, edges=edges, nodes=nodes, batch_size=batch_size)
    else:
        answer = loaded.embeddings if embeddings else loaded.predict
        table = answer(queries, edges=edges, nodes=nodes, batch_size=batch_size)
    write_table(table, out)
    print(f"wrote {len(table['cold']):,} rows to {out}; {table['cold'].sum():,} have a node with no history (cold)")
