"""The tables in the docs that a benchmark writes. A comment above such a table names its command:

<!-- table 2 of: python -m examples.benchmarks.NAME --data DIR -->
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

_TABLE = r"(?:^\|.*(?:\n|\Z))+"
_MARK = r"^<!-- table (?P<number>[1-9]\d*) of: python -m examples\.benchmarks\.(?P<command>.+) -->\n"
_MARKED_TABLE = re.compile(rf"(?P<mark>{_MARK})(?:\n?{_TABLE})?", re.MULTILINE)


class Command(NamedTuple):
    name: str  # of a module in examples.benchmarks
    arguments: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Command:
        name, *arguments = text.split()
        return cls(name, tuple(arguments))

    def __str__(self) -> str:
        return " ".join([self.name, *self.arguments])


def marked_commands(pages: list[Path]) -> list[Command]:
    """Each command that these pages name, once."""
    marks = [mark for page in pages for mark in _MARKED_TABLE.finditer(page.read_text(encoding="utf-8"))]
    return list(dict.fromkeys(Command.parse(mark["command"]) for mark in marks))


def write_tables(pages: list[Path], command: Command, output: str) -> None:
    """Put the tables that a command has printed under its marks. If one is missing, no page changes."""
    tables = re.findall(_TABLE, output, re.MULTILINE)

    def renewed(mark: re.Match[str]) -> str:
        if Command.parse(mark["command"]) != command:
            return mark[0]
        number = int(mark["number"])
        if number > len(tables):
            raise ValueError(f"the docs show its table {number}, but it printed {len(tables)}")
        return mark["mark"] + tables[number - 1]

    old_texts = {page: page.read_text(encoding="utf-8") for page in pages}
    new_texts = {page: _MARKED_TABLE.sub(renewed, text) for page, text in old_texts.items()}
    for page in pages:
        if new_texts[page] != old_texts[page]:
            page.write_text(new_texts[page], encoding="utf-8")
