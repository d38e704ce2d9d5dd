"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn


@contextmanager
def status_bar(title: str) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function that takes a text, the steps done, and the steps in all."""
    columns = TextColumn(title), BarColumn(20), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda text, done, total: bar.update(task, description=text, completed=done, total=total)


@contextmanager
def counting_bar(title: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many more items are done."""
    if not shown:
        yield lambda count: None
        return
    columns = TextColumn(title), BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)
