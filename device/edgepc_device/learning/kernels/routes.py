"""The table that tells a kernel where a circuit keeps its clusters."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Memory, Pointer
from edgepc_device.inference.kernels.simd import at
from edgepc_device.model.circuit import Anchor, Circuit, Kind, starts

NONE, EDGE, UNIT = map(int, Anchor)

# The table starts with one such record for each block.
(
    ANCHOR,
    SIZES,  # in the circuit's `sizes`
    CENTROIDS,  # in the circuit's `centroids`
    SCOPE,  # in the table: the features, if the block has centroids
    SCOPE_SIZE,
    CHILDREN,  # in the table: an inner block's children
    ROUTE_SIZE,
) = range(7)


def routes_of(circuit: Circuit) -> NDArray[np.int64]:
    scopes = [circuit.scope(block) for block in np.flatnonzero(circuit.centroid_count).tolist()]
    records = np.zeros((len(circuit), ROUTE_SIZE), np.int64)
    records[:, ANCHOR] = circuit.anchor
    records[:, SIZES], records[:, CENTROIDS] = circuit.size_start[:-1], circuit.centroid_start[:-1]
    records[circuit.centroid_count > 0, SCOPE_SIZE] = list(map(len, scopes))
    records[:, CHILDREN] = records.size + circuit.link_start[:-1]
    records[:, SCOPE] = records.size + len(circuit.links) + starts(records[:, SCOPE_SIZE])[:-1]
    return np.concatenate([records.ravel(), circuit.links, *scopes])


def can_route(circuit: Circuit) -> bool:
    """Whether a circuit kept a clustering, and einsums that route by their children's units can do so."""
    anchor, kind, links = circuit.anchor, circuit.kind, circuit.link_lists
    for block in np.flatnonzero((kind == Kind.EINSUM) & (anchor == Anchor.UNIT)):
        for child in links[block]:
            if (anchor[links[child] if kind[child] == Kind.PRODUCT else child] != Anchor.UNIT).any():
                return False
    return bool(anchor.any())


@inner
def gather_scope(m: Memory, branch: Pointer, routes: Pointer, route: Pointer, point: Pointer) -> bool:
    """Copy a block's part of the row to `point`, followed by its mask. False if all of it is missing."""
    values, scope, size = at(m.singles, branch[L.PLANES]), at(routes, route[SCOPE]), route[SCOPE_SIZE]
    seen, count = at(values, L.SEEN * m.ints[L.STRIDE]), np.float32(0)
    for position in range(size):
        point[position], point[size + position] = values[scope[position]], seen[scope[position]]
        count += point[size + position]
    return bool(count > 0)


@inner
def first_centroid(block: Pointer, route: Pointer, unit: int, sizes: Pointer) -> int:
    """Where the centroids of one unit's edges start. Only an edge with rows has one."""
    own, before = at(sizes, route[SIZES]), 0
    for edge in range(unit * block[L.UNIT_STATS]):
        before += own[edge] > 0
    return route[CENTROIDS] + before * route[SCOPE_SIZE]


@inline
def pass_on(m: Memory, block: Pointer, unit: int, edge: int, flow: float) -> None:
    """Add to the flow of the units at the end of one edge. A product has an edge to each child."""
    links, flows = at(m.ints, block[L.LINKS]), at(m.singles, m.ints[L.FLOWS])
    if block[L.KIND] == L.EINSUM:
        flows[links[0] + edge // block[L.RIGHT]] += flow
        flows[links[1] + edge % block[L.RIGHT]] += flow
    else:
        flows[links[edge] + unit] += flow
