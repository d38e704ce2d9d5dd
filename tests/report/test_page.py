import base64
import re
from xml.etree import ElementTree

import pytest

from dyood.errors import InputError
from dyood.report import page

AWKWARD = '<b>R&D</b> "$\\nosuch$" 日本語'


def test_text_stays_text_in_every_block(tmp_path):
    blocks = [
        page.heading(AWKWARD),
        page.paragraph(AWKWARD),
        page.bullets([AWKWARD]),
        page.folded(AWKWARD, page.table([AWKWARD], [[AWKWARD]])),
    ]
    source = page.write_page(tmp_path / "new" / "page.html", AWKWARD, blocks).read_text(encoding="utf-8")
    body = ElementTree.fromstring(source[source.index("<body>") : source.index("</html>")])
    assert list(body.itertext()) == [AWKWARD] * 7
    assert "<b>" not in source


@pytest.mark.filterwarnings("error")
def test_figure_text_is_never_mathtext_and_the_image_stays_valid():
    block = page.figure(lambda canvas: canvas.subplots().set_title(AWKWARD + "\x01"), AWKWARD)
    svg = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]+)', block)[1]))
    assert AWKWARD + "\ufffd" in list(svg.itertext())
    assert "<b>" not in block


def test_a_failed_write_says_why_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "page.html").mkdir()
    with pytest.raises(InputError, match="cannot write .*page.html"):
        page.write_page(tmp_path / "page.html", "title", [])
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
