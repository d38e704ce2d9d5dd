"""What the shift report measures. Each function gives one value for each row of its totals, NaN where undefined."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dyood.report.shift.totals import NUM_MOMENTS, Floats, Totals

COUNT_FORMAT = ",.0f"
EIGENVALUES = np.linspace(0, 2, 201)


class Measure(NamedTuple):
    """A named value of some totals, which may compare them with reference totals, and its format."""

    name: str
    of: Callable[[Totals, Totals], Floats]
    format: str

    def text(self, value: float) -> str:
        if self.format == COUNT_FORMAT and value < 10:  # A mean of 0.4 links is not 0.
            return f"{value:.2g}"
        return "n/a" if np.isnan(value) else format(value, self.format)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def spectrum(totals: Totals) -> Floats:
    """``[rows, 201]`` share of the normalised Laplacian's eigenvalues up to each of ``EIGENVALUES``.

    This is the kernel polynomial method with Jackson's damping (Weisse et al., Rev. Mod. Phys. 78, 2006), which blurs
    each eigenvalue by up to about 0.1.
    """
    order, step = np.arange(1, NUM_MOMENTS), np.pi / (NUM_MOMENTS + 1)
    damping = ((NUM_MOMENTS + 1 - order) * np.cos(order * step) + np.sin(order * step) / np.tan(step)) * step / np.pi
    angle = np.arccos(1 - EIGENVALUES)
    moments = ratio(totals.moments[:, 1:], totals.moments[:, :1])
    return (angle + 2 * (moments * damping / order) @ np.sin(np.outer(order, angle))) / np.pi


def spectral_distance(totals: Totals, reference: Totals) -> Floats:
    """The Wasserstein distance between two distributions of eigenvalues: how far they move on average."""
    return np.abs(spectrum(totals) - spectrum(reference)).sum(axis=1) * EIGENVALUES[1]


def drift_by_feature(totals: Totals, reference: Totals) -> Floats:
    """``[rows, F]`` length of the change in mean and standard deviation, in standard deviations of an even mixture.

    The mixture's scale keeps it within 2, even for a feature that is constant in the reference.
    """
    (mean, spread), (reference_mean, reference_spread) = (
        _mean_and_spread(*part.features.transpose(1, 0, 2)) for part in (totals, reference)
    )
    gap = mean - reference_mean
    scale = np.sqrt((spread**2 + reference_spread**2) / 2 + gap**2 / 4)
    return np.hypot(gap, spread - reference_spread) / np.where(scale == 0, 1, scale)


def correlation_by_feature(totals: Totals) -> Floats:
    """``[rows, F]`` Pearson correlation of each feature between the two ends of a link."""
    count, a, b, aa, bb, ab = totals.linked_features.transpose(1, 0, 2)
    (mean_a, spread_a), (mean_b, spread_b) = _mean_and_spread(count, a, aa), _mean_and_spread(count, b, bb)
    return ratio(ratio(ab, count) - mean_a * mean_b, spread_a * spread_b).clip(-1, 1)


def _mean_and_spread(count: Floats, total: Floats, squares: Floats) -> tuple[Floats, Floats]:
    # Rounding must not give a constant feature a spread, or a mean that differs from itself.
    mean = ratio(total, count)
    variance = ratio(squares, count) - mean**2
    spread = np.sqrt(np.where(variance < 1e-11 * mean**2, 0, variance))
    return np.where(spread == 0, mean.astype(np.float32), mean), spread


def _known_mean(values: Floats) -> Floats:
    return ratio(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))


LINKS = Measure("Links", lambda totals, _: totals.ends / 2, COUNT_FORMAT)
NODES = Measure("Nodes", lambda totals, _: totals.nodes, COUNT_FORMAT)
DEGREE = Measure("Mean degree", lambda totals, _: ratio(totals.ends, totals.nodes), ",.2f")
NEW_NODES = Measure("New nodes", lambda totals, _: ratio(totals.new_nodes, totals.nodes), ".0%")
REPEATS = Measure("Repeated links", lambda totals, _: ratio(totals.repeated_ends, totals.ends), ".0%")
SPECTRAL = Measure("Spectral distance", spectral_distance, ".3f")
DRIFT = Measure("Feature drift", lambda totals, reference: _known_mean(drift_by_feature(totals, reference)), ".2f")
CORRELATION = Measure("Link correlation", lambda totals, _: _known_mean(correlation_by_feature(totals)), ".2f")
MEASURES = (LINKS, NODES, DEGREE, NEW_NODES, REPEATS, SPECTRAL, DRIFT, CORRELATION)


def over_period(measure: Measure, totals: Totals, reference: Totals) -> float:
    """One value for several snapshots: a count's mean, or any other measure of their pooled states."""
    value = float(measure.of(totals.pooled(), reference.pooled())[0])
    return value / max(1, len(totals.nodes)) if measure in (LINKS, NODES) else value


class Contrast:
    """Named totals side by side, and the reference from which their distance and drift are measured."""

    def __init__(self, series: Sequence[tuple[str, Totals]], reference: Totals) -> None:
        self.series, self.reference, self.names = series, reference, [name for name, _ in series]
        values = {each: [over_period(each, totals, reference) for _, totals in series] for each in MEASURES}
        # Only the measures that have a value somewhere: a graph without features has no feature drift.
        self.measures = {measure: column for measure, column in values.items() if np.isfinite(column).any()}

    def header(self, kind: str) -> list[str]:
        return [kind, *(measure.name for measure in self.measures)]

    def period_rows(self) -> Iterable[Sequence[str]]:
        return zip(self.names, *(map(each.text, column) for each, column in self.measures.items()), strict=True)

    def snapshot_rows(self, totals: Totals, times: Sequence[str]) -> Iterable[Sequence[str]]:
        return zip(times, *(map(each.text, each.of(totals, self.reference)) for each in self.measures), strict=True)
