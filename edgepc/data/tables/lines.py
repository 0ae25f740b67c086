"""The numbered lines of a text file."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from io import TextIOWrapper
from pathlib import Path

from edgepc.data.tables.dialect import Dialect
from edgepc.data.tables.source import MAX_LINE, TableError, check_size, place

Lines = Iterator[tuple[int, str]]

_SAMPLE_LINES = 50_000


def numbered_lines(path: Path, dialect: Dialect) -> Lines:
    """The lines that `--skip-lines` leaves. Each ends in a line feed, unless the file does not."""
    lines = _read(path, dialect.encoding)
    if dialect.skips_last:
        lines = _without_last(lines)
    if skipped := dialect.skipped_ranges():
        lines = (line for line in lines if not any(line[0] in span for span in skipped))
    return lines


def _read(path: Path, encoding: str) -> Lines:
    with path.open("rb") as raw, TextIOWrapper(raw, encoding) as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise TableError(f"{place(path, number)} is over the limit of {MAX_LINE:,} characters")
                if number == _SAMPLE_LINES and file.seekable():
                    # Refuse early on an estimate. It is halved, since later lines may be longer.
                    check_size(path, number * path.stat().st_size // raw.tell() // 2, 1)
                yield number, line
        except UnicodeError:
            raise TableError(
                f"{path} is not {encoding.removesuffix('-sig')} text. Name its encoding, such as "
                "--encoding cp1252 or --encoding utf-16, or save it as UTF-8."
            ) from None


def _without_last(lines: Lines) -> Lines:
    """Leave out the last line that is not blank."""
    held = None
    for line in lines:
        if not line[1].isspace():
            if held:
                yield held
            held = line
