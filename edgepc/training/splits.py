"""Holding rows out, so that a score on them says how the model will do on new rows.

Rows that are close in time are near copies. So rows are held out in *units*, each on one side of a split.
A unit is a group if possible, otherwise a run, and otherwise a block of time.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edgepc.training.fitting import TrainingSet
from edgepc_device.model.circuit import Floats, Ints

Mask = NDArray[np.bool_]
Unit = Literal["groups", "runs", "blocks", "rows"]

FOLDS = 5
# A group or run with more of a class than this is cut up: holding it out would leave too little of the class.
LARGEST_SHARE = 0.8
MOST_BLOCKS = 20
# So few rows are no recording. Their order is ignored, and equal rows stay together.
MOST_UNORDERED_ROWS = 64
MOST_DEALT_UNITS = 2000  # More are spread evenly enough by chance.
# Beside a held-out block, rows within a window and this many steps are not fitted either. A table's rows
# may be overlapping windows without our knowing, and a slow sensor repeats itself.
GAP_STEPS = 10
LARGEST_GAP_SHARE = 0.02  # of the run, for those steps: a short run must keep most of its rows


@dataclass(frozen=True, eq=False)
class Split:
    """The indices of rows to fit and of rows to score, both rising. Rows in a gap are in neither."""

    kept: Ints
    held: Ints


def folds(data: TrainingSet, rng: np.random.Generator) -> list[Split]:
    """Up to `FOLDS` splits that hold out each row once. Every class keeps some rows in each."""
    units, unit = _units(data, FOLDS)
    if unit == "rows" and len(data.rows) <= MOST_UNORDERED_ROWS:
        _, kind_of_row = np.unique(np.nan_to_num(data.rows), axis=0, return_inverse=True)
        fold_of_row = _balanced_folds(data, kind_of_row.ravel(), rng)
    elif unit == "rows":
        fold_of_row = _folds_in_order(data, rng)
    elif units.max() < MOST_DEALT_UNITS:
        fold_of_row = _balanced_folds(data, units, rng)
    else:
        fold_of_row = (_places(data, units, rng) * FOLDS).astype(int)
    splits = [_split(data, fold_of_row == fold) for fold in range(FOLDS)]
    return [split for split in splits if len(split.held)]


def hold_out(data: TrainingSet, share: float, rng: np.random.Generator) -> Split:
    """One split, which holds out about this share of every class."""
    blocks = round(1 / max(share, 1 / MOST_BLOCKS))
    units, _ = _units(data, blocks)
    return _split(data, _places(data, units, rng) < share)


def smallest_unit(data: TrainingSet) -> Unit:
    """What is held out whole. "rows" means that nothing is known of where the rows came from."""
    return _units(data, FOLDS)[1]


def _units(data: TrainingSet, blocks: int) -> tuple[Ints, Unit]:
    """Each row's unit, and the smallest kind of unit that it took."""
    if data.times is None:
        return (np.arange(len(data.rows)), "rows") if data.groups is None else (data.groups, "groups")
    units = np.zeros(len(data.rows), int) if data.groups is None else data.groups
    too_large = _in_too_large_unit(data, units)
    if not too_large.any():
        return units, "groups"
    units = _pairs(units, np.where(too_large, data.run_of_row, 0))
    too_large = _in_too_large_unit(data, units)
    if not too_large.any():
        return units, "runs"
    stretches = _pairs(units, data.labels)
    block_of_row = (_progress_within(stretches) * blocks).astype(int)
    return _pairs(units, np.where(too_large, 1 + _pairs(data.labels, block_of_row), 0)), "blocks"


def _pairs(first: Ints, second: Ints) -> Ints:
    """A number from 0 for each distinct pair."""
    combined = first.astype(np.int64) * (second.max() + 1) + second
    return np.unique(combined, return_inverse=True)[1]


def _in_too_large_unit(data: TrainingSet, units: Ints) -> Mask:
    parts = _pairs(units, data.labels)
    share_of_class = np.bincount(parts)[parts] / np.bincount(data.labels)[data.labels]
    return np.isin(units, units[share_of_class > LARGEST_SHARE])


def _progress_within(sets: Ints) -> Floats:
    """For each row, the share of its set's rows that come before it."""
    sizes = np.bincount(sets)
    starts = np.cumsum(sizes) - sizes
    ranks = np.empty(len(sets))
    ranks[np.argsort(sets, kind="stable")] = np.arange(len(sets))
    return (ranks - starts[sets]) / sizes[sets]


def _folds_in_order(data: TrainingSet, rng: np.random.Generator) -> Ints:
    """Each row's fold. Neighbours in a class stay together, since a robot's table is in order of time."""
    first_fold = rng.integers(FOLDS, size=data.class_count)
    stretch = (_progress_within(data.labels) * FOLDS).astype(int)
    return (stretch + first_fold[data.labels]) % FOLDS


def _balanced_folds(data: TrainingSet, units: Ints, rng: np.random.Generator) -> Ints:
    """Each row's fold. The largest units are dealt first, each to the fold with least of its classes."""
    shares = np.zeros((units.max() + 1, data.class_count))
    np.add.at(shares, (units, data.labels), 1)
    shares /= shares.sum(axis=0)
    shuffled = rng.permutation(len(shares))
    largest_first = shuffled[np.argsort(-shares[shuffled].sum(axis=1), kind="stable")]
    fold_shares = np.zeros((FOLDS, data.class_count))
    fold_of_unit = np.zeros(len(shares), int)
    for unit in largest_first:
        overlap = fold_shares @ shares[unit]
        fold = np.lexsort((fold_shares.sum(axis=1), overlap))[0]  # A tie goes to the smallest fold.
        fold_shares[fold] += shares[unit]
        fold_of_unit[unit] = fold
    return fold_of_unit[units]


def _places(data: TrainingSet, units: Ints, rng: np.random.Generator) -> Floats:
    """A random number below 1 for each row, equal within a unit and spread evenly within a class."""
    _, first_row, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    unit_labels = data.labels[first_row]
    places = np.zeros(len(first_row))
    for label in np.unique(unit_labels):
        own = np.flatnonzero(unit_labels == label)
        places[own] = (rng.permutation(len(own)) + rng.random()) / len(own)
    return places[unit_of_row]


def _split(data: TrainingSet, held: Mask) -> Split:
    """Hold these rows out, except where that would leave a class with nothing to be fitted to."""
    kept = ~held & ~_in_gap(data, held)
    rows_left = np.bincount(data.labels[kept], minlength=data.class_count)
    given_back = (rows_left == 0)[data.labels]
    if data.groups is not None and data.times is None:
        given_back = np.isin(data.groups, data.groups[given_back])
    if given_back.any():
        held = held & ~given_back & ~_in_gap(data, given_back)
    return Split(np.flatnonzero(kept | given_back), np.flatnonzero(held))


def _in_gap(data: TrainingSet, chosen: Mask) -> Mask:
    """The other rows that are too close in time to a chosen row of their run."""
    close = np.zeros(len(chosen), bool)
    if data.times is None:
        return close
    for run in data.runs():
        times = data.times[run]
        chosen_times = times[chosen[run]]
        if 0 < len(chosen_times) < len(times):
            gap = data.window + data.step * min(GAP_STEPS, LARGEST_GAP_SHARE * len(times))
            first_near = np.searchsorted(chosen_times, times - gap, side="left")
            last_near = np.searchsorted(chosen_times, times + gap, side="right")
            close[run] = last_near > first_near
    return close & ~chosen
