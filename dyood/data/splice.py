"""Putting a few rows into a long array, for indexes that grow."""

import numpy as np
import torch
from torch import Tensor

from dyood.ops.integers import contains, search, sorted_unique


class Splice:
    """Inserts rows before the sorted positions ``before`` of arrays with ``count`` rows. ``new`` is where they land."""

    def __init__(self, before: Tensor, count: int) -> None:
        self.before, self.count, self.new = before, count, before + torch.arange(len(before))
        self._cuts = list(zip([0, *before.tolist()], [*before.tolist(), count], strict=True))

    @classmethod
    def of(cls, ordered: Tensor, keys: Tensor) -> tuple["Splice", Tensor]:
        """For those of some keys that ``ordered`` lacks, which are returned too."""
        keys = sorted_unique(keys)
        keys = keys[~contains(ordered, keys)]
        return cls(search(ordered, keys), len(ordered)), keys

    def __call__(self, old: Tensor, rows: Tensor | int = 0, out: Tensor | None = None) -> Tensor:
        """The old array itself, if there is nothing to insert and no ``out``. Neither may then be changed."""
        if out is None and not len(self.new):
            return old
        source = old.numpy()
        # NumPy's large arrays come in huge pages, which are much quicker to fill.
        target = np.empty((len(old) + len(self.new), *old.shape[1:]), source.dtype) if out is None else out.numpy()
        for shift, (start, stop) in enumerate(self._cuts):
            target[start + shift : stop + shift] = source[start:stop]
        target[self.new.numpy()] = rows if isinstance(rows, int) else rows.numpy()
        return torch.from_numpy(target)

    def moved(self, rows: Tensor) -> Tensor:
        """Where some of the old rows are afterwards."""
        if not len(self.new):
            return rows
        lengths = np.diff(self.before.numpy(), prepend=0, append=self.count)
        shift = np.arange(len(lengths), dtype=np.min_scalar_type(len(lengths))).repeat(lengths)
        return torch.from_numpy(rows.numpy() + shift.take(rows.numpy()))
