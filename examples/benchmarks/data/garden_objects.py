"""Outdoor Objects, by Losing et al.: a robot's camera approaches each of 40 objects ten times."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from examples.benchmarks.data.episodes import ShiftSet, Split, rows_of

EPISODES = 3
IMAGES_PER_APPROACH = 10
OLD_APPROACHES = 2
STREAM_APPROACHES = 5  # The other approaches to an object are the test.


def garden_set(source: Path, rng: np.random.Generator) -> ShiftSet:
    x = np.loadtxt(source / "outdoorStream.data", np.float32)
    y = np.loadtxt(source / "outdoorStream.labels", int)
    approach_of_row = np.arange(len(y)) // IMAGES_PER_APPROACH
    objects = y[::IMAGES_PER_APPROACH]
    splits = []
    for _ in range(EPISODES):
        approaches = np.array([rng.permutation(np.flatnonzero(objects == label)) for label in np.unique(y)])
        parts = np.split(approaches, [OLD_APPROACHES, OLD_APPROACHES + STREAM_APPROACHES], axis=1)
        splits.append(Split(*(rows_of(part, approach_of_row) for part in parts)))
    return ShiftSet(x, y, splits)
