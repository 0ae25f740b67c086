"""CSV and its relatives.

The standard library splits the lines: pandas pads a short row without a word, and Arrow cannot say on
which line a cell was.
"""

from __future__ import annotations

import csv
import logging
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from edgepc.data.tables.dialect import Dialect
from edgepc.data.tables.lines import numbered_lines
from edgepc.data.tables.source import Batch, Batches, TableError, batch_rows, check_size, place

_log = logging.getLogger(__name__)

_SEPARATORS = "\t;,|"  # in order of preference: a cell holds a comma sooner than a tab
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_HEAD_LINES = 100
_DROP_LAST = "--skip-lines last leaves it out."

Record = tuple[int, list[str]]  # its first line, and its cells


def read_delimited(path: Path, dialect: Dialect) -> Batches:
    file, names, records = _open(path, dialect)
    yield from file.batches(names, records)


def delimited_names(path: Path, dialect: Dialect) -> list[str]:
    _, names, _ = _open(path, dialect)
    return names


def _open(path: Path, dialect: Dialect) -> tuple[_File, list[str], Iterator[Record]]:
    lines = numbered_lines(path, dialect)
    head = list(islice(lines, _HEAD_LINES))
    file = _File(path, head, dialect.decimal)
    records = file.records(chain(head, lines))
    if (top := next(records, None)) is None:
        raise TableError(f"{path} is empty")
    if dialect.names or dialect.no_header:
        names = list(dialect.names) or [f"x{index}" for index in range(len(top[1]))]
        records = chain([top], records)
    else:
        names = file.header(*top)
    check_size(path, 0, len(names))
    return file, names, records


