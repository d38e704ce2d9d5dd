"""The examples in the guides, the README and the examples folder run as they are written."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from dyood.cli import app

ROOT = Path(__file__).parents[1]


def run_blocks(page, languages=("python", "bash")):
    """Runs a page's Python blocks and dyood commands, in order. Returns how many there were."""
    blocks = re.findall(rf"```({'|'.join(languages)})\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "bash" else []:
            assert not app(shlex.split(line)[1:], standalone_mode=False)
    return len(blocks)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_guide_to_your_own_data_and_the_readme():
    assert run_blocks("docs/your-data.md") == 10
    header, neighbour, stranger, newcomer = (line.split(",") for line in Path("scores.csv").read_text().splitlines())
    assert header == ["source", "target", "score", "if_active", "period", "cold"]
    assert float(neighbour[2]) > float(stranger[2])
    assert (newcomer[4], newcomer[5].lower()) == ("2026-12", "true")
    assert json.loads(Path("evaluation/metrics.json").read_text())["stale"] and Path("python-december").is_dir()
    assert json.loads(Path("run/metrics.json").read_text())["learnt_through"] == "2026-08"
    assert run_blocks("README.md", ["python"]) == 2


def test_the_guide_to_the_modules():
    assert run_blocks("docs/modules.md") == 6


def test_the_serving_guide():
    assert run_blocks("docs/serving.md") == 2


def test_a_method_of_your_own(monkeypatch, capsys):
    plugin = str(ROOT / "examples/own_method.py")
    monkeypatch.setattr(sys, "argv", [plugin])
    runpy.run_path(plugin, run_name="__main__")
    assert "focal" in capsys.readouterr().out
    app(["predict", "comparison/runs/mlp/seed-0", "--embeddings", "--plugin", plugin], standalone_mode=False)
    assert Path("scores.csv").read_text().startswith("id,period,cold,z0")


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
