"""The charts that are grids of coloured cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from edgepc.report.content import Picture
from edgepc.report.drawing import (
    FULL_WIDTH,
    GREEN,
    GREY,
    HALF_WIDTH,
    INK,
    ORANGE,
    canvas,
    picture,
    short_names,
)
from edgepc_device.model.circuit import Floats, Ints

MOST_IN_HALF_WIDTH = 12  # classes of a confusion matrix
MOST_COLUMNS = 64  # whose names fit side by side in the page's width

_MOST_NUMBERED = 24  # classes; beyond that a cell is too small for its count
_CELLS_BETWEEN_LINES = 5
_DARK = 0.7  # a share whose colour needs white text
_LINE_INCHES = 0.2
_CHARACTER_INCHES = 0.065
_SMALLEST_RANGE = 0.5  # standard deviations. A narrower scale would paint noise in strong colours.

_SHARES = LinearSegmentedColormap.from_list("shares", ["#f7f9f6", GREEN])
_SIGNED = LinearSegmentedColormap.from_list("signed", ["#2f6db3", "#f7f9f6", ORANGE])


def confusion_matrix(counts: Ints, classes: Sequence[object]) -> Picture:
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    names = short_names(classes)
    if len(classes) <= MOST_IN_HALF_WIDTH:
        size = (HALF_WIDTH, 4.0)
    else:
        size = (FULL_WIDTH, min(FULL_WIDTH, 2 + 1.5 * _LINE_INCHES * len(classes)))
    with canvas(*size) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap=_SHARES, vmin=0, vmax=1, aspect="auto", interpolation="none")
        if len(classes) <= MOST_COLUMNS:
            _name_grid(axes, names, names, slanted=len(classes) <= _MOST_NUMBERED)
        axes.set(xlabel="predicted class", ylabel="true class")
        if len(classes) > MOST_IN_HALF_WIDTH:  # Lines lead the eye from a cell to its names.
            for border in np.arange(_CELLS_BETWEEN_LINES, len(classes), _CELLS_BETWEEN_LINES) - 0.5:
                axes.axhline(border, color=GREY, linewidth=0.4)
                axes.axvline(border, color=GREY, linewidth=0.4)
        if len(classes) <= _MOST_NUMBERED:
            for row, column in np.argwhere(counts):
                colour = "white" if shares[row, column] > _DARK else INK
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
        return picture(figure, "Rows of each true class, by predicted class")


def class_by_feature(values: Floats, classes: Sequence[object], features: Sequence[str]) -> Picture:
    """A grid of signed values, with shape (classes, features). Like text, it wraps into several lines."""
    limit = max(_SMALLEST_RANGE, float(np.abs(np.nan_to_num(values)).max()))
    class_names = short_names(classes)
    feature_names = short_names(features)
    panel_count = -(-len(features) // MOST_COLUMNS)  # rounded up
    panel_width = -(-len(features) // panel_count)
    name_inches = _CHARACTER_INCHES * max(map(len, feature_names))
    panel_inches = 0.2 + name_inches + _LINE_INCHES * len(classes)
    with canvas(FULL_WIDTH, 0.7 + panel_count * panel_inches) as figure:
        panels = figure.subplots(panel_count, squeeze=False)[:, 0]
        for axes, first in zip(panels, range(0, len(features), panel_width), strict=True):
            columns = slice(first, first + panel_width)
            grid = axes.imshow(
                values[:, columns], cmap=_SIGNED, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
            )
            _name_grid(axes, class_names, feature_names[columns], slanted=len(features) <= _MOST_NUMBERED)
            axes.set_xlim(-0.5, panel_width - 0.5)
        scale = figure.colorbar(
            grid,
            ax=panels[0],
            location="top",
            shrink=0.3,
            aspect=30,
            anchor=(1, 0),
            label="standard deviations",
        )
        scale.ax.spines[:].set_visible(False)
        return picture(figure, "A value for each class and feature")


def _name_grid(axes: Axes, rows: Sequence[str], columns: Sequence[str], slanted: bool) -> None:
    size = "medium" if slanted else "small"
    axes.set_yticks(range(len(rows)), rows, fontsize=size)
    if slanted:
        axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(columns)), columns, rotation=90, fontsize=size)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
