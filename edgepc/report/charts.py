"""The charts of lines and bars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgepc.report.content import Picture
from edgepc.report.drawing import FULL_WIDTH, GREEN, GREY, HALF_WIDTH, ORANGE, canvas, picture, short_names
from edgepc.report.metrics import BINS, Reliability
from edgepc_device.model.circuit import Floats

_FEWEST_IN_BIN = 10  # The accuracy of fewer rows is mostly chance, and stays off the line.
_HISTOGRAM_BARS = 40
_SMALLEST_RANGE = 5  # points of accuracy. A narrower axis would draw noise as long bars.


def calibration(table: Reliability, noun: str) -> Picture:
    with canvas(HALF_WIDTH, 3.8) as figure:
        top, bottom = figure.subplots(2, sharex=True, height_ratios=[3.5, 1])
        top.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
        sound = table.rows >= _FEWEST_IN_BIN
        style: dict[str, Any] = {"color": GREEN, "clip_on": False}
        top.plot(table.confidence[sound], table.accuracy[sound], "o-", label="this model", **style)
        if not sound.all():
            few = f"under {_FEWEST_IN_BIN} {noun}s"
            top.plot(
                table.confidence[~sound], table.accuracy[~sound], "o", fillstyle="none", label=few, **style
            )
        top.set(xlim=(0, 1), ylim=(0, 1), ylabel="accuracy")
        top.yaxis.set_major_formatter(PercentFormatter(1))
        top.grid()
        top.legend(loc="upper left")
        centres = (np.ceil(table.confidence * BINS) - 0.5) / BINS
        bottom.bar(centres, table.rows, 0.9 / BINS, color=GREY)
        bottom.set(xlabel="probability given to the predicted class", ylabel=f"{noun}s")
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


def accuracy_losses(losses: Mapping[str, float], wide: bool = False) -> Picture:
    sensors = short_names(list(losses))
    points = [100 * loss for loss in losses.values()]
    colours = [ORANGE if lost > 0 else GREEN for lost in points]
    with canvas(FULL_WIDTH if wide else HALF_WIDTH, 0.8 + 0.26 * len(sensors)) as figure:
        axes = figure.subplots()
        bars = axes.barh(range(len(sensors)), points, 0.7, color=colours)
        labels = [f"{round(lost, 1) or 0:.1f}" for lost in points]  # never "-0.0"
        axes.bar_label(bars, labels, padding=3)
        axes.set_yticks(range(len(sensors)), sensors)
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set(xlabel="points of accuracy lost", ylim=(len(sensors) - 0.4, -0.6))
        axes.use_sticky_edges = False
        axes.margins(x=0.12)
        axes.update_datalim([(_SMALLEST_RANGE, 0)])
        axes.autoscale_view(scaley=False)
        axes.grid(axis="x")
        return picture(figure, "Accuracy lost without each sensor")


def histogram(values: Floats, name: str, noun: str) -> Picture:
    with canvas(HALF_WIDTH, 3.4) as figure:
        axes = figure.subplots()
        axes.hist(values, _HISTOGRAM_BARS, color=GREEN, rwidth=0.9)
        axes.set(xlabel=name, ylabel=f"{noun}s")
        axes.grid(axis="y")
        return picture(figure, f"Rows by {name}")
