"""What is told of each epoch: a progress bar, TensorBoard, and the caller's own callbacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from dyood.errors import InputError
from dyood.progress import status_bar
from dyood.training.trainer import Trainer

Callback = Callable[[Trainer], None]


def check_listeners(callbacks: Sequence[Callback], tensorboard: str | Path | None) -> None:
    """Refuse now what would fail after the first epoch."""
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise InputError("callbacks must be a list of functions, each of which takes the Trainer")
    if tensorboard is not None:
        _summary_writer()


@contextmanager
def displays(title: str, progress: bool, tensorboard: str | Path | None = None) -> Iterator[list[Callback]]:
    with ExitStack() as stack:
        shown: list[Callback] = [partial(_show_progress, stack.enter_context(status_bar(title)))] if progress else []
        if tensorboard is not None:
            # Opened after the first epoch, so that a refused run leaves nothing behind.
            writer = cache(lambda: stack.enter_context(_summary_writer()(str(tensorboard))))
            shown.append(lambda trainer: _log_epoch(writer(), trainer))
        yield shown


def _show_progress(show: Callable[[str, int, int], None], trainer: Trainer) -> None:
    last = trainer.log[-1]
    best = f", best validation {trainer.log[trainer.best_epoch - 1].validation:.4f}" if trainer.best_epoch else ""
    show(f"epoch {last.epoch}, loss {last.loss:.3f}{best}", last.epoch, trainer.last_epoch)


def _summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError("--tensorboard needs that package: pip install tensorboard") from error
    return SummaryWriter


def _log_epoch(writer: Any, trainer: Trainer) -> None:
    last = trainer.log[-1]
    scalars = {"loss": last.loss, "validation": last.validation, "seconds": last.seconds}
    for name, value in (scalars | {f"terms/{name}": term for name, term in last.terms.items()}).items():
        writer.add_scalar(name, value, last.epoch)
