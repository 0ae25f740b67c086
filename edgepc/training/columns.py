"""Checking the columns that come with a table: groups, times and weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from edgepc_device.model.circuit import Floats


def column(name: str, values: Any, rows: int) -> NDArray[Any]:
    """One value for each row."""
    array = column_or_1d(values)
    if len(array) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(array)}")
    return array


def finite_column(name: str, values: Any, rows: int) -> Floats:
    """One finite number for each row."""
    numbers = column(name, values, rows).astype(np.float64)
    unusable = ~np.isfinite(numbers)
    if unusable.any():
        raise ValueError(f"{name} is missing or infinite in row {unusable.argmax()}: drop such rows")
    return numbers


def weight_column(values: Any, rows: int) -> Floats:
    """A weight of at least 0 for each row. One number stands for all."""
    array = np.asarray(values)
    if array.ndim > 1:
        raise ValueError(f"sample_weight must have one number for each row, but has shape {array.shape}")
    weights = finite_column("sample_weight", array if array.ndim else np.full(rows, array), rows)
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {(weights < 0).argmax()}")
    return weights
