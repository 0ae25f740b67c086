"""The held-out rows in their order, each answered by a circuit that has not seen it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from edgepc.training.fitting import TrainingSet, Trial
from edgepc_device.inference.engine import Engine
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.model import Model
from edgepc_device.model.vocabulary import Vocabulary

MOST_ROWS = 10_000
STRETCH_ROWS = 100  # Beyond that many, rows are thinned out in stretches, which keeps neighbours together.


@dataclass(frozen=True, eq=False)
class Answers:
    engines: Sequence[Engine]
    engine_of_row: Ints
    indices: Ints  # in the training set, rising
    rows: Floats
    labels: Ints
    log_joint: Floats  # (rows, classes)

    @classmethod
    def of(cls, data: TrainingSet, trials: Sequence[Trial]) -> Answers:
        engines = [
            Engine(Model.trained(data.schema, Vocabulary(()), trial.circuit), expected_rows=len(data.rows))
            for trial in trials
        ]
        trial_of_row = np.full(len(data.rows), -1)
        for number, trial in enumerate(trials):
            trial_of_row[trial.held_out] = number
        indices = np.flatnonzero(trial_of_row >= 0)
        step = 1 + len(indices) // MOST_ROWS
        indices = indices[np.arange(len(indices)) // STRETCH_ROWS % step == 0]
        rows = data.rows[indices].astype(np.float64, order="C")
        log_joint = np.empty((len(rows), data.labels.max() + 1))
        answers = cls(engines, trial_of_row[indices], indices, rows, data.labels[indices], log_joint)
        answers._answer(np.ones(len(rows), bool))
        return answers

    @property
    def guesses(self) -> Ints:
        return self.log_joint.argmax(axis=1)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return self.guesses == self.labels

    @property
    def log_probs(self) -> Floats:
        return logsumexp(self.log_joint, axis=1)

    def without(self, hidden: NDArray[np.bool_]) -> Answers:
        """The answers if the values under a mask of shape (rows, features) were missing."""
        changed = replace(self, rows=np.where(hidden, np.nan, self.rows), log_joint=self.log_joint.copy())
        is_changed: Any = hidden.any(axis=1)
        changed._answer(is_changed)
        return changed

    def _answer(self, chosen: NDArray[np.bool_]) -> None:
        for number, engine in enumerate(self.engines):
            own = chosen & (self.engine_of_row == number)
            if own.any():
                self.log_joint[own] = engine.log_joint(self.rows[own])
