"""Self-contained HTML pages. A page is a template that extends templates/page.html, and the functions that draw it."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from dyood.atomic import check_replaceable, write_atomically
from dyood.errors import InputError

# Okabe and Ito's palette, which colour-blind readers can tell apart, with grey for its faint yellow.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")

_FIGURE_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The browser draws the text, so any script shows.
    "svg.hashsalt": "dyood",
    "figure.figsize": (11, 3.5),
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
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dyood.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def _image(draw: Callable[..., object], *arguments: object) -> str:
    """The data URL of what ``draw(canvas, *arguments)`` puts on an empty Matplotlib figure, whose height it may set.

    No text is parsed as mathtext, so give a logarithmic axis a plain formatter. Pass a legend its handles and labels
    explicitly, or Matplotlib drops a name that starts with an underscore.
    """
    svg = io.StringIO()
    with matplotlib.style.context(["default", _FIGURE_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from|Matplotlib currently does not support")
        canvas = Figure(layout="constrained")
        draw(canvas, *arguments)
        canvas.savefig(svg, format="svg", metadata={"Date": None})
    image = base64.b64encode(_ILLEGAL_IN_XML.sub("\ufffd", svg.getvalue()).encode()).decode()
    return f"data:image/svg+xml;base64,{image}"


def page_pattern(title: str) -> str:
    """The pattern by which ``check_replaceable`` knows dyood's page of this title."""
    return re.escape(_TEMPLATES.get_template("page.html").render(title=title).partition("<style>")[0] + "<style>")


def write_page(path: Path, template: str, title: str, **values: object) -> Path:
    """Write the page atomically, making its folder, and return ``path``. It replaces only a page of the same title."""
    check_replaceable(path, page_pattern(title), f"dyood's page {title!r}")
    source = _TEMPLATES.get_template(template).render(values, title=title, image=_image)
    try:
        write_atomically(path, f"{source}\n".encode())
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}); choose a folder that you can write to") from error
    return path
