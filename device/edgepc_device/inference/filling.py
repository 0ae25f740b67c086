"""Giving values to the missing features of encoded rows."""

from __future__ import annotations

from typing import Literal

import numpy as np

from edgepc_device.inference.engine import Engine
from edgepc_device.inference.kernels.fill import fill_rows
from edgepc_device.inference.kernels.fill_leaves import DRAW, MEAN, MODE
from edgepc_device.model.circuit import Family, Floats, Ints, starts
from edgepc_device.model.schema import LARGEST_VALUE

Way = Literal["mode", "mean", "draw"]
_WAYS = {"mode": MODE, "mean": MEAN, "draw": DRAW}


def fill(engine: Engine, rows: Floats, labels: Ints, way: Way, rng: np.random.Generator) -> Floats:
    """A copy of the rows with nothing missing, given each row's class, which may be `ANY_CLASS`."""
    model = engine.model
    inputs = model.factory.circuit.inputs
    is_category = inputs.family == Family.CATEGORY
    is_count = inputs.family == Family.COUNT
    first_vote = starts(inputs.size * is_category)
    scratch = np.zeros(len(inputs) + first_vote[-1] + len(model.branches) * len(model.class_prior))
    out = np.zeros(rows.shape)
    if not fill_rows(engine.memory, rows, labels.astype(np.intp), _WAYS[way], rng, first_vote, scratch, out):
        engine.refuse(rows)
    out[:, is_count] = _counts(out[:, is_count].clip(0, 1), inputs.size[is_count] - 1, way, rng)
    unknown = is_category & ((rows < 0) | (rows >= inputs.size) | (rows != np.floor(rows)))
    return np.where(np.isnan(rows) | unknown, out.clip(-LARGEST_VALUE, LARGEST_VALUE), rows)


def _counts(chance: Floats, trials: Ints, way: Way, rng: np.random.Generator) -> Floats | Ints:
    if way == "draw":
        return rng.binomial(trials, chance)
    if way == "mean":
        return np.rint(trials * chance)
    return np.minimum(np.floor((trials + 1) * chance), trials)
