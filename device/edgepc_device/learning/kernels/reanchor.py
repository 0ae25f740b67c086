"""Re-anchoring: clusters that fit a trained circuit, in place of those that initialised it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from edgepc_device.inference.engine import Engine
from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.evaluate import evaluate_branch, read_row
from edgepc_device.inference.kernels.flow import LEAST_FLOW, drop_glitches, edge_shares
from edgepc_device.inference.kernels.jit import inline, kernel
from edgepc_device.inference.kernels.layout import Pointer
from edgepc_device.inference.kernels.simd import at, start
from edgepc_device.learning.kernels import routes as R
from edgepc_device.learning.kernels.routes import first_centroid, gather_scope, pass_on, routes_of
from edgepc_device.model.circuit import Anchor, Circuit, Floats, Ints, Kind
from edgepc_device.model.model import Model

LEAST_CLUSTER = 0.05  # An edge with fewer rows gets no centroid. Most edges of an einsum have far fewer.
_LEAST_SHARE = 1e-8  # A row with less of a cluster's mass would not show in its float32 centroid.
_ROWS_AT_ONCE = 1000


def reanchored(model: Model, rows: NDArray[Any], labels: Ints) -> Model:
    """The same trained model, with the mass and mean of the rows that flow along each edge as clusters."""
    engine, circuit = Engine(model), model.factory.circuit
    anchor = np.where(circuit.kind == Kind.PRODUCT, Anchor.NONE, Anchor.EDGE).astype(np.int8)
    circuit = replace(circuit, anchor=anchor)
    # The first pass finds the edges that have rows, so that the second needs memory for those alone.
    circuit = replace(circuit, sizes=np.zeros(circuit.size_start[-1]))
    mass, _ = _tally(engine, circuit, rows, labels)
    circuit = replace(circuit, sizes=np.where(mass < LEAST_CLUSTER, 0, mass))
    _, centroids = _tally(engine, circuit, rows, labels)
    return replace(model, branches=(replace(model.factory, circuit=replace(circuit, centroids=centroids)),))


def _tally(
    engine: Engine, circuit: Circuit, rows: NDArray[Any], labels: Ints
) -> tuple[Floats, NDArray[np.float32]]:
    """The flow along every edge, and the mean row of each edge that has a size."""
    mass, sums = np.zeros(len(circuit.sizes)), np.zeros((2, circuit.centroid_start[-1]))
    routes, point = routes_of(circuit), np.zeros(2 * len(circuit.inputs), np.float32)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        chunk = np.ascontiguousarray(rows[part], np.float64), labels[part].astype(np.intp)
        tally(*engine.buffers, routes, circuit.sizes, point, mass, sums, *chunk)
    total, seen = sums[0], np.subtract(1, sums[1], dtype=np.float32)
    return mass, np.divide(total, seen, out=np.zeros_like(seen), where=seen > 1e-5)


@inline
def _add_point(
    point: Pointer, size: int, share: float, complete: bool, total: Pointer, lacking: Pointer
) -> None:
    for position in range(size):
        total[position] += share * point[position]
    for position in range(0 if complete else size):
        lacking[position] += share * (1 - point[size + position])


_DOUBLES, _SUMS = types.float64[::1], types.float64[:, ::1]


@kernel(
    types.void(
        *L.BUFFERS, types.int64[::1], _DOUBLES, types.float32[::1], _DOUBLES, _SUMS, L.ROWS, types.intp[::1]
    )
)
def tally(
    ints: Any,
    singles: Any,
    doubles: Any,
    routes: Any,
    sizes: Any,
    point: Any,
    mass: Any,
    sums: Any,
    rows: Any,
    labels: Any,
) -> None:
    """Add valid rows' flows to `mass`.

    For each entry of a centroid, `sums` gets the rows' values, and below that their missing values, both
    weighted by each row's share of the cluster.
    """
    m = L.memory(ints, singles, doubles)
    branch, flows = L.branch_at(m, 0), at(m.singles, m.ints[L.FLOWS])
    for row in range(len(rows)):
        read_row(m, branch, at(start(rows), row * rows.shape[1]))
        drop_glitches(m, branch)
        evaluate_branch(m, branch)
        complete = m.doubles[branch[L.SCALING] + L.MISSING] == 0
        flows[m.ints[branch[L.ROOTS] + labels[row]]] = 1
        for index in range((branch[L.END_BLOCK] - branch[L.FIRST_BLOCK]) // L.BLOCK_SIZE - 1, -1, -1):
            block = at(m.ints, branch[L.FIRST_BLOCK] + index * L.BLOCK_SIZE)
            route = at(start(routes), index * R.ROUTE_SIZE)
            for unit in range(block[L.WIDTH]):
                flow, flows[block[L.UNITS] + unit] = float(flows[block[L.UNITS] + unit]), 0
                if not flow >= LEAST_FLOW:
                    continue
                if L.is_leaf(block[L.KIND]):
                    mass[route[R.SIZES] + unit] += flow
                elif block[L.KIND] == L.PRODUCT:
                    for child in range(block[L.FAN]):
                        pass_on(m, block, unit, child, flow)
                else:
                    gather_scope(m, branch, start(routes), route, start(point))
                    shares, first = edge_shares(m, block, unit), route[R.SIZES] + unit * block[L.UNIT_STATS]
                    total, size = (
                        at(start(sums), first_centroid(block, route, unit, start(sizes))),
                        route[R.SCOPE_SIZE],
                    )
                    for edge in range(block[L.UNIT_STATS]):
                        mass[first + edge] += flow * shares[edge]
                        pass_on(m, block, unit, edge, flow * shares[edge])
                        if sizes[first + edge] > 0:
                            share = flow * shares[edge] / sizes[first + edge]
                            if share > _LEAST_SHARE:
                                _add_point(
                                    start(point), size, share, complete, total, at(total, sums.shape[1])
                                )
                            total = at(total, size)
