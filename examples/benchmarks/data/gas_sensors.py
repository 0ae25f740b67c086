"""Gas Sensor Array Drift, by Vergara et al.: six gases, measured in batches as the sensors aged."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from examples.benchmarks.data.episodes import ShiftSet, Split, rows_of

BATCHES = (1, 2, 3, 4, 5, 6, 8, 9)
OLD_BATCHES = (1, 2)
NEW_BATCHES = (3, 6, 8, 9)  # one for each episode
LABELS = 60


def read_batch(file: Path) -> np.ndarray:
    """The gas, from 1, and then the features. A line reads `GAS;CONCENTRATION 1:VALUE 2:VALUE ...`."""
    return np.loadtxt(re.sub(r";\S+|\d+:", "", file.read_text()).splitlines())


def gas_set(source: Path, rng: np.random.Generator) -> ShiftSet:
    batches = [read_batch(source / f"batch{number}.dat") for number in BATCHES]
    batch_of_row = np.repeat(BATCHES, [len(batch) for batch in batches])
    splits = []
    for number in NEW_BATCHES:
        stream, test = np.split(rng.permutation(rows_of(number, batch_of_row)), [LABELS])
        splits.append(Split(rows_of(OLD_BATCHES, batch_of_row), stream, np.sort(test)))
    table = np.vstack(batches)
    return ShiftSet(table[:, 1:].astype(np.float32), table[:, 0].astype(int) - 1, splits)
