"""Lists of column names on the command line, as in `--ignore time,id`. A name may itself hold a comma."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

# Up to the next comma that is not within brackets: covariance[0,1] is one name.
_PIECE = re.compile(r"(?:\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}|[^,])+")
_QUOTED_OR_PIECE = re.compile(rf'\s*"([^"]+)"\s*(?=,|$)|{_PIECE.pattern}')


def split_names(text: str) -> list[str]:
    """The names in one flag's value. A comma in brackets, or in a name in double quotes, does not split."""
    names = [(found[1] or found[0]).strip() for found in _QUOTED_OR_PIECE.finditer(text)]
    return [name for name in names if name]


def rejoined(pieces: Sequence[str], columns: Iterable[str]) -> list[str]:
    """The names, with neighbours put together again where that gives one of the columns.

    So `--ignore "speed, km/h"` finds a column of that name, unless there are columns "speed" and "km/h".
    """
    known = {_key(column): column for column in columns}
    most_pieces = 1 + max((key.count(",") for key in known), default=0)
    names = []
    start = 0
    while start < len(pieces):
        end = _end_of_name(pieces[: start + most_pieces], start, known)
        name = ",".join(pieces[start:end])
        names.append(name if end == start + 1 else known[_key(name)])
        start = end
    return names


def _end_of_name(pieces: Sequence[str], start: int, known: dict[str, str]) -> int:
    for end in range(len(pieces), start + 1, -1):
        parts = pieces[start:end]
        if _key(",".join(parts)) in known and not all(_key(part) in known for part in parts):
            return end
    return start + 1


def _key(name: str) -> str:
    return ",".join(part.strip() for part in name.casefold().split(","))
