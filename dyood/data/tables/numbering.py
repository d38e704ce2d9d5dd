"""The map between the user's ids and node numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, filterfalse
from typing import NamedTuple

import numpy as np

from dyood.data.graph import DynamicGraph


class Ids(NamedTuple):
    """A column of nodes: row i is ``texts[codes[i]]`` on ``side``, which is 1 for a bipartite target and else 0."""

    texts: list[str]
    codes: np.ndarray
    side: int = 0


class Numbering:
    """Numbers the ids of each side in turn. A graph that is not bipartite has one side."""

    def __init__(self, sides: Sequence[Sequence[str]]) -> None:
        self.sides = sides

    @classmethod
    def sorted(cls, columns: Sequence[Ids], bipartite: bool) -> Numbering:
        return cls([sorted(_distinct(columns, side)) for side in range(1 + bipartite)])

    @classmethod
    def of(cls, graph: DynamicGraph) -> Numbering:
        ids, split = graph.node_ids, graph.num_sources
        return cls([ids] if split is None else [ids[:split], ids[split:]])

    def extended(self, columns: Sequence[Ids]) -> Numbering:
        """With each side's unknown ids after its known ones."""
        return Numbering(
            [
                [*known, *sorted(filterfalse(self.positions[side].__contains__, _distinct(columns, side)))]
                for side, known in enumerate(self.sides)
            ]
        )

    @cached_property
    def positions(self) -> list[dict[str, int]]:
        return [dict(zip(ids, range(len(ids)), strict=True)) for ids in self.sides]

    def __contains__(self, text: object) -> bool:
        return any(text in positions for positions in self.positions)

    def numbers(self, column: Ids) -> np.ndarray:
        """The int64 node of each row."""
        offset = len(self.sides[0]) * column.side
        if column.texts == self.sides[column.side]:
            return column.codes.astype(np.int64) + offset
        positions = np.fromiter(map(self.positions[column.side].__getitem__, column.texts), np.int64, len(column.texts))
        return (positions + offset)[column.codes]

    @property
    def node_ids(self) -> list[str]:
        return list(chain(*self.sides))

    @property
    def num_sources(self) -> int | None:
        return len(self.sides[0]) if len(self.sides) == 2 else None


def _distinct(columns: Sequence[Ids], side: int) -> Iterable[str]:
    lists = list({id(column.texts): column.texts for column in columns if column.side == side}.values())
    return lists[0] if len(lists) == 1 else dict.fromkeys(chain(*lists))
