"""The records that tell a kernel where a circuit keeps its clusters."""

from __future__ import annotations

import numpy as np

from edgepc_device.inference.kernels.arena import Arena, addresses
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Block, Memory, Transform
from edgepc_device.inference.kernels.records import Address, Doubles, Indices, Record, RecordType, Singles
from edgepc_device.model.circuit import Anchor, Circuit, Kind, starts

NO_ANCHOR = int(Anchor.NONE)
EDGE_ANCHOR = int(Anchor.EDGE)


class Route(Record):
    """The clusters of one block."""

    anchor: int
    first_size: int
    first_centroid: int
    scope_size: int  # 0 if the block has no centroids
    scope: Indices  # features
    children: Indices  # blocks


class Routes(Record):
    blocks: Route
    sizes: Doubles  # the circuit's own
    centroids: Singles  # likewise
    point: Singles  # scratch space, by a block's features
    mask: Singles


ROUTES = RecordType(Routes)


def routes_of(circuit: Circuit) -> Address:
    arena = Arena()
    has_centroids = circuit.centroid_count > 0
    scopes = [circuit.scope(block) for block in np.flatnonzero(has_centroids).tolist()]
    features = arena.put(np.concatenate([np.zeros(0, np.int32), *scopes]), np.int32)
    blocks = arena.records(Route, len(circuit))
    blocks["anchor"] = circuit.anchor
    blocks["first_size"] = circuit.size_start[:-1]
    blocks["first_centroid"] = circuit.centroid_start[:-1]
    blocks["scope_size"][has_centroids] = [len(scope) for scope in scopes]
    blocks["scope"] = addresses(features, starts(blocks["scope_size"])[:-1], np.int32)
    blocks["children"] = addresses(arena.put(circuit.links, np.int32), circuit.link_start[:-1], np.int32)
    routes = arena.records(Routes, 1)
    routes["blocks"] = blocks.ctypes.data
    routes["sizes"] = arena.borrow(circuit.sizes, np.float64)
    routes["centroids"] = arena.borrow(circuit.centroids, np.float32)
    routes["point"] = arena.reserve(len(circuit.inputs), np.float32)
    routes["mask"] = arena.reserve(len(circuit.inputs), np.float32)
    return Address.of(routes, ROUTES, arena.buffers)


def can_route(circuit: Circuit) -> bool:
    """Whether a circuit kept a clustering, and einsums that route by their children's units can do so."""
    links = circuit.link_lists
    for block in np.flatnonzero((circuit.kind == Kind.EINSUM) & (circuit.anchor == Anchor.UNIT)):
        for child in links[block]:
            factors = links[child] if circuit.kind[child] == Kind.PRODUCT else [child]
            if (circuit.anchor[factors] != Anchor.UNIT).any():
                return False
    return bool(circuit.anchor.any())


@inner
def gather_scope(memory: Memory, transform: Transform, routes: Routes, route: Route) -> bool:
    """Copy a block's part of the row to `point` and `mask`. False if all of it is missing."""
    any_seen = False
    for position in range(route.scope_size):
        place = transform.first + route.scope[position]
        seen = memory.seen[place]
        routes.point[position] = memory.values[place]
        routes.mask[position] = seen
        any_seen |= seen != 0
    return any_seen


@inline
def first_centroid(routes: Routes, block: Block, unit: int) -> int:
    """Where the centroids of one unit's edges start. Only an edge with rows has one."""
    route = routes.blocks[block.index]
    earlier = 0
    for edge in range(unit * block.unit_stats):
        earlier += routes.sizes[route.first_size + edge] > 0
    return route.first_centroid + earlier * route.scope_size
