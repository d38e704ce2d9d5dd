"""Training, evaluation and saved runs."""

from dyood.training.pipeline import train
from dyood.training.run import Run, load_run
from dyood.training.trainer import Trainer
from dyood.training.updating import update

__all__ = ["Run", "Trainer", "load_run", "train", "update"]
