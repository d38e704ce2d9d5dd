"""Settings are the keyword-only arguments of the constructors of a run's parts."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import GenericAlias, NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from torch.nn import Module

from dyood.errors import InputError

Setting = bool | int | float | str | tuple[Any, ...] | None
Settings = dict[str, Any]
Parts = Mapping[str, Callable[..., Any]]

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Declared(NamedTuple):
    """One part's setting. None of dyood's ``own`` may be negative."""

    role: str
    name: str
    default: Setting
    kind: Any
    own: bool

    def parse(self, value: Any, kind: Any = None) -> Setting:
        """The value, from text or from Python, in the setting's type."""
        kind, text = kind or self.kind, str(value).strip()
        origin, options = get_origin(kind) or kind, get_args(kind)
        if origin in (Union, UnionType):
            if NoneType in options and text.lower() in ("none", "null"):
                return None
            for option in options[:-1]:
                with suppress(InputError):
                    return self.parse(value, option)
            return self.parse(value, options[-1] if options[-1] is not NoneType else options[0])
        if origin in (tuple, list):
            items = value if isinstance(value, list | tuple) else text.strip("()[]").replace(",", " ").split()
            kinds = (
                options if origin is tuple and options and ... not in options else [(*options, float)[0]] * len(items)
            )
            if len(kinds) == len(items):
                return tuple(map(self.parse, items, kinds))
            wanted = f"{len(kinds)} values"
        elif kind is bool:
            if text.lower() in _TRUTHS:
                return _TRUTHS[text.lower()]
            wanted = "true or false"
        elif kind in (int, float):
            with suppress(ValueError):
                number = float(text)
                if math.isfinite(number) and not (self.own and number < 0) and (kind is float or number.is_integer()):
                    return kind(number)
            wanted = f"a {'whole ' * (kind is int)}number{' of at least 0' * self.own}"
        elif kind is not NoneType:
            return text
        else:
            wanted = "none"
        raise InputError(f"the setting {self.name} must be {wanted}, got {value!r}")


def declared(parts: Parts) -> dict[str, Declared]:
    """Every setting by its key: its name, or ROLE.NAME where two parts have that name."""
    found = [setting for role, part in parts.items() for setting in _declared_by(role, part)]
    uses = Counter(setting.name for setting in found)
    return {each.name if uses[each.name] == 1 else f"{each.role}.{each.name}": each for each in found}


def _declared_by(role: str, part: Any) -> list[Declared]:
    signature, own = inspect.signature(part), part.__init__.__module__.startswith("dyood.")
    with suppress(NameError):  # a type that is imported for checkers only
        signature = inspect.signature(part, eval_str=True)
    parameters = signature.parameters.values()
    found = [
        Declared(role, p.name, p.default, _kind(p.default, p.annotation), own)
        for p in parameters
        if p.kind is p.KEYWORD_ONLY
    ]
    if part is not Module and any(
        each.kind is each.VAR_KEYWORD for each in parameters
    ):  # it passes its base class's settings on
        base = next(each for each in part.__mro__ if each.__init__ is not part.__init__)
        found += [each for each in _declared_by(role, base) if each.name not in signature.parameters]
    return found


def _kind(default: Any, annotation: Any = None) -> Any:
    if annotation in (bool, int, float, str) or get_origin(annotation) in (Union, UnionType, tuple, list):
        return annotation
    if isinstance(default, tuple | list):
        return GenericAlias(tuple, (_kind(default[0]) if default else float, ...))
    return int | float | str | None if default is None else type(default)
