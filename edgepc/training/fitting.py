"""What every structure's training takes and gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Circuit, Ints
from edgepc_device.model.schema import Schema


@dataclass(frozen=True, eq=False)
class TrainingSet:
    schema: Schema
    rows: NDArray[Any]  # encoded, of any numeric type
    labels: Ints  # from 0, each at least once; all 0 for a density
    groups: Ints | None = None  # rows that must stay on one side of a split, such as the windows of a run

    def subset(self, chosen: NDArray[Any]) -> TrainingSet:
        groups = None if self.groups is None else self.groups[chosen]
        return TrainingSet(self.schema, self.rows[chosen], self.labels[chosen], groups)

    def members(self) -> list[Ints]:
        """The rows of each class."""
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(np.bincount(self.labels))[:-1])

    def folds(self, count: int, rng: np.random.Generator) -> list[NDArray[np.bool_]]:
        """Disjoint masks of rows to hold out. Each has its share of every class, and leaves some of each.

        Without groups, each holds a stretch of a class's rows: neighbours in a robot's table are near copies.
        """
        if self.groups is None:
            places = np.zeros(len(self.labels))
            for rows in self.members():
                places[rows] = (np.arange(len(rows)) / len(rows) + rng.integers(count) / count) % 1
        else:
            places = self._places(rng)
        return [self._sparing((places * count).astype(int) == fold) for fold in range(count)]

    def hold_out(self, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
        """One such mask, of about this share of the rows."""
        return self._sparing(self._places(rng) < share)

    def _places(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """A number below 1 for each row, equal within a group and spread evenly within a class."""
        groups = np.arange(len(self.labels)) if self.groups is None else self.groups
        _, first, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
        places = np.zeros(len(first))
        for label in np.unique(self.labels[first]):
            own = np.flatnonzero(self.labels[first] == label)
            places[own] = (rng.permutation(len(own)) + rng.random()) / len(own)
        return places[group_of_row]

    def _sparing(self, held: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Give back the groups of any class that would be left without rows."""
        lost = (np.bincount(self.labels[~held], minlength=self.labels.max() + 1) == 0)[self.labels]
        return held & ~(lost if self.groups is None else np.isin(self.groups, self.groups[lost]))


@dataclass(frozen=True, eq=False)
class Trial:
    """A circuit like the final one, and the indices of training rows that it was not fitted to."""

    circuit: Circuit
    held_out: Ints


@dataclass(frozen=True, eq=False)
class Fit:
    circuit: Circuit  # one root for each class
    trials: list[Trial]  # for calibration; empty if no rows could be held out
