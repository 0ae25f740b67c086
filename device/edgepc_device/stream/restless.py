"""Finding the parts of the history in which the class changes at nearly every row.

Stretches are found by comparing rows with their neighbours. Where neighbours are of different classes, that
takes the differences between classes for noise, and one answer would label rows of every class.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Floats

# These count rows that do not overlap.
FEWEST_ROWS = 60  # Fewer say too little, and are taken to be steady.
PART_ROWS = 200  # that are judged together, at least
DISTANCE = 3  # between the rows that are compared

# Of the model's answers, over that distance. It is near 0 for stays of up to 3 rows, and 0.3 for stays of 5.
LEAST_CORRELATION = 0.2


def restless_changes(proba: Floats, lag: int) -> NDArray[np.bool_]:
    """The rows at which the likeliest class changes, in parts where the model's answers do not last.

    `lag` is the distance from a row to the nearest one that shares no samples with it.
    """
    changes = np.zeros(len(proba), bool)
    if len(proba) < FEWEST_ROWS * lag:
        return changes
    changes[1:] = np.diff(proba.argmax(axis=1)) != 0
    # About the mean of the whole history, so that a long stay on one ground counts as lasting.
    leanings = proba - proba.mean(axis=0)
    distance = DISTANCE * lag
    parts = max(len(proba) // (PART_ROWS * lag), 1)
    for part in np.array_split(np.arange(len(proba)), parts):
        own = leanings[part]
        if np.vdot(own[distance:], own[:-distance]) >= LEAST_CORRELATION * np.vdot(own, own):
            changes[part] = False
    return changes
