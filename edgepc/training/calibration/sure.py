"""The probability above which a classifier's held-out answers were seldom wrong."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.notes.watch import SURE_ERRORS

CANDIDATES = expit(np.linspace(0, 14, 141))  # from 0.5 to within a millionth of 1
NEVER = 1.0  # No probability exceeds this.
# A rate must hold with so many standard errors to spare: about nine times in ten, on other runs.
STANDARD_ERRORS = 1.28
# However well the others did, an answer that by its own account errs this many times too often is not sure.
MOST_OWN_DOUBT = 4.0
FEWEST_RUNS = 10  # With fewer, blocks of rows stand in for runs.
BLOCKS = 30


def sure_confidences(confidences: Floats, wrong: NDArray[np.bool_], run_of_row: Ints) -> tuple[float, ...]:
    """For each of `SURE_ERRORS`, the lowest probability above which the answers keep that rate."""
    _, clusters = np.unique(run_of_row, return_inverse=True)
    if clusters.max() + 1 < FEWEST_RUNS:
        clusters = np.arange(len(wrong)) * BLOCKS // len(wrong)
    bounds = np.array([_error_bound(wrong, clusters, confidences > candidate) for candidate in CANDIDATES])
    chosen = []
    for rate in SURE_ERRORS:
        fitting = CANDIDATES[(bounds <= rate) & (MOST_OWN_DOUBT * rate >= 1 - CANDIDATES)]
        chosen.append(float(fitting[0]) if len(fitting) else NEVER)
    return tuple(chosen)


def _error_bound(wrong: NDArray[np.bool_], clusters: Ints, sure: NDArray[np.bool_]) -> float:
    """An upper bound on the error rate of the sure answers. Errors come in runs, so runs are the samples."""
    if not sure.any():
        return 1.0
    answers = np.bincount(clusters, sure)
    errors = np.bincount(clusters, sure & wrong)
    rate = (errors.sum() + 1) / (answers.sum() + 1)  # as if the next one were wrong
    standard_error = np.linalg.norm(errors - rate * answers) / answers.sum()
    return float(rate + STANDARD_ERRORS * standard_error)
