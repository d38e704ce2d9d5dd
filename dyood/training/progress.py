"""A progress bar for training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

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
