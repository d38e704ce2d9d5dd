import pytest

from dyood import InputError


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("give --time-format seconds", "give time_format= seconds"),
        ("give --src and --dst", "give src= and dst="),
        ("--split needs 3", "split= needs 3"),
        ("with --overwrite.", "with overwrite=True."),
        ("try --set lr=...", 'try settings={"lr": ...}'),
        ("a node's column '--x' in a--b/--c.csv", "a node's column '--x' in a--b/--c.csv"),
    ],
)
def test_python_callers_read_keywords(message, in_python):
    error = InputError(message)
    assert (error.args[0], str(error)) == (message, in_python)
