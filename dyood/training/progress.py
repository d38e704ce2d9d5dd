"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from dyood.training.trainer import Trainer


@contextmanager
def progress_bar(trainer: Trainer) -> Iterator[Callable[[Trainer], None]]:
    """Yields a listener for :meth:`Trainer.fit`. The bar ends where training would stop if no epoch were better."""
    columns = TextColumn(trainer.method), BarColumn(20), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=None)

        def show(trainer: Trainer) -> None:
            last, best = trainer.log[-1], trainer.log[trainer.best_epoch - 1]
            text = f"epoch {last.epoch}, loss {last.loss:.3f}, best validation {best.validation:.4f}"
            bar.update(task, description=text, completed=last.epoch, total=trainer.last_epoch)

        yield show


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
