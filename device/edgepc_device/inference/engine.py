"""A model, compiled for the numba kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from edgepc_device.inference.kernels import flow, predict, tiles
from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.derive import derive
from edgepc_device.inference.kernels.plan import lay_out
from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import Model

BATCH_ROWS = 100  # From here on, vector lanes hold rows instead of units.

_empty = np.empty

# Another evaluator of the factory branch: from rows to their (rows, classes) log-likelihoods.
Factory = Callable[[Floats], Floats]


class Engine:
    """Evaluates a valid model on rows from `Schema.encode`. Rules change its local statistics in place."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.buffers = self._ints, self._singles, self._doubles = lay_out(model)
        self._classes, self._stats = len(model.class_prior), model.branches[-1].circuit.stats
        self._predict, self._one_answer = predict.predict.unchecked, (1, self._classes)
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

    def proba(self, rows: Floats, factory: Factory | None = None) -> Floats:
        if factory is not None or len(rows) != 1:
            return self._run(rows, self._classes, predict.PROBA, factory)
        out = _empty(self._one_answer)  # A robot's usual call, in which Python is a third of the time.
        if not self._predict(self._ints, self._singles, self._doubles, rows, out, predict.PROBA):
            self.refuse(rows)
        return out

    def log_joint(self, rows: Floats) -> Floats:
        """(rows, classes): log p(x, y)."""
        return self._run(rows, self._classes, predict.LOG_JOINT)

    def log_prob(self, rows: Floats, factory: Factory | None = None) -> Floats:
        """(rows,): log p(x)."""
        return self._run(rows, 1, predict.LOG_PROB, factory)[:, 0]

    def assess(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """`proba`, `log_joint` and `log_prob` from one pass."""
        classes = self._classes
        out = self._run(rows, 2 * classes + 1, predict.PROBA | predict.LOG_JOINT | predict.LOG_PROB)
        return out[:, :classes], out[:, classes:-1], out[:, -1]

    def assess_row(self, row: Floats) -> list[float]:
        """For a matrix of one row: the probability of each class, and then log p(x)."""
        return self._run(row, self._classes + 1, predict.PROBA | predict.LOG_PROB).tolist()[0]

    def unit_values(self, rows: Floats) -> Floats:
        """(rows, units): the log-values in the last branch, without the Jacobian or binomial coefficients."""
        return self._run(rows, int(self.model.branches[-1].circuit.unit_start[-1]), predict.UNITS)

    def learn(self, rows: Floats, labels: NDArray[np.intp], worth: float = 1.0) -> None:
        """Score rows, and add them by their flows to the last branch, which must be local.

        Each row counts for `worth` rows, which must be above 0.
        """
        if not flow.learn.unchecked(
            self._ints, self._singles, self._doubles, self._stats, rows, labels, worth
        ):
            self.refuse(rows)

    def score(self, rows: Floats, labels: NDArray[np.intp], worth: float = 1.0) -> None:
        """Add valid labelled rows to `scores`, before a rule learns them."""
        predict.score(*self.buffers, rows, labels, worth)

    def _run(self, rows: Floats, columns: int, wanted: int, factory: Factory | None = None) -> Floats:
        if factory is None:
            out = np.empty((len(rows), columns))
        else:
            out, given, wanted = (
                np.zeros((len(rows), self._classes)),
                factory(rows),
                wanted | predict.FACTORY_GIVEN,
            )
            out[:, : given.shape[1]] = given
        if len(rows) >= BATCH_ROWS and wanted < predict.UNITS:
            valid = tiles.predict(*self.buffers, rows, out, wanted, tiles.workspace(self._ints))
        else:
            valid = predict.predict.compiled(self._ints, self._singles, self._doubles, rows, out, wanted)
        if not valid:
            self.refuse(rows)
        return out

    def refuse(self, rows: Floats) -> NoReturn:
        """Raise the error for rows in which a kernel met an invalid value."""
        self.model.schema.check(rows)
        raise AssertionError("a kernel refused rows that the schema accepts")
