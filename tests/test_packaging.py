import sys
import tomllib
from pathlib import Path

import pytest
from method_checks import community_graph

from dyood import InputError
from dyood.data import to_data_list, to_temporal_data

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def test_typer_is_new_enough_for_help():
    (version,) = (each.removeprefix("typer>=") for each in PROJECT["dependencies"] if each.startswith("typer"))
    assert tuple(map(int, version.split("."))) >= (0, 16)


def test_pyg_is_an_extra_that_the_tests_keep():
    (requirement,) = PROJECT["optional-dependencies"]["pyg"]
    assert requirement in PROJECT["optional-dependencies"]["test"]
    assert not any("geometric" in each for each in PROJECT["dependencies"])


@pytest.mark.parametrize("export", [to_data_list, to_temporal_data])
def test_an_export_without_pyg_says_what_to_install(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_geometric.data", None)
    with pytest.raises(InputError, match="pip install torch-geometric"):
        export(community_graph())
