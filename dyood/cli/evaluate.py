from pathlib import Path
from typing import Annotated

from dyood.cli import later, options
from dyood.cli.options import text


def evaluate(
    run: later.SavedRun,
    *,
    out: Annotated[Path, text("--out", "DIR", "The folder for metrics.json and report.html.")] = Path("evaluation"),
    append: later.Append = None,
    edges: later.Edges = None,
    replace_history: later.ReplaceHistory = False,
    nodes: later.Nodes = None,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Score a saved run on later data, and say whether it has gone stale."""
    from dyood.report.evaluation import evaluate

    options.run_plugins(plugins)
    result = evaluate(
        run, out=out, device=device, append=append, edges=edges, nodes=nodes, replace_history=replace_history
    )
    print(result.text(), f"wrote metrics.json and report.html in {out}", sep="\n")
    if result.stale:
        print("dyood update, with the same tables, trains it on")
