"""Building blocks of a self-contained HTML page. Every string is escaped unless it is already :class:`Html`."""

from __future__ import annotations

import base64
import html
import io
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dyood.atomic import check_replaceable, write_atomically
from dyood.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart, with grey for its faint yellow.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")

_FIGURE_WIDTH = 11.0
_FIGURE_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The browser draws the text, so any script shows.
    "svg.hashsalt": "dyood",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler('color', {[color[1:] for color in COLORS]})",
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
}
_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CSS = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.8rem; margin-bottom: .4rem }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd }
pre { white-space: pre-wrap; font-size: .85rem; background: #f6f6f6; padding: .7rem }
figure { margin: 1rem 0 }
img { width: 100% }
figcaption { color: #555; font-size: .9rem }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #e4e4e4 }
th { border-bottom-color: #777; vertical-align: bottom }
th:first-child, td:first-child { text-align: left }
summary { cursor: pointer; margin: .6rem 0 }
"""


class Html(str):
    """Markup that is safe to put in a page as it is."""


def element(tag: str, *children: str, **attributes: str) -> Html:
    """An element around text or other elements.

    Example:
        >>> element("p", "a < b, ", element("em", "always"))
        '<p>a &lt; b, <em>always</em></p>'
    """
    settings = "".join(f' {name}="{html.escape(value)}"' for name, value in attributes.items())
    content = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    return Html(f"<{tag}{settings}>{content}</{tag}>")


def heading(text: str) -> Html:
    return element("h2", text)


def paragraph(*parts: str) -> Html:
    return element("p", *parts)


def bullets(items: Iterable[str]) -> Html:
    return element("ul", *(element("li", item) for item in items))


def folded(title: str, *blocks: str) -> Html:
    """Blocks that show when their title is clicked."""
    return element("details", element("summary", title), *blocks)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """A table whose first column is aligned left, for names, and the others right, for numbers."""
    head = element("thead", element("tr", *(element("th", name) for name in header)))
    body = element("tbody", *(element("tr", *(element("td", cell) for cell in row)) for row in rows))
    return element("div", element("table", head, body), **{"class": "table"})


def figure(draw: Callable[[Figure], object], caption: str, *, height: float = 3.5) -> Html:
    """The image that ``draw`` puts on an empty Matplotlib figure, 11 by ``height`` inches.

    No text is parsed as mathtext, so give a logarithmic axis a plain formatter. Pass a legend its handles and labels
    explicitly, or Matplotlib drops a name that starts with an underscore.
    """
    import matplotlib.style
    from matplotlib.figure import Figure

    svg = io.StringIO()
    with matplotlib.style.context(["default", _FIGURE_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from|Matplotlib currently does not support")
        canvas = Figure(figsize=(_FIGURE_WIDTH, height), layout="constrained")
        draw(canvas)
        canvas.savefig(svg, format="svg", metadata={"Date": None})
    image = base64.b64encode(_ILLEGAL_IN_XML.sub("\ufffd", svg.getvalue()).encode()).decode()
    tag = Html(f'<img src="data:image/svg+xml;base64,{image}" alt="{html.escape(caption)}">')
    return element("figure", tag, element("figcaption", caption))


def beginning(title: str) -> str:
    """How a page starts. dyood knows its earlier pages by this, so it must not change."""
    meta = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    return f'<!doctype html>\n<html lang="en"><head>{meta}{element("title", title)}<style>'


def write_page(path: Path, title: str, blocks: Iterable[str]) -> Path:
    """Write the page atomically, making its folder, and return ``path``. It replaces only a page of the same title."""
    check_replaceable(path, re.escape(beginning(title)), f"dyood's page {title!r}")
    body = element("body", element("h1", title), *blocks)
    try:
        write_atomically(path, f"{beginning(title)}{_CSS}</style></head>{body}</html>\n".encode())
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}); choose a folder that you can write to") from error
    return path
