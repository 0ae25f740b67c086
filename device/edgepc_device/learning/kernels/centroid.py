"""Online Adaptation (Smits, Algorithms 6 and 7): a row goes down the circuit by the nearest centroids."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.derive import derive_unit
from edgepc_device.inference.kernels.evaluate import read_row
from edgepc_device.inference.kernels.flow import add_to_leaf, drop_glitches
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import Memory, Pointer
from edgepc_device.inference.kernels.predict import evaluate_row
from edgepc_device.inference.kernels.simd import at, start
from edgepc_device.inference.kernels.trust import score_row
from edgepc_device.learning.kernels import routes as R
from edgepc_device.learning.kernels.routes import first_centroid, gather_scope, pass_on

EMPTY_CLUSTER = 0.01  # the rows that an edge without any counts as, so that its weight stays above 0
UNSEEN, EVERY_EDGE = -1, -2  # in place of an edge: the row has no value in this scope; there are no clusters


class Table(NamedTuple):
    routes: Pointer
    sizes: Pointer
    centroids: Pointer
    point: Pointer  # scratch space for twice the features


@inline
def _distance(point: Pointer, centroid: Pointer, size: int) -> float:
    """Squared, over the features that the row has."""
    seen, total = at(point, size), np.float32(0)
    for position in range(size):
        offset = (point[position] - centroid[position]) * seen[position]
        total += offset * offset
    return float(total)


@inner
def _nearest_edge(m: Memory, branch: Pointer, table: Table, block: Pointer, route: Pointer, unit: int) -> int:
    edges, size = block[L.UNIT_STATS], route[R.SCOPE_SIZE]
    if size and not gather_scope(m, branch, table.routes, route, table.point):
        return UNSEEN
    sizes = at(table.sizes, route[R.SIZES] + unit * edges)
    centroid = at(table.centroids, first_centroid(block, route, unit, table.sizes))
    best, least = EVERY_EDGE, np.inf
    for edge in range(edges):
        if sizes[edge] > 0:
            distance, centroid = _distance(table.point, centroid, size), at(centroid, size)
            if distance < least:
                best, least = edge, distance
    return best


@inner
def _nearest_unit(m: Memory, branch: Pointer, table: Table, child: int) -> int:
    """Of a block with a centroid for each unit, or of a product of such blocks."""
    block = at(m.ints, branch[L.FIRST_BLOCK] + child * L.BLOCK_SIZE)
    factors = at(table.routes, table.routes[child * R.ROUTE_SIZE + R.CHILDREN])
    product, distances = block[L.KIND] == L.PRODUCT, at(m.singles, block[L.UNITS])  # The values are spent.
    for unit in range(block[L.WIDTH]):
        distances[unit] = 0
    best = UNSEEN
    for factor in range(block[L.FAN] if product else 1):
        route = at(table.routes, (factors[factor] if product else child) * R.ROUTE_SIZE)
        if gather_scope(m, branch, table.routes, route, table.point):
            best, size = 0, route[R.SCOPE_SIZE]
            for unit in range(block[L.WIDTH]):
                centroid = at(table.centroids, route[R.CENTROIDS] + unit * size)
                distances[unit] += _distance(table.point, centroid, size)
    for unit in range(block[L.WIDTH] if best == 0 else 0):
        if distances[unit] < distances[best]:
            best = unit
    return best


@inline
def _choose(m: Memory, branch: Pointer, table: Table, block: Pointer, route: Pointer, unit: int) -> int:
    if route[R.ANCHOR] == R.EDGE:
        return _nearest_edge(m, branch, table, block, route, unit)
    if route[R.ANCHOR] == R.NONE or block[L.KIND] == L.SUM:
        return EVERY_EDGE
    children = at(table.routes, route[R.CHILDREN])
    left, right = _nearest_unit(m, branch, table, children[0]), _nearest_unit(m, branch, table, children[1])
    if left == UNSEEN and right == UNSEEN:
        return UNSEEN
    sizes = at(table.sizes, route[R.SIZES] + unit * block[L.UNIT_STATS])
    best = max(left, 0) * block[L.RIGHT] + max(right, 0)
    for i in range(block[L.LEFT]):  # A side that is all missing takes the unit that is most common here.
        for j in range(block[L.RIGHT]):
            fits = (left < 0 or left == i) and (right < 0 or right == j)
            if fits and sizes[i * block[L.RIGHT] + j] > sizes[best]:
                best = i * block[L.RIGHT] + j
    return best


@inline
def _count(m: Memory, block: Pointer, unit: int, edge: int, sizes: Pointer, stats: Pointer) -> None:
    """Add a row to a cluster. The unit's weights follow the sizes from now on, whatever training gave."""
    edges = block[L.UNIT_STATS]
    own, counts = at(sizes, unit * edges), at(stats, block[L.STATS] + unit * edges)
    own[edge] += 1
    for other in range(edges):
        counts[other] = max(own[other], EMPTY_CLUSTER)
    derive_unit(m, block, unit, stats)


