"""The charts of the evaluation and inspection pages."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgepc.report.content import Picture, printable
from edgepc.report.drawing import FULL_WIDTH, GREEN, GREY, HALF_WIDTH, INK, ORANGE, canvas, picture
from edgepc.report.metrics import BINS, Reliability
from edgepc_device.model.circuit import Floats, Ints

MOST_NAMED = 40  # rows or columns of a grid; more names would overlap
_MOST_NUMBERED = 12
_LONGEST_NAME = 22

_SHARES = LinearSegmentedColormap.from_list("shares", ["#f7f9f6", GREEN])
_SIGNED = LinearSegmentedColormap.from_list("signed", ["#2f6db3", "#f7f9f6", ORANGE])


def _names(words: Sequence[object]) -> list[str]:
    return [printable(word, _LONGEST_NAME) for word in words]


def _name_grid(axes: Axes, rows: Sequence[object], columns: Sequence[object]) -> None:
    size = 9 if max(len(rows), len(columns)) <= 28 else 6.5
    if len(rows) <= MOST_NAMED:
        axes.set_yticks(range(len(rows)), _names(rows), fontsize=size)
    if len(columns) <= MOST_NAMED:
        axes.set_xticks(
            range(len(columns)),
            _names(columns),
            fontsize=size,
            rotation=45,
            ha="right",
            rotation_mode="anchor",
        )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def confusion_matrix(counts: Ints, classes: Sequence[object]) -> Picture:
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    with canvas(HALF_WIDTH, 4.0 if len(classes) <= _MOST_NUMBERED else HALF_WIDTH) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap=_SHARES, vmin=0, vmax=1, aspect="auto", interpolation="none")
        _name_grid(axes, classes, classes)
        axes.set(xlabel="predicted class", ylabel="true class")
        if len(classes) <= _MOST_NUMBERED:
            for row, column in np.argwhere(counts):
                colour = "white" if shares[row, column] > 0.7 else INK
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
        return picture(figure, "Rows of each true class, by predicted class")


def calibration(table: Reliability) -> Picture:
    with canvas(HALF_WIDTH, 3.8) as figure:
        top, bottom = figure.subplots(2, sharex=True, height_ratios=[3.5, 1])
        top.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
        top.plot(table.confidence, table.accuracy, "o-", color=GREEN, label="this model", clip_on=False)
        top.set(xlim=(0, 1), ylim=(0, 1), ylabel="accuracy")
        top.yaxis.set_major_formatter(PercentFormatter(1))
        top.grid()
        top.legend(loc="upper left")
        centres = (np.ceil(table.confidence * BINS) - 0.5) / BINS
        bottom.bar(centres, table.rows, 0.9 / BINS, color=GREY)
        bottom.set(xlabel="probability given to the predicted class", ylabel="rows")
        bottom.xaxis.set_major_formatter(PercentFormatter(1))
        return picture(figure, "Accuracy against confidence")


def adaptation_curve(learned: Sequence[int], scores: Sequence[float], frozen: float, score: str) -> Picture:
    with canvas(FULL_WIDTH, 3.0) as figure:
        axes = figure.subplots()
        axes.plot(learned, scores, "o-", color=GREEN, markersize=3.5, label="adapted", clip_on=False)
        axes.axhline(frozen, linestyle="--", color=GREY, label="frozen")
        axes.set(xlabel="rows learned from the stream", ylabel=score, xlim=(0, learned[-1]))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if score == "accuracy":
            axes.set_ylim(max(0, min(*scores, frozen) - 0.1), min(1, max(*scores, frozen) + 0.1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid()
        figure.legend(loc="outside upper right", ncols=2)
        return picture(figure, f"The {score} as the stream is learned, beside the frozen model's")


def sensor_losses(sensors: Sequence[str], points: Sequence[float]) -> Picture:
    with canvas(HALF_WIDTH, 0.8 + 0.26 * len(sensors)) as figure:
        axes = figure.subplots()
        bars = axes.barh(range(len(sensors)), points, 0.7, color=[ORANGE if p > 0 else GREEN for p in points])
        axes.bar_label(bars, fmt="{:z.1f}", padding=3)
        axes.set_yticks(range(len(sensors)), _names(sensors))
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set(xlabel="points of accuracy lost", ylim=(len(sensors) - 0.4, -0.6))
        axes.use_sticky_edges = False
        axes.margins(x=0.12)
        axes.grid(axis="x")
        return picture(figure, "Accuracy lost without each sensor")


def histogram(values: Floats, name: str) -> Picture:
    with canvas(HALF_WIDTH, 3.4) as figure:
        axes = figure.subplots()
        axes.hist(values, 40, color=GREEN, rwidth=0.9)
        axes.set(xlabel=name, ylabel="rows")
        axes.grid(axis="y")
        return picture(figure, f"Rows by {name}")


def class_by_feature(values: Floats, classes: Sequence[object], features: Sequence[str]) -> Picture:
    """A grid of signed values, with shape (classes, features)."""
    limit = max(0.5, float(np.abs(np.nan_to_num(values)).max()))
    with canvas(FULL_WIDTH, 1.5 + 0.25 * min(len(classes), MOST_NAMED)) as figure:
        axes = figure.subplots()
        grid = axes.imshow(values, cmap=_SIGNED, vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        _name_grid(axes, classes, features)
        figure.colorbar(grid, pad=0.01, aspect=12, label="standard deviations").ax.spines[:].set_visible(
            False
        )
        return picture(figure, "A value for each class and feature")
