"""Choosing each real feature's centre, scale and warp from the training rows."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Family, Floats, Inputs, Ints
from edgepc_device.model.schema import Schema

# One value of 1e12 would flatten all the others, so glitches have no say in the centre and the scale.
# A glitch lies this many times further out than the range of the values, less a share at each end.
GLITCH_RANGES = 100
OUTER_SHARE = 0.01
# A faulty sensor may give garbage more often than that. It leaves a gap, whereas a real tail thins out.
GARBAGE_SHARE = 0.1
TAIL_RANGES = 2
GARBAGE_RANGES = 20
GARBAGE_PER_TAIL = 3  # values beyond GARBAGE_RANGES, for each that is only beyond TAIL_RANGES
LEAST_ROWS_FOR_GLITCHES = 10
SMALLEST_SCALE = 1e-100  # Its inverse must stay finite.
MOST_CELLS_AT_ONCE = 2**20

WARP_WIDTHS = (1.0, 0.3, 3.0)  # in standard deviations: how far from its centre a warp stays straight
WARP_RIDGE = 0.003  # keeps a warp from winning by squeezing many equal values together
WARP_MARGIN = 1e-6  # keeps rounding from choosing between warps that are equally good
MOST_WARP_ROWS = 2000


def fit_inputs(schema: Schema, rows: NDArray[Any], *, warp: bool, shared_scale: bool = False) -> Inputs:
    """Standardise the real features, each by its own spread or, as pixels want, all by one."""
    family = np.array([feature.family for feature in schema.features], np.int8)
    size = np.array([feature.size for feature in schema.features], np.int32)
    is_real = family == Family.REAL
    real = np.flatnonzero(is_real)
    centre = np.zeros(len(schema))
    scale = np.ones(len(schema))
    step = max(1, MOST_CELLS_AT_ONCE // len(rows))
    for first in range(0, len(real), step):
        features = real[first : first + step]
        columns = np.ascontiguousarray(rows[:, features].T, dtype=np.float64)
        centre[features], scale[features] = _centres_and_spreads(columns)

    varying = is_real & (scale > 0)
    if shared_scale and varying.any():
        scale[is_real] = np.sqrt(np.mean(scale[varying] ** 2))
    constant = scale == 0
    scale[constant] = np.where(centre[constant] == 0, 1, np.abs(centre[constant]))
    return Inputs(family, size, centre, np.maximum(scale, SMALLEST_SCALE), is_real & warp)


def _centres_and_spreads(columns: Floats) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of each of (features, rows), without gaps and glitches."""
    usable = ~np.isnan(columns) & ~_glitches(columns)
    counts = np.maximum(usable.sum(axis=1), 1)
    means = np.where(usable, columns, 0).sum(axis=1) / counts
    deviations = np.where(usable, columns - means[:, None], 0)
    spreads = np.sqrt((deviations**2).sum(axis=1) / counts)
    # Rounding would give a constant a tiny spread.
    lowest = columns.min(axis=1, where=usable, initial=np.inf)
    highest = columns.max(axis=1, where=usable, initial=-np.inf)
    is_constant = lowest == highest
    return np.where(is_constant, lowest, means), np.where(is_constant, 0, spreads)


def _glitches(columns: Floats) -> NDArray[np.bool_]:
    ordered = np.sort(columns, axis=1)  # NaN comes last
    counts = (~np.isnan(columns)).sum(axis=1, keepdims=True)
    is_absurd = _remoteness(columns, ordered, counts, OUTER_SHARE) >= GLITCH_RANGES
    remoteness = _remoteness(columns, ordered, counts, GARBAGE_SHARE)
    is_far = remoteness >= GARBAGE_RANGES
    is_tail = (remoteness > TAIL_RANGES) & ~is_far
    least_far = np.maximum(OUTER_SHARE * counts, GARBAGE_PER_TAIL * is_tail.sum(axis=1, keepdims=True))
    has_gap = is_far.sum(axis=1, keepdims=True) > least_far
    return (is_absurd | (is_far & has_gap)) & (counts >= LEAST_ROWS_FOR_GLITCHES)


def _remoteness(columns: Floats, ordered: Floats, counts: Ints, share: float) -> Floats:
    """Each value's distance from the middle of its column, in ranges that leave out a share at each end.

    It is 0 in a column where that range is empty.
    """
    last = np.maximum(counts - 1, 0)
    low = np.take_along_axis(ordered, np.ceil(share * last).astype(int), axis=1)
    high = np.take_along_axis(ordered, np.floor((1 - share) * last).astype(int), axis=1)
    with np.errstate(over="ignore"):
        return np.abs(columns - (low + high) / 2) / np.where(high > low, high - low, np.inf)


def fit_warps(inputs: Inputs, rows: NDArray[Any], labels: Ints) -> Inputs:
    """Move and stretch each standardised feature's asinh to where its classes are most nearly normal.

    Centred on the lowest value it acts as a logarithm, which suits spreads, powers and counts.
    """
    step = 1 + len(rows) // MOST_WARP_ROWS
    standard = np.sinh(inputs.learnable(rows[::step])[:, inputs.warp])
    membership = labels[::step] == np.arange(labels.max() + 1)[:, None]
    features = standard.shape[1]
    mean = np.zeros(features)
    lowest = np.fmin.reduce(standard, initial=0)
    highest = np.fmax.reduce(standard, initial=0)

    # The first warp is the plain one, which a feature that does not vary keeps.
    warps = list(itertools.product((mean, lowest, highest), WARP_WIDTHS))
    best_cost = np.full(features, np.inf)
    shift = np.zeros(features)
    stretch = np.ones(features)
    for centre, width in warps:
        cost = _warp_cost((standard - centre) / width, membership) + 2 * np.log(width)
        better = (cost < best_cost - WARP_MARGIN) & (lowest < highest)
        best_cost[better] = cost[better]
        shift[better] = centre[better]
        stretch[better] = width

    centres = inputs.centre.copy()
    scales = inputs.scale.copy()
    centres[inputs.warp] += shift * scales[inputs.warp]
    scales[inputs.warp] *= stretch
    return replace(inputs, centre=centres, scale=scales)


def _warp_cost(values: Floats, membership: NDArray[np.bool_]) -> Floats:
    """For each column: twice its mean -log p, up to a constant, if its asinh is normal within each class.

    `membership` is (classes, rows).
    """
    seen = ~np.isnan(values)
    counts = np.maximum(seen.sum(axis=0), 1)
    class_counts = np.maximum(membership @ seen.astype(np.float64), 1)
    values = np.where(seen, values, 0)
    warped = np.arcsinh(values)
    between_classes = ((membership @ warped) ** 2 / class_counts).sum(axis=0)
    variance = ((warped**2).sum(axis=0) - between_classes) / counts
    squeezing = np.log1p(values**2).sum(axis=0) / counts  # from the warp's slope
    return np.log(variance + WARP_RIDGE) + squeezing
