"""How many rows flow along each edge of a circuit, and their mean."""

from typing import Any, NamedTuple

from numba import types

from edgepc_device.inference.kernels.descent import descend, edge_shares, share_out
from edgepc_device.inference.kernels.evaluate import evaluate_branch
from edgepc_device.inference.kernels.flow import LEAST_FLOW
from edgepc_device.inference.kernels.jit import inline, kernel
from edgepc_device.inference.kernels.layout import LABELS, MEMORY, ROWS, Block, Memory, has_weights, is_leaf
from edgepc_device.inference.kernels.read import drop_glitches, read_row
from edgepc_device.inference.kernels.simd import (
    HALF,
    Pointer,
    at,
    load_doubles,
    load_rounded,
    row_of,
    splat_double,
    start,
    store,
    widened,
)
from edgepc_device.learning.kernels.routes import ROUTES, Routes, first_centroid, gather_scope

_LEAST_SHARE = 1e-8  # A row with less of a cluster's mass would not show in its float32 centroid.


class Tally(NamedTuple):
    routes: Routes
    mass: Pointer  # like the circuit's sizes
    sums: Pointer  # like its centroids: the rows' values, each weighted by its share of the cluster
    lacking: Pointer  # the same for 1 where a value is missing


@inline
def _add_point(tally: Tally, first: int, size: int, share: float, complete: bool) -> None:
    sums = at(tally.sums, first)
    point = tally.routes.point
    done = 0
    while done + HALF <= size:
        store(sums, done, load_doubles(sums, done) + splat_double(share) * widened(load_rounded(point, done)))
        done += HALF
    for position in range(done, size):
        sums[position] += share * point[position]
    if not complete:
        for position in range(size):
            tally.lacking[first + position] += share * (1 - tally.routes.mask[position])


@inline
def _add_to_edges(memory: Memory, block: Block, unit: int, flow: float, tally: Tally) -> None:
    route = tally.routes.blocks[block.index]
    transform = memory.branches[0].transform
    gather_scope(memory, transform, tally.routes, route)
    shares = edge_shares(memory, block, unit)
    share_out(memory, block, unit, flow, shares)
    first_size = route.first_size + unit * block.unit_stats
    centroid = first_centroid(tally.routes, block, unit)
    for edge in range(block.unit_stats):
        tally.mass[first_size + edge] += flow * shares[edge]
        size = tally.routes.sizes[first_size + edge]
        if size > 0:
            share = flow * shares[edge] / size
            if share > _LEAST_SHARE:
                _add_point(tally, centroid, route.scope_size, share, transform.missing == 0)
            centroid += route.scope_size


@inline
def _add_to_tally(memory: Memory, block: Block, unit: int, flow: float, tally: Tally) -> None:
    if is_leaf(block):
        tally.mass[tally.routes.blocks[block.index].first_size + unit] += flow
    elif has_weights(block):
        _add_to_edges(memory, block, unit, flow, tally)


_DOUBLES = types.float64[::1]


@kernel(types.void(MEMORY, ROUTES, ROWS, LABELS, _DOUBLES, _DOUBLES, _DOUBLES), allocates=False)
def tally_edges(
    memory: Memory, routes: Routes, rows: Any, labels: Any, mass: Any, sums: Any, lacking: Any
) -> None:
    """Add valid rows to a `Tally`, by their flows in the factory branch. Only edges with a size get sums."""
    tally = Tally(routes, start(mass), start(sums), start(lacking))
    branch = memory.branches[0]
    for index in range(rows.shape[0]):
        read_row(memory, row_of(rows, index))
        drop_glitches(memory, branch.transform)
        evaluate_branch(memory, branch)
        memory.flows[branch.roots[labels[index]]] = 1
        descend(memory, branch, LEAST_FLOW, _add_to_tally, tally)
