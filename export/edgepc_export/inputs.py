"""The graph's first stage: from raw rows to the values that leaves model."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from edgepc_device.model.circuit import LARGEST_STANDARD, Family, Inputs
from edgepc_device.model.schema import Schema
from edgepc_export.builder import DOUBLE, FLOAT, INT64, Builder


def without_codes(g: Builder, schema: Schema) -> str:
    """The input `x`, with each sensor's codes replaced as `Schema.encode` replaces them."""
    rows = "x"
    for place in range(max(len(feature.codes) for feature in schema.features)):
        values = np.full(len(schema), np.nan)  # NaN equals nothing
        stand_ins = np.full(len(schema), np.nan)
        for index, feature in enumerate(schema.features):
            if place < len(feature.codes):
                values[index], stand_ins[index] = np.array(feature.codes[place], np.float64)
        rows = g("Where", g("Equal", "x", g.constant(values)), g.constant(stand_ins), rows)
    return rows


class Features:
    """The graph's values for one transform. Each is (features, rows), and 0 where a value is missing."""

    def __init__(self, g: Builder, inputs: Inputs, rows: str) -> None:
        self._g, self.inputs = g, inputs
        raw = g("Transpose", rows)
        present = g("Not", g("IsNaN", raw))
        if (inputs.family != Family.REAL).any():  # A graph cannot refuse, so a value out of range is missing.
            whole = g("Equal", raw, g("Floor", raw))
            inside = g(
                "And", g("GreaterOrEqual", raw, g.constant(0)), g("Less", raw, self._column(inputs.size))
            )
            present = g(
                "And", present, g("Or", g("And", whole, inside), g.constant(inputs.size[:, None] == 0, bool))
            )
        self.seen = g("Cast", present, to=FLOAT)
        # In float64, which keeps the centre exact and the quotient from overflowing.
        offset = g("Sub", g("Cast", raw, to=DOUBLE), g.constant(inputs.centre[:, None], np.float64))
        standard = g("Cast", g("Mul", offset, g.constant(1 / inputs.scale[:, None], np.float64)), to=FLOAT)
        clipped = g("Clip", standard, g.constant(-LARGEST_STANDARD), g.constant(LARGEST_STANDARD))
        self.values = g("Where", present, clipped, g.constant(0))
        # (1, rows): what every root adds, which is the log-Jacobian and the binomial coefficients.
        self.base = g("MatMul", g.constant(-np.log(inputs.scale)[None]), self.seen)
        if inputs.warp.any():
            self._warp()
        if (inputs.family == Family.COUNT).any():
            self._add_binomial_coefficients()

    def _column(self, values: np.ndarray) -> str:
        return self._g.constant(values[:, None])

    def _warp(self) -> None:
        g, plain, warp = self._g, self.values, self.inputs.warp
        stretch = g("Log", g("Add", g("Mul", plain, plain), g.constant(1)))
        self.base = g("Add", self.base, g("MatMul", g.constant(-0.5 * warp[None]), stretch))
        self.values = g("Asinh", plain)
        if not warp.all():
            self.values = g("Where", g.constant(warp[:, None], bool), self.values, plain)

    def _add_binomial_coefficients(self) -> None:
        g, counts = self._g, np.flatnonzero(self.inputs.family == Family.COUNT)
        sizes, which = np.unique(self.inputs.size[counts], return_inverse=True)
        table = [math.lgamma(n) - math.lgamma(k + 1) - math.lgamma(n - k) for n in sizes for k in range(n)]
        first = (np.cumsum(sizes) - sizes)[which, None]
        places = g("Add", g("Cast", g.gather(self.values, counts), to=INT64), g.ints(first))
        self.base = g("Add", self.base, g.reduce("Sum", g("Gather", g.constant(table), places), 0, keep=True))

    @cached_property
    def any_missing(self) -> str:
        g = self._g
        return g("Less", g("ReduceMin", self.seen, keepdims=0), g.constant(1))
