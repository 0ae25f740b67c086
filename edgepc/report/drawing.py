"""The style of every chart, and how a chart gets into a page."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from edgepc.report.content import Picture, printable

GREEN = "#1f8a68"
ORANGE = "#d9772b"
RED = "#c2282d"
GREY = "#8a949e"
INK = "#1f2933"

# The inches that fill a section.
HALF_WIDTH = 5.4
FULL_WIDTH = 11.2

_LONGEST_NAME = 34  # characters

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A class called "$x^$" is text.
    "svg.fonttype": "none",  # The browser draws the text, so every script has a font.
    "svg.hashsalt": "edgepc",
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": "#c5cac3",
    "axes.labelcolor": "#52606d",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#eceee9",
    "xtick.color": "#c5cac3",
    "ytick.color": "#c5cac3",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
}


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """A figure, sized in inches. Draw on it and call `picture` inside the block, where the style holds."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # The font only measures the text.
        yield Figure(figsize=(width, height), layout="constrained")


def picture(figure: Figure, description: str) -> Picture:
    """A figure as an image for a page. Pass users' words through `printable` before drawing them."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Picture("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), description)


def short_names(words: Sequence[object]) -> list[str]:
    """Users' words as labels. A long one loses its middle, since its ends tell it from its neighbours."""
    names = []
    for word in map(str, words):
        if len(word) > _LONGEST_NAME:
            start = _LONGEST_NAME // 3
            end = _LONGEST_NAME - start - 1
            word = f"{word[:start]}…{word[-end:]}"
        names.append(printable(word))
    return names
