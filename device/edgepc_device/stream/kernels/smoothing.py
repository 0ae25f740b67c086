"""The arithmetic of `--smooth` for one row."""

from __future__ import annotations

from typing import Any

from numba import float64, void

from edgepc_device.inference.kernels.jit import kernel

# The rows of the filter's table, which has a column for each class. One array is quicker to pass than three.
BELIEF = 0  # the probabilities given all rows so far
PRIOR = 1
OWN = 2  # the probabilities given the next row alone


@kernel(void(float64[:, ::1], float64, float64), allocates=False)
def forward(table: Any, change: float, weight: float) -> None:
    """Move the belief on by one row."""
    classes = table.shape[1]
    total = 0.0
    for label in range(classes):
        prior = table[PRIOR, label]
        expected = (1 - change) * table[BELIEF, label] + change * prior
        table[BELIEF, label] = expected * (table[OWN, label] / prior) ** weight
        total += table[BELIEF, label]
    for label in range(classes):
        table[BELIEF, label] /= total
