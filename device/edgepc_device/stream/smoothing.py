"""Time as evidence: the ground seldom changes between one row and the next."""

from __future__ import annotations

import numpy as np

from edgepc_device.model.model import Model
from edgepc_device.model.notes.smoothing import Smoothing
from edgepc_device.stream.kernels.smoothing import BELIEF, OWN, PRIOR, forward


class ClassFilter:
    """The forward pass of a hidden Markov model."""

    def __init__(self, smoothing: Smoothing) -> None:
        self._change = float(smoothing.change)
        self._weight = float(smoothing.weight)
        self._forward = forward.unchecked
        self._model: Model | None = None
        self._make_table(0)

    def update(self, model: Model, proba: list[float], follows: bool) -> list[float]:
        """The probabilities given this row and those before it. A row that `follows` none starts afresh."""
        if model is not self._model:
            if self._model is None or model.classes.words != self._model.classes.words:
                follows = False
                self._make_table(len(proba))
            self._model = model
            self._table[PRIOR] = model.class_prior
        if not follows:
            self._belief[:] = proba
            return proba
        self._own[:] = proba
        self._forward(self._table, self._change, self._weight)
        return self._belief.tolist()

    def _make_table(self, classes: int) -> None:
        self._table = np.zeros((3, classes))
        self._belief = self._table[BELIEF]  # views
        self._own = self._table[OWN]
