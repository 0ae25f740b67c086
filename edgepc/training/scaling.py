"""Choosing each real feature's centre, scale and warp from the training rows."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Family, Floats, Inputs, Ints
from edgepc_device.model.schema import Schema

WARP_WIDTHS = (1.0, 0.3, 3.0)  # in standard deviations: how far from its centre a warp stays straight
WARP_RIDGE = 0.003  # keeps a warp from winning by squeezing many equal values together
MOST_WARP_ROWS = 2000


def fit_inputs(schema: Schema, rows: NDArray[Any], *, warp: bool, shared_scale: bool = False) -> Inputs:
    """Standardise the real features, each by its own spread or, as pixels want, all by one."""
    family = np.array([feature.family for feature in schema.features], np.int8)
    real = family == Family.REAL
    centre, scale = np.zeros(len(schema)), np.ones(len(schema))
    for index in np.flatnonzero(real):
        centre[index], scale[index] = _centre_and_spread(rows[:, index].astype(np.float64))
    varying = real & (scale > 0)
    if shared_scale and varying.any():
        scale[real] = np.sqrt(np.mean(scale[varying] ** 2))
    constant = scale == 0
    scale[constant] = np.where(centre[constant] == 0, 1, np.abs(centre[constant]))
    size = np.array([feature.size for feature in schema.features], np.int32)
    return Inputs(family, size, centre, np.maximum(scale, 1e-100), real & warp)


def _centre_and_spread(column: Floats) -> tuple[float, float]:
    seen = column[~np.isnan(column)]
    if len(seen) >= 10:  # Leave glitches out: one value of 1e12 would flatten all the others.
        low, high = np.quantile(seen, 0.01, method="higher"), np.quantile(seen, 0.99, method="lower")
        if high > low:
            seen = seen[np.abs(seen - (low + high) / 2) < 100 * (high - low)]
    if len(seen) == 0 or seen.min() == seen.max():
        return float(seen[0]) if len(seen) else 0.0, 0.0
    return float(seen.mean()), float(seen.std())


def fit_warps(inputs: Inputs, rows: NDArray[Any], labels: Ints) -> Inputs:
    """Move and stretch each standardised feature's asinh to where its classes are most nearly normal.

    Centred on the lowest value it acts as a logarithm, which suits spreads, powers and counts.
    """
    step = 1 + len(rows) // MOST_WARP_ROWS
    standard = np.sinh(inputs.learnable(rows[::step])[:, inputs.warp])
    seen, classes = ~np.isnan(standard), labels[::step] == np.arange(labels.max() + 1)[:, None]
    count, class_counts = np.maximum(seen.sum(axis=0), 1), np.maximum(classes @ (seen * 1.0), 1)
    ends = [np.zeros(len(count)), *(end.reduce(standard, initial=0) for end in (np.fmin, np.fmax))]
    best, shift, stretch = np.full(len(count), np.inf), np.zeros(len(count)), np.ones(len(count))
    for centre, width in itertools.product(ends, WARP_WIDTHS):
        plain = np.where(seen, (standard - centre) / width, 0)
        warped = np.arcsinh(plain)
        variance = ((warped**2).sum(axis=0) - ((classes @ warped) ** 2 / class_counts).sum(axis=0)) / count
        cost = np.log((variance + WARP_RIDGE) * width**2) + np.log1p(plain**2).sum(axis=0) / count
        better = (cost < best - 1e-6) & (np.isinf(best) | (ends[1] < ends[2]))
        best[better], shift[better], stretch[better] = cost[better], centre[better], width
    centres, scales = inputs.centre.copy(), inputs.scale.copy()
    centres[inputs.warp] += shift * scales[inputs.warp]
    scales[inputs.warp] *= stretch
    return replace(inputs, centre=centres, scale=scales)
