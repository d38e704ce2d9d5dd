"""The picture of a query's neighbourhood over time."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from dyood.report.page import COLORS

Row = dict[str, Any]
_MOST_PARTNERS, _LONGEST_NAME = 16, 24
_RAISES, _LOWERS, _OTHER = COLORS[0], COLORS[1], COLORS[-1]


def neighbourhood(canvas: Figure, neighbours: list[Row], named: list[Row]) -> None:
    """A panel for each of the query's nodes, with a line for each partner and a dot for each link."""
    ends = list(dict.fromkeys((row["end"], row["node"]) for row in neighbours))
    periods = _in_order({row["linked_in"] for row in neighbours})
    place, tallest = {period: index for index, period in enumerate(periods)}, 0
    for axes, end in zip(canvas.subplots(1, len(ends), squeeze=False)[0], ends, strict=True):
        own, ranked = ([row for row in rows if (row["end"], row["node"]) == end] for rows in (neighbours, named))
        partners = list(dict.fromkeys(row["partner"] for row in (*ranked, *reversed(own))))
        line = {partner: index for index, partner in enumerate(partners[:_MOST_PARTNERS])}
        own, tallest = [row for row in own if row["partner"] in line], max(tallest, len(line))
        heaviest = max(row.get("invariant", 1) for row in own) or 1
        sizes = [8 + 70 * row["invariant"] / heaviest if "invariant" in row else 25 for row in own]
        axes.scatter([place[row["linked_in"]] for row in own], [line[row["partner"]] for row in own], sizes, _OTHER)
        for row in (row for row in ranked if row["partner"] in line):
            where, color = (place[row["linked_in"]], line[row["partner"]]), _RAISES if row["effect"] > 0 else _LOWERS
            axes.scatter(*where, 170, facecolors="white", edgecolors=color, linewidths=2)
            axes.text(*where, str(row["rank"]), ha="center", va="center_baseline", color=color, weight="bold")
        axes.set_yticks(range(len(line)), [_short(partner) for partner in line])
        axes.set(xlim=(-0.5, len(periods) - 0.3), ylim=(len(line) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: periods[int(x)] if 0 <= x < len(periods) else ""))
        shown = f": {len(line)} of {len(partners):,} partners" if len(line) < len(partners) else ""
        axes.set_title(f"{_short(end[0])} {_short(end[1])}{shown}")
    rings = [Line2D([], [], ls="", marker="o", ms=9, mfc="none", mew=2, color=each) for each in (_RAISES, _LOWERS)]
    canvas.legend(rings, ["raises it", "lowers it"], loc="outside lower center", ncols=2)
    canvas.set_figheight(1.3 + 0.24 * tallest)


def _in_order(periods: set[str]) -> list[str]:
    """A period's name is a number or an ISO date."""
    try:
        return sorted(periods, key=float)
    except ValueError:
        return sorted(periods)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