@inline
def _reach_all(m: Memory, block: Pointer, unit: int) -> None:
    links, reached = at(m.ints, block[L.LINKS]), at(m.singles, m.ints[L.FLOWS])
    if block[L.KIND] == L.EINSUM:
        for i in range(block[L.LEFT]):
            reached[links[0] + i] = 1
        for j in range(block[L.RIGHT]):
            reached[links[1] + j] = 1
    else:
        for child in range(block[L.FAN]):
            reached[links[child] + unit] = 1


@inline
def _descend(m: Memory, branch: Pointer, table: Table, label: int, stats: Pointer) -> None:
    """A unit's flow marks that the row has reached it, by however many parents. All are 0 afterwards."""
    reached = at(m.singles, m.ints[L.FLOWS])
    reached[m.ints[branch[L.ROOTS] + label]] = 1
    for index in range((branch[L.END_BLOCK] - branch[L.FIRST_BLOCK]) // L.BLOCK_SIZE - 1, -1, -1):
        block = at(m.ints, branch[L.FIRST_BLOCK] + index * L.BLOCK_SIZE)
        route = at(table.routes, index * R.ROUTE_SIZE)
        for unit in range(block[L.WIDTH]):
            if not reached[block[L.UNITS] + unit]:
                continue
            reached[block[L.UNITS] + unit] = 0
            if L.is_leaf(block[L.KIND]):
                add_to_leaf(m, block, unit, 1.0, stats)
                if route[R.ANCHOR] != R.NONE:
                    table.sizes[route[R.SIZES] + unit] += 1
                continue
            edge = _choose(m, branch, table, block, route, unit)
            if edge >= 0:
                _count(m, block, unit, edge, at(table.sizes, route[R.SIZES]), stats)
                pass_on(m, block, unit, edge, 1.0)
            elif edge == EVERY_EDGE:
                _reach_all(m, block, unit)


_DOUBLES, _CENTROIDS = types.float64[::1], types.Array(types.float32, 1, "C", readonly=True)


@kernel(
    types.boolean(
        *L.BUFFERS,
        types.int64[::1],
        _DOUBLES,
        _CENTROIDS,
        types.float32[::1],
        _DOUBLES,
        L.ROWS,
        types.intp[::1],
    ),
    allocates=False,
)
def learn(
    ints: Any,
    singles: Any,
    doubles: Any,
    routes: Any,
    sizes: Any,
    centroids: Any,
    point: Any,
    stats: Any,
    rows: Any,
    labels: Any,
) -> bool:
    """Score each row, then add it to the working copy. If one is invalid, learn none and return False."""
    m = L.memory(ints, singles, doubles)
    table = Table(start(routes), start(sizes), start(centroids), start(point))
    local = L.branch_at(m, m.ints[L.BRANCH_COUNT] - 1)
    for index in range(1, len(rows)):
        if not read_row(m, local, at(start(rows), index * rows.shape[1])):
            return False
    for index in range(len(rows)):
        if not evaluate_row(m, at(start(rows), index * rows.shape[1]), np.bool_(False), np.bool_(True)):
            return False
        score_row(m, labels[index], 1.0)
        drop_glitches(m, local)
        _descend(m, local, table, labels[index], start(stats))
    return True
