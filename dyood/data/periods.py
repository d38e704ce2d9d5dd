"""Telling whether a history ends in a period that is not over yet."""

import numpy as np

from dyood.data.graph import DynamicGraph
from dyood.data.schema import Schema

_NEARLY_OVER = 0.75


def whole_snapshots(graph: DynamicGraph, schema: Schema) -> int:
    """How many snapshots come before a plainly unfinished end, and before any empty ones that lead up to it.

    A time alone proves nothing, since many tables date all of a period's links on one day. So the last snapshot must
    also hold fewer links than those before it, by more than chance. The less of it has passed, the less is asked.

    Example:
        >>> import torch
        >>> links = torch.stack([torch.arange(61), torch.arange(61) + 1])
        >>> whole_snapshots(DynamicGraph(links, torch.arange(61) // 20), Schema())  # 20, 20, 20 and 1 links
        3
    """
    counts = np.diff(graph.ptr)
    filled, whole = np.flatnonzero(counts), graph.num_snapshots
    passed = 0.0 if schema.latest is None else schema.timeline.share_passed(schema.latest, whole - 1)
    while len(filled) > 1 and filled[-1] == whole - 1 and _falls_short(counts[filled], passed):
        filled, passed = filled[:-1], 1.0
        whole = int(filled[-1]) + 1
    return whole


def _falls_short(counts: np.ndarray, passed: float) -> bool:
    """Whether the last count is plainly too low. A ``passed`` of 0 says nothing, as with a table of years."""
    usual = float(np.median(counts[-4:-1]))
    if passed >= _NEARLY_OVER:
        least = usual / 10
    elif passed > 0:
        least = usual * (1 + passed) / 2
    else:
        least = max(usual / 10, counts[-8:-1].min() / 2)  # seven, so that days include a weekend
    return bool(counts[-1] < min(least, usual - 2 * usual**0.5))
