"""Codes: exact values by which a sensor says something other than a measurement, such as 65535."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Floats


class Code(NamedTuple):
    """One such value of a real feature, and how a model reads it.

    An error code is read as missing. A code that marks a class is read as its stand-in: a value just
    outside the measurements, since the code itself is so far off that it would flatten them.
    """

    value: float
    stand_in: float | None = None  # None for an error code


def matches(values: NDArray[Any], codes: NDArray[Any] | float) -> NDArray[np.bool_]:
    """Whether values are these codes. They are compared in float32, as the ONNX graph and C must."""
    with np.errstate(over="ignore"):  # A value that is too large is refused later.
        return values.astype(np.float32) == np.float32(codes)


class CodeTable:
    """The codes of all features, with one entry for each code in each array."""

    def __init__(self, codes_by_feature: Sequence[Sequence[Code]]) -> None:
        entries = [(index, code) for index, codes in enumerate(codes_by_feature) for code in codes]
        self.features = np.array([index for index, _ in entries], np.intp)
        self.values = np.array([code.value for _, code in entries], np.float64)
        self.stand_ins = np.array([code.stand_in for _, code in entries], np.float64)  # None becomes NaN

    def __len__(self) -> int:
        return len(self.features)

    def replaced(self, rows: Floats) -> Floats:
        """The rows as a model reads them. They are copied if they hold a code."""
        found_rows, found_codes = matches(rows[:, self.features], self.values).nonzero()
        if not len(found_rows):
            return rows
        rows = rows.copy()
        rows[found_rows, self.features[found_codes]] = self.stand_ins[found_codes]
        return rows
