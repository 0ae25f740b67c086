"""Giving values to the missing features of encoded rows."""

from __future__ import annotations

from typing import Literal

import numpy as np

from edgepc_device.inference.engine import Engine
from edgepc_device.model.circuit import Family, Floats, Ints, starts
from edgepc_device.model.schema import LARGEST_VALUE

Way = Literal["mode", "mean", "draw"]
ANY_CLASS = -1


def fill(engine: Engine, rows: Floats, labels: Ints, way: Way, rng: np.random.Generator) -> Floats:
    """A copy of the rows with nothing missing, given each row's class, which may be `ANY_CLASS`."""
    # Imported here, so that an agent, which never asks this, does not compile it.
    from edgepc_device.inference.kernels import fill as walk
    from edgepc_device.inference.kernels import fill_leaves as leaves

    model, out = engine.model, np.zeros(rows.shape)
    inputs = model.factory.circuit.inputs
    category, count = inputs.family == Family.CATEGORY, inputs.family == Family.COUNT
    first_vote = starts(inputs.size * category)
    scratch = np.zeros(len(inputs) + first_vote[-1] + len(model.branches) * len(model.class_prior))
    code = {"mode": leaves.MODE, "mean": leaves.MEAN, "draw": leaves.DRAW}[way]
    if not walk.walk(*engine.buffers, rows, labels.astype(np.int64), code, rng, first_vote, scratch, out):
        engine.refuse(rows)
    out[:, count] = _counts(out[:, count].clip(0, 1), inputs.size[count] - 1, way, rng)
    unknown = category & ((rows < 0) | (rows >= inputs.size) | (rows != np.floor(rows)))
    return np.where(np.isnan(rows) | unknown, out.clip(-LARGEST_VALUE, LARGEST_VALUE), rows)


def _counts(chance: Floats, trials: Ints, way: Way, rng: np.random.Generator) -> Floats | Ints:
    if way == "draw":
        return rng.binomial(trials, chance)
    return np.rint(trials * chance) if way == "mean" else np.minimum(np.floor((trials + 1) * chance), trials)
