"""A report as plain data. Every string in it is text, never markup."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Headline:
    """One figure, shown large at the top of a page."""

    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # empty for a list of names and values
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()  # the columns to align on the right


@dataclass(frozen=True)
class Picture:
    """Made by `drawing.picture`."""

    address: str  # a data URL
    description: str


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    points: Sequence[str] = ()
    picture: Picture | None = None
    table: Table | None = None
    wide: bool = False  # whether it takes the page's whole width, instead of half


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    headlines: Sequence[Headline]
    sections: Sequence[Section]


def printable(word: object, limit: int = 60) -> str:
    """A user's word on one short line, with no code that a terminal or an SVG parser would act on."""
    text = str(word)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def percent(share: float) -> str:
    return f"{share:.1%}" if share == share else "-"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"


def listed(words: Sequence[object], limit: int = 40) -> str:
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(map(printable, words[:limit])) + rest


def byte_size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
