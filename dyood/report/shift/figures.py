"""The shift report's figures."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dyood.data.dataset import Dataset, Split
from dyood.report.shift.measures import CORRELATION, COUNT_FORMAT, EIGENVALUES, Contrast, Measure, ratio, spectrum
from dyood.report.shift.totals import DEGREE_BINS

_MOST_MARKERS = 60
_LONGEST_NAME = 32


def trends(canvas: Figure, contrast: Contrast, dataset: Dataset) -> None:
    """One panel a measure and one line a series, with the validation and test snapshots shaded."""
    columns = 4 if len(contrast.measures) > 6 else 3
    rows = math.ceil(len(contrast.measures) / columns)
    canvas.set_figheight(0.4 + 2.2 * rows)
    for index, measure in enumerate(contrast.measures, start=1):
        axes = canvas.add_subplot(rows, columns, index, title=measure.name)
        for _, totals in contrast.series:
            values = measure.of(totals, contrast.reference)
            # A value between two gaps has no line, and would vanish without a marker.
            known = np.pad(np.isfinite(values), 1)
            marked = known[1:-1] if len(values) <= _MOST_MARKERS else ~(known[:-2] | known[2:])
            axes.plot(values, marker="o", markersize=2.5, markevery=marked.tolist(), linewidth=1.3)
        _label_times(axes, dataset.snapshot_names, dataset.split, room=120 // columns)
        _label_values(axes, measure)
    _legend(canvas, contrast.names)


def _label_times(axes: Axes, times: Sequence[str], split: Split, room: int) -> None:
    for part, shade in ((split.validation, 0.04), (split.test, 0.1)):
        axes.axvspan(part.start - 0.5, part.stop - 0.5, color="black", alpha=shade, linewidth=0)
    most_ticks = min(6, max(1, room // (3 + max(map(len, times)))))
    ticks = range(0, len(times), math.ceil(len(times) / most_ticks))
    axes.set_xticks(ticks, [times[tick] for tick in ticks])
    axes.set_xlim(-0.5, len(times) - 0.5)


def _label_values(axes: Axes, measure: Measure) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, 0) if measure is CORRELATION else 0, max(1.03 * high, 0.01))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=measure.format == COUNT_FORMAT))
    axes.yaxis.set_major_formatter(PercentFormatter(1) if measure.format.endswith("%") else "{x:,.10g}")


def distributions(canvas: Figure, contrast: Contrast) -> None:
    """Each series' degrees and eigenvalues, pooled over its snapshots."""
    canvas.set_figheight(3.2)
    degrees, eigenvalues = canvas.subplots(1, 2)
    for _, totals in contrast.series:
        pooled = totals.pooled()
        at_least = ratio(pooled.degrees[0, ::-1].cumsum()[::-1], pooled.nodes)[1:]
        reached = at_least > 0
        degrees.plot(2.0 ** np.arange(DEGREE_BINS - 1)[reached], at_least[reached], marker="o", markersize=3)
        eigenvalues.plot(EIGENVALUES, spectrum(pooled)[0])
    degrees.update_datalim([(1, 1), (2, 0.1)])
    degrees.set(title="Share of nodes with at least this degree", xlabel="degree", yscale="log")
    degrees.set_xscale("log", base=2)
    degrees.minorticks_off()
    degrees.xaxis.set_major_formatter("{x:,.10g}")
    degrees.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    eigenvalues.set(title="Share of eigenvalues up to this value", xlabel="eigenvalue", xlim=(0, 2), ylim=(0, 1))
    eigenvalues.yaxis.set_major_formatter("{x:.0%}")
    _legend(canvas, contrast.names)


def _legend(canvas: Figure, names: Sequence[str]) -> None:
    if len(names) < 2:
        return
    legend = canvas.legend(list(canvas.axes[0].lines), ["name"] * len(names), loc="outside upper left", ncols=4)
    for label, name in zip(legend.get_texts(), (" ".join(name.split()) for name in names), strict=True):
        label.set_text(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…")
