"""A report for the terminal. Headlines and pictures are for pages, and are left out."""

from __future__ import annotations

from collections.abc import Iterable

from edgepc.report.content import Section, Table


def as_text(sections: Iterable[Section]) -> str:
    paragraphs = []
    for section in sections:
        lines = [section.text] if section.text else []
        lines += [f"- {point}" for point in section.points]
        lines += table_lines(section.table) if section.table else []
        if lines:
            paragraphs.append("\n  ".join([section.title, *lines]))
    return "\n\n".join(paragraphs)


def table_lines(table: Table) -> list[str]:
    rows = [table.header, *table.rows] if table.header else table.rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.rjust(widths[column]) if column in table.numeric else cell.ljust(widths[column])
            for column, cell in enumerate(row)
        ]
        lines.append("  ".join(cells).rstrip())
    return lines
