"""What a cell's text stands for, where a program has spelled it its own way."""

from __future__ import annotations

import re
from collections.abc import Container
from decimal import Decimal

# A sign before a plain number runs nothing. Apostrophes are skipped, so that escaping can be undone exactly.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*(?![-+]\d*\.?\d+(?:[eE][-+]?\d+)?\Z)[=+@-].)", re.DOTALL)
_FLOAT = re.compile(r"-?(?:(?:0|[1-9]\d*)\.\d+|\d(?:\.\d+[eE][-+]?|[eE]\+)\d\d?)")


def escaped(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescaped(text: str, known: Container[str] = ()) -> str:
    is_own = text[:1] != "'" or (text in known and text[1:] not in known)
    return text if is_own or not _FORMULA.match(text) else text[1:]


def whole_numbers(texts: list[str], known: Container[str]) -> list[str]:
    """With 3 for 3.0 and 3e+00, which is how ids leave a float column. Codes such as 3.0 beside 3.1 are kept."""
    floats = {text: Decimal(text) for text in texts if ("." in text or "+" in text) and _FLOAT.fullmatch(text)}
    if not floats or any(value != int(value) for value in floats.values()):
        return texts
    whole = {text: str(int(value)) for text, value in floats.items() if text[-2:] == ".0" or "e" in text.lower()}
    return [text if text in known else whole.get(text, text) for text in texts]
