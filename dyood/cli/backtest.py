from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from dyood.cli import options
from dyood.cli.options import text
from dyood.errors import InputError


def backtest(
    load: Callable[[], Any],
    *,
    out: Annotated[Path, text("--out", "DIR", "The folder for metrics.json and report.html.")] = Path("backtest"),
    update_every: Annotated[str, text("--update-every", "N,N", "Periods between updates; 1,3 by default.")] = "1,3",
    method: options.Method = None,
    changes: options.Set = None,
    seed: options.Seed = 0,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    plugins: options.Plugins = None,
) -> None:
    """Walk through the test snapshots with a frozen model and updated ones, to see how often to update."""
    settings = options.settings_from(changes, epochs=epochs, patience=patience, batch_size=batch_size)
    try:
        gaps = [int(each) for each in update_every.split(",")]
    except ValueError:
        raise InputError(f"--update-every takes numbers of periods, as in 1,3; got {update_every!r}") from None

    from dyood.methods.registry import DEFAULT_METHOD, get_method
    from dyood.report.backtest import backtest

    options.run_plugins(plugins)
    get_method(method := method or DEFAULT_METHOD)  # a misspelt name should not wait for a large table
    data = load()
    print(data.summary(), flush=True)
    result = backtest(data, method, update_every=gaps, out=out, settings=settings, seed=seed, device=device)
    print(f"\n{result.text()}\nwrote metrics.json and report.html in {out}")
