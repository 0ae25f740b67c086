"""What the reproductions share: their arguments, and how they write tables and figures."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from examples.tables import markdown


@dataclass(frozen=True)
class Run:
    """One run of a script. It writes NAME.md and NAME.png into `out`."""

    name: str
    data: Path | None  # None: download from OpenML
    full: bool
    out: Path

    @classmethod
    def from_arguments(cls, name: str, description: str | None) -> Run:
        parser = argparse.ArgumentParser(f"python -m examples.papers.{name}", description=description)
        parser.add_argument(
            "--data", type=Path, help="the folder of data sets (default: download from OpenML)"
        )
        parser.add_argument("--full", action="store_true", help="run at the published size")
        parser.add_argument("--out", type=Path, default=Path("out/papers"), help="default: %(default)s")
        arguments = parser.parse_args()
        try:
            arguments.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"cannot write to {arguments.out}: {error.strerror}")
        return cls(name, arguments.data, arguments.full, arguments.out)

    def report(self, *tables: Sequence[Mapping[str, object]]) -> None:
        """Print tables, each a list of rows, as Markdown, and save them. Floats get two decimals."""
        text = "\n".join(map(markdown, tables))
        print(text, end="")
        (self.out / f"{self.name}.md").write_text(text, encoding="utf-8")

    def save(self, figure: Figure) -> None:
        figure.savefig(self.out / f"{self.name}.png", dpi=80)


def panels(rows: int, columns: int) -> tuple[Figure, list[list[Axes]]]:
    """A figure with a grid of plots. It needs no display."""
    figure = Figure(figsize=(3.6 * columns, 2.8 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid.tolist()
