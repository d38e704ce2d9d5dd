"""Finding the few times that lie far from all others, as a mistyped year does."""

import numpy as np

from dyood.data.timeline import Timeline

STRAY = "far from the other times, and would add a run of empty snapshots; correct or remove the row"


def has_gap(times: np.ndarray, timeline: Timeline) -> bool:
    """False where a sample and the two extremes already rule out a stray, which spares most large tables the search."""
    sample = np.append(times[:: 1 + len(times) // 100_000], [times.min(), times.max()])
    return bool((np.diff(np.unique(timeline.snapshots(sample))) > 3).any())


def strays(snapshots: np.ndarray, history: np.ndarray | None = None) -> np.ndarray:
    """Which rows lie beyond a gap at either end. ``history`` has the snapshot of each link that a run holds."""
    steps, counts = np.unique(snapshots if history is None else np.append(history, snapshots), return_counts=True)
    steps = steps.astype(float)
    first, last = (np.inf, -np.inf) if history is None or not len(history) else (history.min(), history.max())
    # Real histories often start thinly, so an early row must lie further out than a late one.
    early = snapshots <= -_beyond_gap(-steps[::-1], counts[::-1], 0.5, -np.inf)
    return (early & (snapshots < first)) | (snapshots >= _beyond_gap(steps, counts, 0.1, last))


def _beyond_gap(steps: np.ndarray, counts: np.ndarray, least: float, trusted: float) -> float:
    """The first step after an unusually long gap. The more rows follow the gap, the longer it must be.

    The gap has a tenth of the rows at most behind it, or else lies past the history that ends at ``trusted``.
    """
    if len(steps) < 2:
        return np.inf
    gaps, later = np.diff(steps), 1 - np.cumsum(counts)[:-1] / counts.sum()
    few = np.clip(1.001 / counts.sum(), 0.1, 0.2)  # One row is few in a small table too.
    outer, longest = (steps[1:] > trusted, 1) if trusted > -np.inf else (later <= few, 4)
    usual = gaps[~outer & (later < 1 - few)].max(initial=1)
    span = steps[:-1] - steps[np.argmax(later < 1 - few)] + 1
    far = outer & (gaps > 3 * usual) & (gaps > span * np.clip(20 * later, least, longest))
    return float(steps[1:][far].min(initial=np.inf))
