"""Options of the commands that give a saved run later data."""

from pathlib import Path
from typing import Annotated

import typer

from dyood.cli.options import flag, text

SavedRun = Annotated[Path, typer.Argument(help="A folder that dyood train or dyood update wrote.")]
Append = Annotated[list[Path] | None, text("--append", "FILE", "Links to add to the history. Repeatable.")]
Edges = Annotated[Path | None, text("--edges", "FILE", "A whole history, in place of the stored one.")]
ReplaceHistory = Annotated[bool, flag("--replace-history", "Accept --edges that lack much of it.")]
Nodes = Annotated[Path | None, text("--nodes", "FILE", "A node table to use in place of the stored one.")]
