"""The ``dyood`` command. Its modules import torch only once a command runs, so that ``--help`` is quick."""

import gc
import os
import sys
from typing import Annotated

import typer

from dyood import InputError, __version__
from dyood.cli.backtest import backtest
from dyood.cli.compare import compare
from dyood.cli.evaluate import evaluate
from dyood.cli.explain import explain
from dyood.cli.options import with_data_options
from dyood.cli.predict import predict
from dyood.cli.shift import shift
from dyood.cli.train import train
from dyood.cli.update import update

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(with_data_options(train))
app.command()(predict)
app.command()(evaluate)
app.command()(update)
app.command()(with_data_options(backtest))
app.command()(explain)
app.command()(with_data_options(compare))
app.command()(with_data_options(shift))


def _show_version(asked: bool) -> None:
    if asked:
        from dyood.ops import native

        print(f"dyood {__version__}, built {native.CUDA_NOTE}; this CPU runs the {native.CPU_BACKENDS[0]} kernels")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and kernels.")
    ] = False,
) -> None:
    """Learning on dynamic graphs under distribution shift."""


def main() -> None:
    # By default a waiting thread spins for milliseconds, which on busy cores holds up the one that it waits for.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Importing torch makes objects enough for many full collections, and none of them is garbage.
    gc.set_threshold(200_000)
    try:
        app(prog_name="dyood")
    except (InputError, OSError) as error:
        sys.exit(f"error: {error.args[0] if isinstance(error, InputError) else error}")
    finally:
        gc.freeze()  # spares the collections at exit
