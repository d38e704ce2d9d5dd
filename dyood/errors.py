"""The error for input that the user can correct."""

import re
from collections.abc import Sequence

_FLAGS = "bipartite|directed|resume|overwrite|repeats|replace-history|regress"
_QUOTED_OR_OPTION = re.compile(
    rf"(?<!\w)'[^'\n]*'|`[^`\n]*`|(?<![\w/.-])--(?:(no-)?({_FLAGS})|set (\w+)=([\w.]*\w|\.\.\.)|([a-z]+(?:-[a-z]+)*) ?)"
)


class InputError(ValueError):
    """A table, option or saved run that dyood cannot use.

    Messages name options as the command line does, which prints ``args[0]``. In Python they read as keywords.

    Example:
        >>> print(InputError("change --split, or give --no-bipartite"))
        change split=, or give bipartite=False
    """

    def __str__(self) -> str:
        return _QUOTED_OR_OPTION.sub(_as_keyword, super().__str__())


def _as_keyword(found: re.Match[str]) -> str:
    negated, flag, setting, value, option = found.groups()
    if setting:
        return f'settings={{"{setting}": {value}}}'
    if flag:
        return f"{flag.replace('-', '_')}={not negated}"
    return f"{option.replace('-', '_')}={' ' * found[0].endswith(' ')}" if option else found[0]


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = [repr(name[:60]) if len(name) > 60 or not name.isprintable() else name for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")
