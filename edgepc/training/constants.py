"""Columns that never moved in training. When one does move, that is novel, but says nothing of the class.

The same holds for a column that moved in a few rows, of no class in particular.
So a structure is fitted to the other columns. Each class is then multiplied by the same leaves for these.
"""

from __future__ import annotations

from dataclasses import fields, replace

import numpy as np

from edgepc.training.codes import marks_a_class
from edgepc.training.fitting import Fit, HeldOut, TrainingSet, Trial
from edgepc.training.scaling import fit_inputs
from edgepc.training.splits import Mask
from edgepc_device.model.circuit import Block, Circuit, Family, Floats, Inputs, Ints, Kind, Prior
from edgepc_device.model.schema import Schema

ROUNDING = 1e-13  # Values that differ by this share are one value, computed in two ways.
BLIP_SHARE = 0.02  # of a column's values. With more that are not the usual one, it is an ordinary column.
MOST_BLIPPING = 16  # columns. More make a sparse table or an image, whose blips together tell the class.
# The leaf is narrow, so that a move is noticed: a thousandth of the value, or of 1 if that is 0.
VARIANCE = 1e-6
# Its tails are heavy, so that the cost of a move does not drown the other columns in float32.
DEGREES_OF_FREEDOM = 6.0
# On the device, classes keep one variance. Otherwise the class with the fewest rows would win every move.
SHARED_STRENGTH = 1e6
DENSITY_STRENGTH = 20.0
LARGEST_LEAF = 8  # features. A leaf's size is quadratic in them.
PSEUDO_COUNT = 0.5


def constant_columns(data: TrainingSet) -> Mask:
    """The real features and flags with at most one value, blips aside. None, if that would leave nothing."""
    lowest = np.fmin.reduce(data.rows).astype(np.float64)
    highest = np.fmax.reduce(data.rows).astype(np.float64)
    moves = highest - lowest > ROUNDING * np.abs(highest)
    # Counts are pixels, of which many are constant in any sample, and by which classes do differ.
    is_count = np.array([feature.family == Family.COUNT for feature in data.schema.features])
    constant = ~moves & ~is_count
    if data.is_labelled:
        is_real = np.array([feature.family == Family.REAL for feature in data.schema.features])
        moving = np.flatnonzero(moves & is_real)
        blipping = [index for index in moving if _only_blips(data.rows[:, index], data.labels)]
        if len(blipping) <= MOST_BLIPPING:
            constant[blipping] = True
    return constant & ~constant.all()


def _only_blips(column: Floats, labels: Ints) -> bool:
    """Whether the column leaves its usual value only rarely, and for no class in particular."""
    column = column.astype(np.float64)
    seen = ~np.isnan(column)
    moved = seen & (column != np.median(column[seen]))
    return bool(moved.sum() <= BLIP_SHARE * seen.sum()) and not marks_a_class(moved, labels)


def only(data: TrainingSet, columns: Mask) -> TrainingSet:
    """The data with only some of its columns."""
    if columns.all():
        return data
    features = [data.schema.features[index] for index in np.flatnonzero(columns)]
    return replace(data, schema=Schema(features, data.schema.named), rows=data.rows[:, columns])


def with_constants(fit: Fit, data: TrainingSet, constant: Mask) -> Fit:
    """A fit of the columns that move, as a fit of all columns."""
    if not constant.any():
        return fit
    still = only(data, constant)
    inputs = fit_inputs(still.schema, still.rows, warp=True)
    leaves = _leaves(still, inputs, np.flatnonzero(constant))
    trials = [
        Trial(_widened(trial.circuit, constant, inputs, leaves), trial.held_out) for trial in fit.trials
    ]
    return Fit(_widened(fit.circuit, constant, inputs, leaves), trials, HeldOut.from_trials(data, trials))


def _leaves(still: TrainingSet, inputs: Inputs, features: Ints) -> list[Block]:
    """Leaves of one unit, which together cover the constant columns."""
    rows = len(still.rows) / still.class_count
    strength = SHARED_STRENGTH if still.is_labelled else DENSITY_STRENGTH
    is_real = inputs.family == Family.REAL
    real = features[is_real]
    values = np.nan_to_num(inputs.learnable(still.rows)[:, is_real])
    means = values.mean(axis=0)
    variances = values.var(axis=0)  # 0 without blips
    leaves = []
    for first in range(0, len(real), LARGEST_LEAF):
        group = slice(first, first + LARGEST_LEAF)
        triangle = np.tril_indices(len(real[group]))
        spread = np.diag(variances[group])[triangle]
        products = spread + np.outer(means[group], means[group])[triangle]
        stats = rows * np.concatenate([[1], means[group], products])
        prior = Prior(strength, VARIANCE, DEGREES_OF_FREEDOM, spread)
        leaves.append(Block(Kind.MULTIVARIATE, real[group], stats[None], prior))
    if not is_real.all():
        flags = np.fmax.reduce(still.rows[:, ~is_real])
        sizes = inputs.size[~is_real]
        counts = [rows * (np.arange(size) == value) for size, value in zip(sizes, flags, strict=True)]
        stats = np.concatenate(counts)
        leaves.append(Block(Kind.CATEGORICAL, features[~is_real], stats[None], Prior(PSEUDO_COUNT)))
    return leaves


def _widened(circuit: Circuit, constant: Mask, constant_inputs: Inputs, leaves: list[Block]) -> Circuit:
    moving = np.flatnonzero(~constant)
    blocks = circuit.blocks()
    for block in blocks:
        if block.kind.is_leaf:
            block.links = moving[block.links]
    roots = []
    for root in circuit.root_blocks:
        width = blocks[root].width
        children = np.array([root, *range(len(blocks), len(blocks) + len(leaves))])
        blocks += [replace(leaf, stats=leaf.stats.repeat(width, axis=0)) for leaf in leaves]
        roots.append(len(blocks))
        blocks.append(Block(Kind.PRODUCT, children, np.zeros((width, 0))))
    return Circuit.from_blocks(_joined(circuit.inputs, constant_inputs, constant), blocks, roots)


def _joined(moving_inputs: Inputs, constant_inputs: Inputs, constant: Mask) -> Inputs:
    arrays = []
    for field in fields(Inputs):
        moving = getattr(moving_inputs, field.name)
        array = np.empty(len(constant), moving.dtype)
        array[~constant] = moving
        array[constant] = getattr(constant_inputs, field.name)
        arrays.append(array)
    return Inputs(*arrays)
