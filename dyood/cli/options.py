"""Options that several commands share."""

import inspect
import runpy
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from dyood.errors import InputError


def text(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


Device = Annotated[str | None, text("--device", "D", "cpu, cuda or cuda:N. A GPU if there is one, by default.")]
Method = Annotated[str | None, text("--method", "NAME", "robust (the default), idida, dspa, erm, ...")]
Seed = Annotated[int, text("--seed", "N", "Fixes every random choice; 0 by default.")]
Epochs = Annotated[int | None, text("--epochs", "N", "Train for at most this many epochs.")]
Patience = Annotated[int | None, text("--patience", "N", "Stop after this many epochs without a better validation.")]
BatchSize = Annotated[int | None, text("--batch-size", "N", "Links or nodes per step, over all ranks. All by default.")]
Set = Annotated[list[str] | None, text("--set", "KEY=VALUE", "Change a setting. Repeatable.")]
Plugins = Annotated[list[Path] | None, text("--plugin", "FILE", "Run a Python file that registers your own methods.")]


def assignments(option: str, items: list[str] | None) -> dict[str, Any]:
    pairs = [item.partition("=") for item in items or []]
    if malformed := [key + sign + value for key, sign, value in pairs if not (key.strip() and value)]:
        raise InputError(f"{option} takes KEY=VALUE, got {malformed[0]!r}")
    return {key.strip().replace("-", "_"): value for key, _, value in pairs}


def settings_from(items: list[str] | None, **flags: int | None) -> dict[str, Any]:
    return assignments("--set", items) | {name: value for name, value in flags.items() if value is not None}


def run_plugins(paths: list[Path] | None) -> None:
    for path in paths or []:
        runpy.run_path(str(path), run_name="dyood_plugin")


def load_data(
    edges: Annotated[Path | None, typer.Argument(help="A table of timestamped links.", show_default=False)] = None,
    *,
    nodes: Annotated[Path | None, text("--nodes", "FILE", "A table of node ids, features and labels.")] = None,
    src: Annotated[str | None, text("--src", "COL", "The source column: a name, or a position from 0.")] = None,
    dst: Annotated[str | None, text("--dst", "COL", "The target column.")] = None,
    time: Annotated[str | None, text("--time", "COL", "The time column, or several: year,month,day.")] = None,
    every: Annotated[
        str | None, text("--every", "STEP", "hour, day, week, month, quarter, year, a number, or event.")
    ] = None,
    time_format: Annotated[
        str | None, text("--time-format", "F", "day-first, month-first or a strptime pattern.")
    ] = None,
    holdout: Annotated[str | None, text("--holdout", "COL=VALUE", "Keep these links out, as the shifted test.")] = None,
    split: Annotated[
        str | None,
        text(
            "--split",
            "TRAIN,VAL,TEST",
            "Snapshot counts or fractions; 70/10/20. TEST may be 0, and a number to skip may come first.",
        ),
    ] = None,
    bipartite: Annotated[
        bool | None, flag("--bipartite/--no-bipartite", "Whether sources and targets are different kinds of node.")
    ] = None,
    directed: Annotated[bool, flag("--directed", "A link from a to b differs from one from b to a.")] = False,
    task: Annotated[str | None, text("--task", "NAME", "link (the default), node, edge, or a plugin's task.")] = None,
    label: Annotated[str | None, text("--label", "COL", "The column that the node or edge task predicts.")] = None,
    regress: Annotated[bool, flag("--regress", "The label is a number.")] = False,
    label_delay: Annotated[
        int | None, text("--label-delay", "N", "Snapshots until a label is known. Lets undated labels be inputs.")
    ] = None,
    link_features: Annotated[
        str | None, text("--link-features", "COL,COL", "Columns whose values on earlier links are inputs.")
    ] = None,
    features: Annotated[str | None, text("--features", "COL,COL", "Use only these node columns as features.")] = None,
    environment: Annotated[str | None, text("--environment", "COL", "A column that groups the samples.")] = None,
    missing: Annotated[
        list[str] | None, text("--missing", "TEXT", "Stands for no value in features and labels. Repeatable.")
    ] = None,
    sep: Annotated[str | None, text("--sep", "TEXT", "What separates the cells of a text file.")] = None,
    list_sep: Annotated[str | None, text("--list-sep", "TEXT", "What separates a list in a cell, or none.")] = None,
    dataset: Annotated[str | None, text("--dataset", "NAME", "A named data set, such as demo, for EDGES.")] = None,
    data_dir: Annotated[Path | None, text("--data-dir", "DIR", "Where a named data set's files are; ./data.")] = None,
    feature_shift: Annotated[float | None, text("--feature-shift", "P", "Add the papers' synthetic shift.")] = None,
) -> Any:
    """The data set that the options describe."""
    table_options = {name: value for name, value in locals().items() if value is not None}
    unset = [name for name in ("directed", "regress") if not table_options[name]]
    for name in ("edges", "split", "dataset", "data_dir", "feature_shift", *unset):
        table_options.pop(name, None)
    if (edges is None) == (dataset is None):
        raise InputError("give either a table of links or --dataset NAME; try --dataset demo")

    from dyood.data import datasets, load_tables

    if dataset is None:
        data = load_tables(edges, split=split, **table_options)
    else:
        data = datasets.load_dataset(dataset, data_dir, split=split)
        if table_options.pop("task", data.task) != data.task:
            raise InputError(f"the data set {dataset} is for the {data.task} task")
        if table_options:
            raise InputError(f"--{next(iter(table_options)).replace('_', '-')} applies to tables, not to --dataset")
    return data if feature_shift is None else datasets.with_feature_shift(data, feature_shift)


def with_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of :func:`load_data`. Its first argument becomes a function that loads the data."""
    shared = inspect.signature(load_data).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**options: Any) -> None:
        command(partial(load_data, **{name: options.pop(name) for name in shared}), **options)

    first, *rest = shared.values()
    run.__signature__ = inspect.Signature([first, *own, *rest])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (first, *own, *rest)}
    return run
