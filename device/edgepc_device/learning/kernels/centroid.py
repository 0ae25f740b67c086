"""Online Adaptation (Smits, Algorithms 6 and 7): a row goes down the circuit by the nearest centroids."""

from typing import Any

import numpy as np
from numba import types

from edgepc_device.inference.kernels.derive import derive_unit
from edgepc_device.inference.kernels.descent import descend, pass_on
from edgepc_device.inference.kernels.flow import add_to_leaf
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import (
    EINSUM,
    LABELS,
    MEMORY,
    PRODUCT,
    ROWS,
    SUM,
    Block,
    Memory,
    has_weights,
    is_leaf,
    last_branch,
    stats_of,
)
from edgepc_device.inference.kernels.predict import are_valid, evaluate_for_learning
from edgepc_device.inference.kernels.read import drop_glitches
from edgepc_device.inference.kernels.simd import LANES, Pointer, Vector, at, load, row_of, splat, total
from edgepc_device.inference.kernels.trust import score_row
from edgepc_device.learning.kernels.routes import (
    EDGE_ANCHOR,
    NO_ANCHOR,
    ROUTES,
    Routes,
    first_centroid,
    gather_scope,
)

EMPTY_CLUSTER = 0.01  # the rows that an edge without any counts as, so that its weight stays above 0

# In place of an edge or a unit.
UNSEEN = -1  # The row has no value in this scope.
EVERY_EDGE = -2  # There are no clusters to choose from.


@inline
def _squares(routes: Routes, centroid: Pointer, first: int) -> Vector:
    offset = (load(routes.point, first) - load(centroid, first)) * load(routes.mask, first)
    return offset * offset


@inline
def _distance(routes: Routes, centroid: Pointer, size: int) -> float:
    """Squared, from the gathered point, over the features that the row has."""
    even = odd = splat(0)  # Two sums, so that no addition waits for the one before.
    done = 0
    while done + 2 * LANES <= size:
        even += _squares(routes, centroid, done)
        odd += _squares(routes, centroid, done + LANES)
        done += 2 * LANES
    if done + LANES <= size:
        even += _squares(routes, centroid, done)
        done += LANES
    distance = total(even + odd)
    for position in range(done, size):
        offset = (routes.point[position] - centroid[position]) * routes.mask[position]
        distance += offset * offset
    return distance


@inner
def _nearest_edge(memory: Memory, routes: Routes, block: Block, unit: int) -> int:
    route = routes.blocks[block.index]
    if route.scope_size and not gather_scope(memory, last_branch(memory).transform, routes, route):
        return UNSEEN
    sizes = at(routes.sizes, route.first_size + unit * block.unit_stats)
    centroid = at(routes.centroids, first_centroid(routes, block, unit))
    best = EVERY_EDGE
    least = np.inf
    for edge in range(block.unit_stats):
        if sizes[edge] > 0:
            distance = _distance(routes, centroid, route.scope_size)
            centroid = at(centroid, route.scope_size)
            if distance < least:
                best = edge
                least = distance
    return best


@inner
def _nearest_unit(memory: Memory, routes: Routes, index: int) -> int:
    """Of a block with a centroid for each unit, or of a product of such blocks."""
    branch = last_branch(memory)
    block = branch.blocks[index]
    is_product = block.kind == PRODUCT
    distances = memory.left
    for unit in range(block.width):
        distances[unit] = 0
    any_seen = False
    for factor in range(block.fan if is_product else 1):
        route = routes.blocks[routes.blocks[index].children[factor] if is_product else index]
        if gather_scope(memory, branch.transform, routes, route):
            any_seen = True
            for unit in range(block.width):
                centroid = at(routes.centroids, route.first_centroid + unit * route.scope_size)
                distances[unit] += _distance(routes, centroid, route.scope_size)
    if not any_seen:
        return UNSEEN
    best = 0
    for unit in range(1, block.width):
        if distances[unit] < distances[best]:
            best = unit
    return best


@inline
def _nearest_pair(memory: Memory, routes: Routes, block: Block, unit: int) -> int:
    """An einsum's edge to the nearest unit of each child. A side that is all missing takes the commonest."""
    route = routes.blocks[block.index]
    nearest_left = _nearest_unit(memory, routes, route.children[0])
    nearest_right = _nearest_unit(memory, routes, route.children[1])
    if nearest_left == UNSEEN and nearest_right == UNSEEN:
        return UNSEEN
    sizes = at(routes.sizes, route.first_size + unit * block.unit_stats)
    best = max(nearest_left, 0) * block.right + max(nearest_right, 0)
    for left in range(block.left):
        for right in range(block.right):
            edge = left * block.right + right
            fits_left = nearest_left in (left, UNSEEN)
            fits_right = nearest_right in (right, UNSEEN)
            if fits_left and fits_right and sizes[edge] > sizes[best]:
                best = edge
    return best


@inline
def _choose(memory: Memory, routes: Routes, block: Block, unit: int) -> int:
    anchor = routes.blocks[block.index].anchor
    if anchor == EDGE_ANCHOR:
        return _nearest_edge(memory, routes, block, unit)
    if anchor == NO_ANCHOR or block.kind == SUM:
        return EVERY_EDGE
    return _nearest_pair(memory, routes, block, unit)


@inline
def _count(memory: Memory, routes: Routes, block: Block, unit: int, edge: int) -> None:
    """Add a row to a cluster. The unit's weights follow the sizes from now on, whatever training gave."""
    sizes = at(routes.sizes, routes.blocks[block.index].first_size + unit * block.unit_stats)
    sizes[edge] += 1
    counts = stats_of(block, unit)
    for other in range(block.unit_stats):
        counts[other] = max(sizes[other], EMPTY_CLUSTER)
    derive_unit(memory, block, unit)


@inline
def _reach_all(memory: Memory, block: Block, unit: int) -> None:
    if block.kind == EINSUM:
        for left in range(block.left):
            memory.flows[block.links[0] + left] = 1
        for right in range(block.right):
            memory.flows[block.links[1] + right] = 1
    else:
        for child in range(block.fan):
            pass_on(memory, block, unit, child, 1.0)


@inline
def _add_by_centroid(memory: Memory, block: Block, unit: int, flow: float, routes: Routes) -> None:
    """A flow only marks that the row has reached a unit. It counts once, by however many parents."""
    if is_leaf(block):
        add_to_leaf(memory, block, unit, 1.0)
        route = routes.blocks[block.index]
        if route.anchor != NO_ANCHOR:
            routes.sizes[route.first_size + unit] += 1
    elif has_weights(block):
        edge = _choose(memory, routes, block, unit)
        if edge == EVERY_EDGE:
            _reach_all(memory, block, unit)
        elif edge != UNSEEN:
            _count(memory, routes, block, unit, edge)
            pass_on(memory, block, unit, edge, 1.0)


@kernel(types.boolean(MEMORY, ROUTES, ROWS, LABELS), allocates=False)
def learn(memory: Memory, routes: Routes, rows: Any, labels: Any) -> bool:
    """Score each row, then add it to the working copy. If one is invalid, learn none and return False."""
    local = last_branch(memory)
    if not are_valid(memory, row_of(rows, 1), rows.shape[0] - 1):  # The first is checked in passing.
        return False
    for index in range(rows.shape[0]):
        if not evaluate_for_learning(memory, row_of(rows, index)):
            return False
        score_row(memory, labels[index], 1.0)
        drop_glitches(memory, local.transform)
        memory.flows[local.roots[labels[index]]] = 1
        descend(memory, local, 1.0, _add_by_centroid, routes)
    return True
