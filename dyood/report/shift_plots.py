"""The shift report's figures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dyood.data.dataset import Split
from dyood.report import page
from dyood.report.shift_measures import CORRELATION, COUNT_FORMAT, EIGENVALUES, Measure, ratio, spectrum
from dyood.report.shift_totals import DEGREE_BINS, Totals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Series = Sequence[tuple[str, Totals]]

_MOST_MARKERS = 60
_LONGEST_NAME = 32


def over_time(
    series: Series, reference: Totals, shown: Sequence[Measure], times: Sequence[str], split: Split, caption: str
) -> page.Html:
    """One panel a measure and one line a series, with the validation and test snapshots shaded."""
    columns = 4 if len(shown) > 6 else 3
    rows = math.ceil(len(shown) / columns)

    def draw(canvas: Figure) -> None:
        for index, measure in enumerate(shown, start=1):
            axes = canvas.add_subplot(rows, columns, index, title=measure.name)
            for _, totals in series:
                _plot_series(axes, measure.of(totals, reference))
            _label_times(axes, times, split, room=120 // columns)
            _label_values(axes, measure)
        _legend(canvas, series)

    return page.figure(draw, f"{caption} Light grey marks validation, and darker grey test.", height=0.4 + 2.2 * rows)


def _plot_series(axes: Axes, values: np.ndarray) -> None:
    # A value between two gaps has no line, and would vanish without a marker.
    known = np.pad(np.isfinite(values), 1)
    marked = known[1:-1] if len(values) <= _MOST_MARKERS else ~(known[:-2] | known[2:])
    axes.plot(values, marker="o", markersize=2.5, markevery=marked.tolist(), linewidth=1.3)


def _label_times(axes: Axes, times: Sequence[str], split: Split, room: int) -> None:
    for part, shade in ((split.validation, 0.04), (split.test, 0.1)):
        axes.axvspan(part.start - 0.5, part.stop - 0.5, color="black", alpha=shade, linewidth=0)
    most_ticks = min(6, max(1, room // (3 + max(map(len, times)))))
    ticks = range(0, len(times), math.ceil(len(times) / most_ticks))
    axes.set_xticks(ticks, [times[tick] for tick in ticks])
    axes.set_xlim(-0.5, len(times) - 0.5)


def _label_values(axes: Axes, measure: Measure) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    low, high = axes.get_ylim()
    axes.set_ylim(min(low, 0) if measure is CORRELATION else 0, max(1.03 * high, 0.01))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=measure.format == COUNT_FORMAT))
    axes.yaxis.set_major_formatter(PercentFormatter(1) if measure.format.endswith("%") else "{x:,.10g}")


def distributions(series: Series, caption: str) -> page.Html:
    """Each series' degrees and eigenvalues, pooled over its snapshots."""

    def draw(canvas: Figure) -> None:
        degrees, eigenvalues = canvas.subplots(1, 2)
        for _, totals in series:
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
        _legend(canvas, series)

    return page.figure(draw, caption, height=3.2)


def _legend(canvas: Figure, series: Series) -> None:
    if len(series) < 2:
        return
    names = [" ".join(name.split()) for name, _ in series]
    legend = canvas.legend(list(canvas.axes[0].lines), ["name"] * len(series), loc="outside upper left", ncols=4)
    for label, name in zip(legend.get_texts(), names, strict=True):
        label.set_text(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…")
