"""Learning on dynamic graphs under distribution shift.

The names here load when they are first used, so that importing ``dyood.ops`` or asking for ``--help`` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dyood.errors import InputError

if TYPE_CHECKING:
    from dyood.data import Dataset, DynamicGraph, load_tables, write_table
    from dyood.data.datasets import load_dataset
    from dyood.methods import register_method
    from dyood.report.backtest import backtest
    from dyood.report.compare import compare
    from dyood.report.evaluation import evaluate
    from dyood.report.shift import shift_report
    from dyood.training import Run, Trainer, load_run, train, update

__version__ = "0.2.0"

_HOMES = {
    "data": ("Dataset", "DynamicGraph", "load_tables", "write_table"),
    "data.datasets": ("load_dataset",),
    "methods": ("register_method",),
    "report.backtest": ("backtest",),
    "report.compare": ("compare",),
    "report.evaluation": ("evaluate",),
    "report.shift": ("shift_report",),
    "training": ("Run", "Trainer", "load_run", "train", "update"),
}
__all__ = ["InputError", *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dyood.{module}"), name)
    raise AttributeError(f"module 'dyood' has no attribute {name!r}")
