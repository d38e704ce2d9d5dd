import base64
import re
from xml.etree import ElementTree

import jinja2
import pytest

from dyood.errors import InputError
from dyood.report import page

AWKWARD = '<b>R&D</b> "$\\nosuch$" {{ 7 * 7 }} 日本語'


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a new kind of page, given the body of its template."""
    sources = {}
    loader = jinja2.ChoiceLoader([jinja2.DictLoader(sources), page._TEMPLATES.loader])
    monkeypatch.setattr(page, "_TEMPLATES", page._TEMPLATES.overlay(loader=loader))

    def write(body, title=AWKWARD, **values):
        sources["new.html"] = '{% extends "page.html" %}{% block body %}' + body + "{% endblock %}"
        return page.write_page(tmp_path / "page.html", "new.html", title, **values).read_text(encoding="utf-8")

    return write


def test_text_stays_text_in_every_block(write):
    source = write("<p>{{ text }}</p>{{ bullets([text]) }}{{ table([text], [[text]]) }}", text=AWKWARD)
    body = ElementTree.fromstring(source[source.index("<body>") : source.index("</html>")])
    assert list(filter(str.strip, body.itertext())) == [AWKWARD] * 5
    assert "<b>" not in source


@pytest.mark.filterwarnings("error")
def test_figure_text_is_never_mathtext_and_the_image_stays_valid(write):
    def draw(canvas, title):
        canvas.subplots().set_title(title + "\x01")

    source = write("{{ figure(text, draw, text) }}", text=AWKWARD, draw=draw)
    svg = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]+)', source)[1]))
    assert AWKWARD + "\ufffd" in list(svg.itertext())
    assert "<b>" not in source


def test_a_page_replaces_only_a_page_of_its_title(write, tmp_path):
    write("first")
    assert "second" in write("second")
    with pytest.raises(InputError, match="exists and is not dyood's page 'other'"):
        write("third", title="other")
    assert "second" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_failed_write_says_why_and_leaves_nothing_behind(write, tmp_path):
    (tmp_path / "page.html").mkdir()
    with pytest.raises(InputError, match="cannot write .*page.html"):
        write("")
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