class _File:
    def __init__(self, path: Path, head: list[tuple[int, str]], decimal: str) -> None:
        self.path, self.head = path, head
        unquoted = re.sub(r'"[^"]*"', "q", "".join(text for _, text in head)).replace(",\t", ",")
        first, second, *_ = [line for line in unquoted.split("\n") if line.strip(" " + _SEPARATORS)] + [
            "",
            "",
        ]
        if "\0" in first:
            raise TableError(
                f"{path} has NUL bytes in its first line. If it is text, try --encoding utf-16-le."
            )
        present = [sign for sign in _SEPARATORS if sign in first]
        steady = [sign for sign in present if first.count(sign) == second.count(sign)]
        self.separator = (
            steady[0] if steady else max(present, key=first.count, default=";" if decimal == "," else ",")
        )
        self.separators_in_a_row = first.count(self.separator)
        self.last_line_ended = True

    def records(self, lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
        """The rows that are not empty."""
        taken: list[int] = []  # the lines of the record that is being split
        bare = array("i")  # the lines that hold only separators

        def texts() -> Iterator[str]:
            text = "\n"
            for number, text in lines:
                taken.append(number)
                yield text
            self.last_line_ended = text.endswith("\n")

        try:
            for cells in csv.reader(texts(), delimiter=self.separator, skipinitialspace=True):
                if len(taken) > 1 and any(map(self._holds_a_row, cells)):
                    raise self._open_quote(taken[0])
                if any(cells) and not (len(cells) == 1 and cells[0].isspace()):
                    yield taken[0], cells
                elif len(cells) > 1:
                    bare.append(taken[0])
                taken.clear()
        except csv.Error:
            if len(taken) > 1:
                raise self._open_quote(taken[0]) from None
            limit = csv.field_size_limit()
            raise TableError(
                f"{place(self.path, taken[0])} has a cell of over {limit:,} characters"
            ) from None
        if bare:
            _log.warning(f"{self.path}: left out lines of empty cells ({len(bare):,}, from line {bare[0]})")

    def _holds_a_row(self, cell: str) -> bool:
        """Whether a quoted cell ran on into the next row, rather than having a line break of its own."""
        return "\n" in cell and cell.count(self.separator) >= self.separators_in_a_row

    def _open_quote(self, line: int) -> TableError:
        return TableError(f'{place(self.path, line)}: a quote (") opens and is not closed. Remove it.')

    def header(self, line: int, cells: list[str]) -> list[str]:
        names = [cell.strip() for cell in cells]
        names[0] = names[0].removeprefix("\ufeff").removeprefix("# ")  # as numpy.savetxt writes a header
        while names and not names[-1]:
            names.pop()
        numbers = [name for name in names if _NUMBER.fullmatch(name)]
        counting = len(numbers) > 1 and numbers == [str(index) for index in range(len(numbers))]  # pandas'
        if 2 * len(numbers) >= len(names) and not counting:
            raise TableError(
                f"{place(self.path, line)} holds numbers, where the column names should be. If there is no "
                "header, pass --names A,B,C or --no-header, which calls the columns x0, x1 and so on."
            )
        twice = [name for name, count in Counter(names).items() if count > 1 and name]
        if twice or "" in names[1:]:
            fault = (
                f"more than one column is called {twice[0]!r}"
                if twice
                else f"column {names.index('', 1) + 1} has no name"
            )
            raise TableError(
                f"{place(self.path, line)}: {fault}. If the header is further down, pass --skip-lines "
                f"{_up_to(line)}. To give other names, add --names A,B,C to that."
            )
        return names

    def batches(self, names: list[str], records: Iterator[Record]) -> Batches:
        width, size = len(names), batch_rows(len(names))
        lines: list[int] = []
        cells: list[str] = []
        for line, row in records:
            if len(row) != width:
                if len(row) < width or any(cell.strip() for cell in row[width:]):
                    raise self._wrong_width(line, len(row), width, last=next(records, None) is None)
                del row[width:]
            if len(lines) == size:
                yield _batch(names, cells, lines)
                lines, cells = [], []
            lines.append(line)
            cells += row
        if lines and not self.last_line_ended:
            self._check_last_cell(lines[-1], cells[width - 1 :: width])
        yield _batch(names, cells, lines)

    def _check_last_cell(self, line: int, column: list[str]) -> None:
        """Many editors write no final line end, but neither does a logger that loses power."""
        *others, last = map(str.strip, column)
        if last and last not in others and not _NUMBER.fullmatch(last):
            for whole in others:
                if whole.startswith(last):
                    raise TableError(
                        f"{place(self.path, line)} seems cut short: it ends in {last!r}, the start of "
                        f"{whole!r}. {_DROP_LAST} If it is whole, add a line end."
                    )
        _log.warning(f"{place(self.path, line)} has no line end. If it was cut short, {_DROP_LAST}")

    def _wrong_width(self, line: int, found: int, width: int, last: bool) -> TableError:
        fault = f"{place(self.path, line)} has {found} cell{'s' * (found > 1)}, but the header has {width}."
        if title := self._title_lines(width):
            return TableError(
                f"{fault} If a title comes before the header, pass --skip-lines {_up_to(title)}."
            )
        if found > width:
            return TableError(
                f"{fault} A cell with {self.separator!r} in it, such as a number with a decimal comma or "
                f"thousands separator, must be in quotes. --skip-lines {line} leaves the line out."
            )
        if last:
            return TableError(f"{fault} The last line seems cut short: {_DROP_LAST}")
        return TableError(f"{fault} Mend the line, or leave it out with --skip-lines {line}.")

    def _title_lines(self, width: int) -> int:
        """How many lines precede the first that is as wide as most are. 0 if the header is that wide."""
        separator = max(_SEPARATORS, key="".join(text for _, text in self.head).count)
        rows = {line: text.rstrip(separator + " \n").split(separator) for line, text in self.head}
        usual = Counter(len(row) for row in rows.values() if any(row)).most_common(1)[0][0]
        line, row = next((line, row) for line, row in rows.items() if len(row) == usual and any(row))
        is_header = not any(_NUMBER.fullmatch(cell.strip(' "')) for cell in row)
        return line - 1 if usual != width and is_header else 0


def _up_to(line: int) -> str:
    return "1" if line == 1 else f"1-{line}"


def _batch(names: list[str], cells: list[str], lines: list[int]) -> Batch:
    flat, starts = pa.array(cells, pa.large_string()), np.arange(len(lines)) * len(names)
    return Batch(names, [flat.take(starts + index) for index in range(len(names))], lines)
