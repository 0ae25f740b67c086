"""JSON lines: one object a row. The agent's messages, with the features under "x", are rows too."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from edgepc.data.tables.dialect import Dialect
from edgepc.data.tables.lines import numbered_lines
from edgepc.data.tables.source import Batch, Batches, TableError, batch_rows, check_size, place
from edgepc_device.model.vocabulary import suggestion


def read_json_lines(path: Path, dialect: Dialect) -> Batches:
    names = _names(path, dialect)
    records = _records(path, dialect)
    while batch := list(islice(records, batch_rows(len(names)))):
        columns = [pa.array([_text(row.get(name)) for _, row in batch], pa.large_string()) for name in names]
        yield Batch(names, columns, [line for line, _ in batch])


def _names(path: Path, dialect: Dialect) -> list[str]:
    """Every key in the file. An absent key is a missing value, so a misspelt one must not pass as that."""
    names: dict[str, None] = {}
    for count, (line, row) in enumerate(_records(path, dialect), 1):
        check_size(path, count, max(len(row), len(names)))
        if row.keys() <= names.keys():
            continue
        absent = names.keys() - row.keys()
        for name in [name for name in row if name not in names][:20]:
            # Siblings, such as ax and ay, are near each other too. They differ in a letter, not in length.
            near = [
                old for old in absent if len(old) != len(name) or sorted(old.lower()) == sorted(name.lower())
            ]
            if hint := suggestion(name, near):
                raise TableError(
                    f"{place(path, line)}: no earlier line has the key {name!r:.60}.{hint} "
                    "If it is a column of its own, give it a null in the first line."
                )
        names |= dict.fromkeys(row)
    return list(names)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {name.strip(): value for name, value in pairs}
    if len(members) < len(pairs):
        names = sorted(name.strip() for name, _ in pairs)
        raise ValueError(f"the key {next(a for a, b in pairwise(names) if a == b)!r:.60} is given twice")
    return members


# Numbers stay text, so that they are checked as in CSV.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_object)


def _records(path: Path, dialect: Dialect) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in numbered_lines(path, dialect):
        if text.isspace():
            continue
        if text.lstrip().startswith("["):
            raise TableError(
                f"{place(path, line)} starts a JSON array. Write one object a line, as jq -c '.[]' does."
            )
        try:
            row = _DECODER.decode(text)
            if not isinstance(row, dict):
                raise ValueError("it is not an object")
            if isinstance(row.get("x"), dict):
                features = row.pop("x")
                row = _object([*features.items(), *row.items()])
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            cause = (
                f"{error.msg}: character {error.pos + 1}"
                if isinstance(error, json.JSONDecodeError)
                else cause
            )
            way_out = (
                f"Each line must be one JSON object; --skip-lines {line} leaves this one out."
                if text.endswith("\n")
                else "If the last line was cut short, --skip-lines last leaves it out."
            )
            raise TableError(f"{place(path, line)} cannot be read ({cause}). {way_out}") from None
        if row:
            yield line, row


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
