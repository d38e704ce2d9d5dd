"""What a cell's text stands for, where a program has spelled it its own way."""

import re
import unicodedata
from collections.abc import Container
from decimal import Decimal

# A sign before a plain number runs nothing. Apostrophes are skipped, so that escaping can be undone exactly.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*(?![-+]\d*\.?\d+(?:[eE][-+]?\d+)?\Z)[=+@-].)", re.DOTALL)
_FLOAT = re.compile(r"-?(?:(?:0|[1-9]\d*)\.\d+|\d(?:\.\d+[eE][-+]?|[eE]\+)\d\d?)")
_NOTHING = frozenset(["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "\\N", "```"])


def escaped(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescaped(text: str, known: Container[str] = ()) -> str:
    is_own = text[:1] != "'" or (text in known and text[1:] not in known)
    return text if is_own or not _FORMULA.match(text) else text[1:]


def meant(texts: list[str], known: Container[str]) -> list[str]:
    """One spelling for each text, and '' for a spreadsheet's errors. ``known`` texts stay as they are."""
    if (joined := "".join(texts)).isascii() and not any(mark in joined for mark in ".+#\\`"):
        return texts
    changes = dict.fromkeys(_NOTHING.intersection(texts), "")
    # Ids leave a float column as 3.0 or 3e+00, but 3.0 beside 3.1 is a code.
    floats = {text: Decimal(text) for text in texts if ("." in text or "+" in text) and _FLOAT.fullmatch(text)}
    if all(value == int(value) for value in floats.values()):
        changes |= {text: str(int(value)) for text, value in floats.items() if text[-2:] == ".0" or "e" in text.lower()}
    foreign = [text for text in texts if not text.isascii()]
    own = set(texts) if foreign else ()
    for text in foreign:
        twin = unicodedata.normalize("NFKC" if text.isdecimal() else "NFC", text).replace("\xa0", " ")
        if twin != text and (text.isdecimal() or twin in known or twin in own):
            changes[text] = twin
    return [text if text not in changes or text in known else changes[text] for text in texts] if changes else texts
