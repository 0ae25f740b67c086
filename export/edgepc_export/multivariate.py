"""Multivariate leaves in the graph.

Complete rows take one matrix product with all whitening matrices. ONNX has no Cholesky, so an incomplete
row has its missing features eliminated in a Loop, for all units at once.
"""

from __future__ import annotations

import math

import numpy as np

from edgepc_device.model.circuit import Block
from edgepc_export import parameters
from edgepc_export.builder import BOOL, DOUBLE, FLOAT, INT64, Builder
from edgepc_export.inputs import Features

_END = np.iinfo(np.int64).max


class Multivariate:
    """Leaves of one size, width and degrees of freedom: the same number for each scope, scope by scope."""

    def __init__(self, g: Builder, features: Features, blocks: list[Block]) -> None:
        self._g, self._features, self._dof = g, features, blocks[0].prior.dof
        self._scopes = np.array(list(dict.fromkeys(tuple(block.links) for block in blocks)))
        scopes, size = self._scopes.shape
        self._shape = scopes, len(blocks) * blocks[0].width // scopes, size  # (scopes, units, features)
        mean, scale = (
            np.concatenate(arrays) for arrays in zip(*map(parameters.multivariate, blocks), strict=True)
        )
        whitening = np.linalg.inv(np.linalg.cholesky(scale)).astype(np.float32).astype(np.float64)
        self._means, self._whitening = (
            mean.reshape(self._shape),
            g.constant(whitening.reshape(scopes, -1, size)),
        )
        self._log_root = np.log(np.einsum("uff->uf", whitening)).sum(axis=1).reshape(scopes, -1, 1)
        self._values = g.gather(features.values, self._scopes)  # (scopes, features, rows)
        centre = g.constant((whitening @ mean[:, :, None]).reshape(scopes, -1, 1))
        white = g("Sub", g("MatMul", self._whitening, self._values), centre)
        self._distance = g.reduce("Sum", g.reshape(g("Mul", white, white), *self._shape, -1), 2)
        result = g.choose(features.any_missing, self._with_missing, self._complete)
        self.output = g.reshape(result, len(blocks), blocks[0].width, -1)

    def _normaliser(self, seen: int) -> float:
        if not self._dof:
            return -seen * math.log(2 * math.pi) / 2
        gammas = math.lgamma((self._dof + seen) / 2) - math.lgamma(self._dof / 2)
        return gammas - seen * math.log(self._dof * math.pi) / 2

    def _log_density(self, distance: str, offset: str, power: str) -> str:
        g = self._g
        if not self._dof:
            return g("Sub", offset, g("Mul", distance, g.constant(0.5)))
        tail = g("Log", g("Add", g("Mul", distance, g.constant(1 / self._dof)), g.constant(1)))
        return g("Sub", offset, g("Mul", tail, power))

    def _complete(self) -> str:
        g, size = self._g, self._shape[2]
        offset = g.constant(self._log_root + self._normaliser(size))
        return self._log_density(
            self._distance, offset, g.constant((self._dof + size) / 2) if self._dof else ""
        )

    def _with_missing(self) -> str:
        g = self._g
        result = g("Transpose", self._complete(), perm=[2, 0, 1])
        seen = g.gather(self._features.seen, self._scopes)
        # A row whose missing features lie outside these scopes costs a pass with nothing to eliminate.
        rows = g.reshape(g("NonZero", g("Sub", g.constant(1), g.reduce("Min", self._features.seen, 0))), -1)
        whitening = g.reshape(self._whitening, *self._shape, self._shape[2])

        def one_row(step: str, going: str) -> list[str]:
            row = g("Gather", rows, step)
            values, mask = (
                g("Unsqueeze", g("Gather", v, row, axis=2), g.ints([1])) for v in (self._values, seen)
            )
            return [going, self._marginal(whitening, values, mask)]

        body = g.graph(one_row, [INT64, BOOL], [BOOL, FLOAT])
        marginals = g("Loop", g("Size", rows), g.constant(True, bool), body=body)
        result = g("ScatterND", result, g("Unsqueeze", rows, g.ints([1])), marginals)
        return g("Transpose", result, perm=[1, 2, 0])

    def _marginal(self, whitening: str, values: str, seen: str) -> str:
        """(scopes, units) for one row, whose values and mask are (scopes, 1, features)."""
        g, last = self._g, self._g.ints([3])
        offset = g("Unsqueeze", g("Mul", g("Sub", values, g.constant(self._means)), seen), last)
        absent = g("Sub", g.constant(1), seen)
        places = g.reshape(g("NonZero", g("ReduceMax", absent, g.ints([0, 1]), keepdims=0)), -1)
        # A place that is missing only in other scopes becomes a row of the identity, and so does nothing.
        chosen = g("Unsqueeze", g("Gather", absent, places, axis=2), g.ints([1]))
        columns = g("Mul", g("Gather", whitening, places, axis=3), chosen)
        tall = g("Cast", g("Concat", columns, g("MatMul", whitening, offset), axis=3), to=DOUBLE)
        gram = g("MatMul", g("Transpose", tall, perm=[0, 1, 3, 2]), tall)
        idle = g("Cast", g("Sub", g.constant(1), chosen), to=DOUBLE)

        def part(matrix: str, row: int, column: int) -> str:
            """The first row or column (0), or all the others (1)."""
            ends = [_END if row else 1, _END if column else 1]
            return g("Slice", matrix, g.ints([row, column]), g.ints(ends), g.ints([2, 3]))

        def eliminate(step: str, going: str, matrix: str, log_determinant: str) -> list[str]:
            pivot = g("Add", part(matrix, 0, 0), g("Unsqueeze", g("Gather", idle, step, axis=3), last))
            update = g("Mul", part(matrix, 1, 0), g("Div", part(matrix, 0, 1), pivot))
            return [going, g("Sub", part(matrix, 1, 1), update), g("Add", log_determinant, g("Log", pivot))]

        body = g.graph(eliminate, [INT64, BOOL, DOUBLE, DOUBLE], [BOOL, DOUBLE, DOUBLE])
        start = [
            g("Size", places),
            g.constant(True, bool),
            gram,
            g.constant(np.zeros((*self._shape[:2], 1, 1)), np.float64),
        ]
        results = g.several("Loop", start, [g.name("distance"), g.name("log_determinant")], body=body)
        distance, log_determinant = (
            g.reshape(g("Cast", value, to=FLOAT), *self._shape[:2]) for value in results
        )
        count = g.reduce("Sum", seen, 2)
        normalisers = g.constant([self._normaliser(seen) for seen in range(self._shape[2] + 1)])
        normaliser = g("Gather", normalisers, g("Cast", count, to=INT64))
        log_root = g("Sub", g.constant(self._log_root[:, :, 0]), g("Mul", log_determinant, g.constant(0.5)))
        power = g("Mul", g("Add", count, g.constant(self._dof)), g.constant(0.5)) if self._dof else ""
        return self._log_density(g("Relu", distance), g("Add", log_root, normaliser), power)
