from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from dyood.cli import later, options
from dyood.cli.options import flag, text


def update(
    run: later.SavedRun,
    *,
    out: Annotated[Path, text("--out", "RUN2", "The folder to save the new run in.")],
    append: later.Append = None,
    edges: later.Edges = None,
    replace_history: later.ReplaceHistory = False,
    nodes: later.Nodes = None,
    changes: options.Set = None,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    overwrite: Annotated[bool, flag("--overwrite", "Replace the run in --out, which may be RUN.")] = False,
    plugins: options.Plugins = None,
) -> None:
    """Train a saved run on through the latest snapshot, into a new run."""
    settings = options.settings_from(changes, epochs=epochs, patience=patience, batch_size=batch_size)

    from dyood import training

    options.run_plugins(plugins)
    history: dict[str, Any] = {"append": append, "edges": edges, "nodes": nodes, "replace_history": replace_history}
    new = training.update(run, out=out, overwrite=overwrite, settings=settings, device=device, **history)
    print(*_results(new), f"saved in {out}", sep="\n")


def _results(run: Any) -> Iterator[str]:
    from dyood.registry import TASKS
    from dyood.tasks.intervals import as_text
    from dyood.training.later import dataset_of, split_of

    task, scores, split = TASKS[run.problem.task], run.metrics["validation"], split_of(run)
    if run.metrics["afresh"]:
        yield "the classes or inputs have changed, so the weights were trained afresh"
    key, before = task.main_metric(), scores["before"]
    old = "" if before is None else f", and {as_text(task, before)} with the old weights"
    new = f"{task.titles[key]} {as_text(task, scores[key])}"
    yield f"{'validation':<11}{new} in {scores['periods']} while held out{old}"
    yield f"{'weights':<11}trained on {dataset_of(run, split).name_of(split.train)}, in {run.metrics['epochs']} epochs"
    if run.unfinished and task.lag:
        yield f"{run.unfinished} is plainly unfinished, so it is stored, and not learnt from"
