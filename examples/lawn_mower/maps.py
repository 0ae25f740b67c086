"""Drawing a garden, or what a mower took each square of it for."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from edgepc_device.model.circuit import Floats, Ints
from examples.lawn_mower.garden import LENGTH, NAMES, WIDTH
from examples.lawn_mower.physics import LANE

SURFACE_COLOURS = ("#a5d17c", "#3d7d45", "#e3d3a5", "#9aa5b1", "#cf6f9f", "#7a4a2b")


def as_lanes(seconds: Floats) -> Floats:
    """A value for each second of one mowing, as the cells of a map. Every other lane is driven backwards."""
    lanes = seconds.reshape(round(WIDTH / LANE), -1).copy()
    lanes[1::2] = lanes[1::2, ::-1]
    return lanes


def draw_map(axes: Axes, cells: Ints | Floats, title: str) -> None:
    colours = ListedColormap(SURFACE_COLOURS)
    axes.imshow(
        cells,
        colours,
        vmin=0,
        vmax=len(NAMES),
        origin="lower",
        extent=(0, LENGTH, 0, WIDTH),
        interpolation="none",
    )
    axes.set_title(title, size=11, loc="left")
    axes.axis("off")
