from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from dyood.cli import options
from dyood.cli.options import flag, text


def compare(
    load: Callable[[], Any],
    *,
    out: Annotated[Path, text("--out", "DIR", "The folder for the runs and the report.")] = Path("comparison"),
    methods: Annotated[
        str, text("--methods", "A,B,C", "Methods to run, or all. A:KEY=VALUE has its own setting.")
    ] = "robust,idida,dspa",
    seeds: Annotated[int, text("--seeds", "N", "How many seeds; 3 by default.")] = 3,
    seed: Annotated[int, text("--seed", "N", "The first seed; 0 by default.")] = 0,
    changes: options.Set = None,
    grid: Annotated[list[str] | None, text("--grid", "KEY=A,B", "Values to choose among on validation.")] = None,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    resume: Annotated[bool, flag("--resume", "Implied: a comparison always goes on where it stopped.")] = True,
    tensorboard: Annotated[Path | None, text("--tensorboard", "DIR", "Log each run for TensorBoard there.")] = None,
    plugins: options.Plugins = None,
) -> None:
    """Compare methods (robust, idida and dspa by default) with erm and the simple baselines."""
    settings = options.settings_from(changes, epochs=epochs, patience=patience, batch_size=batch_size)
    values = {
        key: [each.strip() for each in row.split(",")] for key, row in options.assignments("--grid", grid).items()
    }

    from dyood.methods.registry import TRAINED
    from dyood.report.compare import compare
    from dyood.training.devices import choose_device, torchrun_group, world

    options.run_plugins(plugins)
    listed = [name.strip() for name in methods.split(",") if name.strip()]
    names = [each for name in listed for each in (TRAINED if name == "all" else [name])]
    chosen = choose_device(device)
    with torchrun_group(chosen):
        data, leads = load(), world()[0] == 0
        if leads:
            print(data.summary(), flush=True)
        result = compare(
            data,
            names,
            out=out,
            seeds=range(seed, seed + seeds),
            settings=settings,
            grid=values,
            device=chosen,
            tensorboard=tensorboard,
        )
    if leads:
        tables = "results.csv" + ", grid.csv" * result.has_grid
        print(f"\n{result.text()}\nwrote {tables}, results.tex and report.html in {out}")
    if result.failures():
        raise typer.Exit(1)
