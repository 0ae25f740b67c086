"""A model, compiled for the numba kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from edgepc_device.circuit import Floats
from edgepc_device.kernels import layout as L
from edgepc_device.kernels import predict
from edgepc_device.kernels.derive import derive
from edgepc_device.model import Model
from edgepc_device.plan import lay_out


class Engine:
    """Evaluates a valid model on rows from `Schema.encode`. Rules change its local statistics in place."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.buffers = self._ints, self._singles, self._doubles = lay_out(model)
        self._classes = len(model.class_prior)
        self._predict = predict.predict.compiled
        for index, branch in enumerate(model.branches):
            derive(*self.buffers, branch.circuit.stats, index, np.arange(len(branch.circuit)))

    def rederive(self, blocks: Sequence[int]) -> None:
        """Take up changes to the statistics of some blocks of the last branch."""
        branches = self.model.branches
        derive(*self.buffers, branches[-1].circuit.stats, len(branches) - 1, np.array(blocks, np.intp))

    @property
    def trust(self) -> float:
        """`Model.trust`, as learning has moved it."""
        return float(self._doubles[L.TRUST])

    @property
    def scores(self) -> Floats:
        """A view of the decayed counts of labelled rows, and of the factory's and the model's hits."""
        return self._doubles[L.SCORED : L.ADAPTED_HITS + 1]

    def proba(self, rows: Floats) -> Floats:
        return self._run(rows, self._classes, predict.PROBA)

    def log_joint(self, rows: Floats) -> Floats:
        """(rows, classes): log p(x, y)."""
        return self._run(rows, self._classes, predict.LOG_JOINT)

    def log_prob(self, rows: Floats) -> Floats:
        """(rows,): log p(x)."""
        return self._run(rows, 1, predict.LOG_PROB)[:, 0]

    def assess(self, rows: Floats) -> tuple[Floats, Floats]:
        """`proba` and `log_prob` from one pass."""
        out = self._run(rows, self._classes + 1, predict.PROBA | predict.LOG_PROB)
        return out[:, :-1], out[:, -1]

    def _run(self, rows: Floats, columns: int, wanted: int) -> Floats:
        out = np.empty((len(rows), columns))
        if not self._predict(self._ints, self._singles, self._doubles, rows, out, wanted):
            self.refuse(rows)
        return out

    def refuse(self, rows: Floats) -> NoReturn:
        """Raise the error for rows in which a kernel met an invalid value."""
        self.model.schema.check(rows)
        raise AssertionError("a kernel refused rows that the schema accepts")
