"""The demo's picture: the map before and after ten answers, and the alarms of three days."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from edgepc.report.drawing import GREY, INK, RED
from examples.lawn_mower.first_days.outcome import AFTER, BEFORE, NEW_GROUND, NO_ANSWER, STONE, Outcome
from examples.lawn_mower.first_days.world import STONE_AT
from examples.lawn_mower.maps import SURFACE_COLOURS, as_lanes, draw_map
from examples.lawn_mower.physics import RATE, SECONDS, route

DAY_NAMES = ("day 1: no labels", "day 2: after the answers", "day 3: a stone")


def draw(figure: Figure, outcome: Outcome) -> None:
    figure.suptitle("A simulated mower learns its garden", x=0.005, ha="left", size=14, weight="bold")
    top, bottom = figure.subfigures(2, height_ratios=[3.0, 2.0])
    truth, before, after = top.subplots(1, 3)
    draw_map(truth, outcome.world.garden.plan, "The garden, and where it asked")
    _mark_questions(truth, outcome)
    answers = len(outcome.story.exchanges)
    for axes, day, title in (
        (before, BEFORE, "As it left the factory"),
        (after, AFTER, f"After {answers} answers"),
    ):
        named = outcome.answers(day)
        lanes = as_lanes(np.where(named == NO_ANSWER, np.nan, named))
        draw_map(axes, lanes, f"{title}: {outcome.accuracy(day):.0%} right")
    names = outcome.world.names
    patches = [Patch(color=colour, label=name) for name, colour in zip(names, SURFACE_COLOURS, strict=True)]
    top.legend(handles=patches, loc="outside lower center", ncols=len(names), fontsize=10)
    _timeline(bottom.subplots(), outcome)


def _mark_questions(axes: Axes, outcome: Outcome) -> None:
    x, y, _ = route()
    for number, exchange in enumerate(outcome.story.exchanges, start=1):
        middle = round((exchange.question.start + exchange.question.end) / 2 * RATE)
        circle = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": INK, "linewidth": 0.6}
        axes.text(x[middle], y[middle], str(number), size=7, ha="center", va="center", bbox=circle)


def _timeline(axes: Axes, outcome: Outcome) -> None:
    """Three thin rows for each day: the new ground, the novel windows and the alarm."""
    colours = {"on the cobbles": SURFACE_COLOURS[NEW_GROUND], "called novel": GREY, "alarm": RED}
    minutes = np.arange(SECONDS) / 60
    for day, mowing in enumerate(outcome.world.days):
        rows = (mowing.truth == NEW_GROUND, outcome.flags(day, "novel"), outcome.flags(day, "alarm"))
        for place, (flags, colour) in enumerate(zip(rows, colours.values(), strict=True)):
            top = day - 0.36 + 0.25 * place
            axes.bar(minutes[flags], 0.2, 1 / 60, top, align="edge", color=colour, linewidth=0)
        axes.axhspan(day - 0.42, day + 0.42, color="#f3f4f1", zorder=0)
    axes.plot([STONE_AT / 60] * 2, [STONE - 0.42, STONE + 0.42], color=INK, lw=1)
    axes.text(STONE_AT / 60, STONE + 0.1, "a stone chips the blade ", ha="right", va="center")
    axes.set_yticks(range(len(DAY_NAMES)), DAY_NAMES)
    axes.set(xlim=(0, SECONDS / 60), ylim=(len(DAY_NAMES) - 0.5, -0.5), xlabel="minutes of mowing")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
    axes.legend(handles=patches, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(patches), borderaxespad=0)
