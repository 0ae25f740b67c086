"""Cutting the history into stretches: runs of rows that look like the same ground.

The cuts rest on the rows alone and not on the model, which is at its worst on new ground.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Floats, Inputs, Ints
from edgepc_device.stream.history import Entry, History

MOST_FEATURES = 128  # Wider rows are projected onto this many random directions first.
MOST_DIRECTIONS = 10
SHRINKAGE = 0.1  # of the noise's covariance towards its diagonal
SHRINKAGE_ROWS = 1.0  # for each feature: a short history leans on the diagonal more
LEAST_NOISE = 1e-4  # a variance, in transformed units, so that a constant feature divides nothing by 0
NOISE_QUANTILE = 0.8  # Larger steps between neighbours may be changes of ground, and are scaled down to it.
LARGEST_VALUE = 30.0  # in units of the noise, so that one glitch does not outweigh a day
CUT_COST = 4.0  # for each direction: the squared error that a cut must save
BASE_CUT_COST = 8.0
LONGEST_STRETCH = 60  # rows that do not overlap


@dataclass(frozen=True, eq=False)
class Stretches:
    """The history at one moment, cut up."""

    entries: list[Entry]
    rows: Floats  # (entries, features)
    points: Floats  # (entries, directions): where each row lies, in units of the noise between neighbours
    edges: Ints  # stretch k holds the entries from edges[k] up to edges[k + 1]
    cut_cost: float

    @classmethod
    def of(cls, history: History, inputs: Inputs, fresh_share: float) -> Stretches:
        entries = list(history.entries)
        rows = np.concatenate([entry.row for entry in entries])
        follows = np.array([entry.follows for entry in entries])
        lag = round(1 / fresh_share)  # to the nearest row that shares no samples
        points = _slow_directions(_filled(inputs.learnable(rows)), follows, lag)
        cut_cost = (BASE_CUT_COST + CUT_COST * points.shape[1]) * lag
        return cls(
            entries, rows, points, _best_cuts(points, follows, cut_cost, LONGEST_STRETCH * lag), cut_cost
        )

    @property
    def lengths(self) -> Ints:
        return np.diff(self.edges)

    def sums(self, values: NDArray[np.generic]) -> Floats:
        """For each stretch, the sum of its rows' values."""
        return np.add.reduceat(values.astype(np.float64, copy=False), self.edges[:-1])

    def means(self, values: Floats) -> Floats:
        return self.sums(values) / self.lengths[:, None]

    def members(self, stretch: int) -> list[Entry]:
        return self.entries[self.edges[stretch] : self.edges[stretch + 1]]

    def around(self, entry: Entry) -> list[Entry]:
        """The stretch that holds a row."""
        place = self.entries.index(entry)
        return self.members(int(np.searchsorted(self.edges, place, "right")) - 1)


def _filled(values: Floats) -> Floats:
    """Centred values, in which a missing one repeats the one before it, and so starts no stretch."""
    seen = ~np.isnan(values)
    values -= np.nansum(values, axis=0) / np.maximum(seen.sum(axis=0), 1)
    if not seen.all():
        latest = np.maximum.accumulate(np.where(seen, np.arange(len(values))[:, None], 0), axis=0)
        values = np.nan_to_num(np.take_along_axis(values, latest, axis=0))
    features = values.shape[1]
    if features <= MOST_FEATURES:
        return values
    return values @ np.random.default_rng(0).normal(0, features**-0.5, (features, MOST_FEATURES))


def _slow_directions(values: Floats, follows: NDArray[np.bool_], lag: int) -> Floats:
    """The rows along the directions that differ most over the history, and least between neighbours."""
    steps = (values[lag:] - values[:-lag])[follows[lag:]] / math.sqrt(2)
    features = values.shape[1]
    if not len(steps):
        return np.zeros((len(values), 1))
    sizes = np.sqrt((steps**2 / ((steps**2).mean(axis=0) + LEAST_NOISE)).sum(axis=1))
    largest = max(float(np.quantile(sizes, NOISE_QUANTILE)), LEAST_NOISE)
    steps *= (largest / np.maximum(sizes, largest))[:, None]
    noise = steps.T @ steps / len(steps)
    shrinkage = max(SHRINKAGE, SHRINKAGE_ROWS * features / (SHRINKAGE_ROWS * features + len(steps)))
    noise = (1 - shrinkage) * noise + np.diag(shrinkage * np.diag(noise) + LEAST_NOISE)
    whitened = values @ np.linalg.inv(np.linalg.cholesky(noise)).T
    np.clip(whitened, -LARGEST_VALUE, LARGEST_VALUE, out=whitened)
    _, directions = np.linalg.eigh(whitened.T @ whitened)  # in ascending order of their variance
    return whitened @ directions[:, -MOST_DIRECTIONS:]


def _best_cuts(points: Floats, follows: NDArray[np.bool_], cut_cost: float, longest: int) -> Ints:
    """The edges that minimise the squared error about the stretches' means, plus a cost for each cut.

    Dynamic programming over where the last stretch starts. A gap in time is always a cut.
    """
    count = len(points)
    totals = np.zeros((count + 1, points.shape[1]))
    np.cumsum(points, axis=0, out=totals[1:])
    inverse_lengths = 1 / np.arange(longest, 0, -1)
    gains = np.zeros(count + 1)  # the squared error that the best cuts of the first rows explain
    starts = [0] * (count + 1)
    run_start = 0
    for end, continues in enumerate(follows.tolist(), start=1):
        if not continues:
            run_start = end - 1
        first = max(run_start, end - longest)
        sums = totals[end] - totals[first:end]
        options = gains[first:end] + np.einsum("ij,ij->i", sums, sums) * inverse_lengths[first - end :]
        best = int(options.argmax())
        gains[end] = options[best] - cut_cost
        starts[end] = first + best
    edges = [count]
    while edges[-1]:
        edges.append(starts[edges[-1]])
    return np.array(edges[::-1])
