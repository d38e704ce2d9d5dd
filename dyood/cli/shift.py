from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from dyood.cli.options import text


def shift(
    load: Callable[[], Any],
    *,
    out: Annotated[Path, text("--out", "DIR", "The folder for report.html.")] = Path("shift"),
) -> None:
    """Show how a graph moves over time and between categories, before any training."""
    data = load()
    print(data.summary(), flush=True)

    from dyood.report.shift import shift_report

    print(f"wrote {shift_report(data, out)}")
