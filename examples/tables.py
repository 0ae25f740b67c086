"""Results as Markdown tables."""

from collections.abc import Mapping, Sequence


def markdown(rows: Sequence[Mapping[str, object]]) -> str:
    """A table with a column for every key. Floats get two decimals."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[row.get(column, "") for column in columns] for row in rows]
    body = [[f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in line] for line in cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in [columns, ["---"] * len(columns), *body])
