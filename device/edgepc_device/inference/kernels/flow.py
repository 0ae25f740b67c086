"""The downward pass: route a row by the circuit's own posterior, and add it to the statistics."""

import math
from typing import Any

import numpy as np
from numba import types

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.derive import derive_unit, inverse_of, invert, publish, ridge_step
from edgepc_device.inference.kernels.evaluate import evaluate_branch, exponentiate, gather, read_row
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import Memory, Pointer, padded
from edgepc_device.inference.kernels.predict import evaluate_row, is_evaluated
from edgepc_device.inference.kernels.simd import (
    HALF,
    LANES,
    add_scaled,
    at,
    load_doubles,
    short_loops,
    splat_double,
    start,
    store_doubles,
)
from edgepc_device.inference.kernels.trust import score_row
from edgepc_device.model.circuit import TINY

# A unit with less of a row's flow is not updated. Most have far less, and each update costs a derivation.
LEAST_FLOW = 1e-3


@inner
def drop_glitches(m: Memory, branch: Pointer) -> bool:
    """Mark values past their limit as missing in a branch's planes. True if there were any."""
    short_loops()
    values, stride, dropped = at(m.singles, branch[L.PLANES]), m.ints[L.STRIDE], 0
    for feature in range(m.ints[L.FEATURES]):
        if abs(values[feature]) > values[L.LIMIT * stride + feature]:
            values[feature] = values[L.SEEN * stride + feature] = 0
            dropped += 1
    m.doubles[branch[L.SCALING] + L.MISSING] += dropped
    return dropped > 0


@inline
def _fill_missing(m: Memory, block: Pointer, unit: int, moments: Pointer, missing: int, flow: float) -> None:
    """Give missing features their conditional mean, and add their conditional covariance to the moments."""
    short_loops()
    size, rows, inverse = block[L.FAN], padded(block[L.FAN]), inverse_of(m, block, unit)
    absent, stride = at(m.ints, m.ints[L.SCRATCH_INTS]), m.ints[L.SCRATCH_STRIDE]
    row = at(m.doubles, m.ints[L.SCRATCH_DOUBLES])
    offset, gradient, covariance = at(row, stride), at(row, 2 * stride), at(row, 3 * stride)
    for a in range(missing):
        row[absent[a]] -= offset[absent[a]]
        offset[absent[a]] = 0.0
    for a in range(missing):
        line, gradient[a] = at(inverse, absent[a] * rows), 0.0
        for position in range(size):
            gradient[a] += line[position] * offset[position]
        for b in range(missing):
            covariance[a * missing + b] = line[absent[b]]
    invert(covariance, missing, missing, TINY)
    share = flow / (moments[0] + m.doubles[block[L.PRIOR]] + TINY)
    for a in range(missing):
        products = at(moments, 1 + size + absent[a] * (absent[a] + 1) // 2)
        for b in range(missing):
            row[absent[a]] -= covariance[a * missing + b] * gradient[b]
        for b in range(a + 1):
            products[absent[b]] += share * covariance[a * missing + b]


@inner
def _rank_one(inverse: Pointer, size: int, offset: Pointer, weight: float, image: Pointer) -> None:
    """Sherman and Morrison: the inverse and log det after adding `weight * offset offset'`."""
    rows, growth = padded(size), 1.0
    for column in range(0, size, LANES):
        left = right = splat_double(0)
        for row in range(size):
            line, factor = at(inverse, row * rows + column), splat_double(offset[row])
            left += factor * load_doubles(line, 0)
            right += factor * load_doubles(line, HALF)
        store_doubles(image, column, left)
        store_doubles(image, column + HALF, right)
    for row in range(size):
        growth += weight * offset[row] * image[row]
    for column in range(0, size, LANES):
        left = load_doubles(image, column) * splat_double(weight / growth)
        right = load_doubles(image, column + HALF) * splat_double(weight / growth)
        for row in range(size):
            line, factor = at(inverse, row * rows + column), splat_double(image[row])
            store_doubles(line, 0, load_doubles(line, 0) - factor * left)
            store_doubles(line, HALF, load_doubles(line, HALF) - factor * right)
    inverse[size * rows] += math.log(growth)


@inline
def _add_multivariate(m: Memory, block: Pointer, unit: int, flow: float, stats: Pointer) -> None:
    short_loops()
    size, missing, stride = block[L.FAN], gather(m, block), m.ints[L.SCRATCH_STRIDE]
    if missing == size:
        return
    moments, values = (
        at(stats, block[L.STATS] + unit * block[L.UNIT_STATS]),
        at(m.singles, m.ints[L.SCRATCH_SINGLES]),
    )
    row, count = at(m.doubles, m.ints[L.SCRATCH_DOUBLES]), moments[0]
    offset, mass = at(row, stride), count + m.doubles[block[L.PRIOR]] + TINY
    for position in range(size):
        row[position] = values[position]
        offset[position] = values[position] - moments[1 + position] / (count + TINY)
    if missing:
        _fill_missing(m, block, unit, moments, missing, flow)
    moments[0] += flow
    for a in range(size):
        moments[1 + a] += flow * row[a]
        add_scaled(at(moments, 1 + size + a * (a + 1) // 2), row, flow * row[a], a + 1)
    if missing or mass + flow >= 2 * ridge_step(mass):
        derive_unit(m, block, unit, stats)
    else:
        _rank_one(
            inverse_of(m, block, unit), size, offset, flow * count / (count + flow), at(row, 2 * stride)
        )
        publish(m, block, unit, moments)


@inner
def add_to_leaf(m: Memory, block: Pointer, unit: int, flow: float, stats: Pointer) -> None:
    """Add the row in the planes to one unit of a leaf in the local branch, and update its parameters."""
    short_loops()
    kind, links, stride = block[L.KIND], at(m.ints, block[L.LINKS]), m.ints[L.STRIDE]
    if kind == L.MULTIVARIATE:
        _add_multivariate(m, block, unit, flow, stats)
        return
    own = at(stats, block[L.STATS] + unit * block[L.UNIT_STATS])
    for position in range(block[L.FAN]):
        feature = at(m.singles, links[position])
        value, weight = float(feature[L.VALUE]), flow * feature[L.SEEN * stride]
        if kind == L.CATEGORICAL:
            own[int(value)] += weight
            own = at(own, int(feature[L.SIZE * stride]))
        else:
            own[0] += weight
            own[1] += weight * value
            if kind == L.GAUSSIAN:
                own[2] += weight * value * value
            own = at(own, 3 if kind == L.GAUSSIAN else 2)
    derive_unit(m, block, unit, stats)


@inner
def edge_shares(m: Memory, block: Pointer, unit: int) -> Pointer:
    """The posterior over a sum or einsum unit's edges, in scratch space, ordered like its statistics."""
    short_loops()
    links, width, edges = at(m.ints, block[L.LINKS]), block[L.WIDTH], block[L.UNIT_STATS]
    weights, shares = at(m.singles, block[L.PARAMETERS] + unit), at(m.doubles, m.ints[L.SCRATCH_DOUBLES])
    if block[L.KIND] == L.SUM:
        peak = -np.inf
        for child in range(edges):
            shares[child] = float(m.singles[links[child] + unit]) + weights[child * width]
            peak = max(peak, shares[child])
        for child in range(edges):
            shares[child] = math.exp(shares[child] - peak)
    else:
        left = at(m.singles, m.ints[L.SCRATCH_SINGLES])
        right = at(left, m.ints[L.SCRATCH_STRIDE])
        exponentiate(at(m.singles, links[0]), block[L.LEFT], left)
        exponentiate(at(m.singles, links[1]), block[L.RIGHT], right)
        for i in range(block[L.LEFT]):
            for j in range(block[L.RIGHT]):
                weight = float(weights[(j * block[L.LEFT] + i) * width])
                shares[i * block[L.RIGHT] + j] = weight * left[i] * right[j]
    mass = 0.0
    for edge in range(edges):
        mass += shares[edge]
    for edge in range(edges):
        shares[edge] /= mass
    return shares


@inline
def _add_to_edges(m: Memory, block: Pointer, unit: int, flow: float, worth: float, stats: Pointer) -> None:
    short_loops()
    links, flows, shares = (
        at(m.ints, block[L.LINKS]),
        at(m.singles, m.ints[L.FLOWS]),
        edge_shares(m, block, unit),
    )
    counts = at(stats, block[L.STATS] + unit * block[L.UNIT_STATS])
    for edge in range(block[L.UNIT_STATS]):
        counts[edge] += worth * flow * shares[edge]
    if block[L.KIND] == L.SUM:
        for child in range(block[L.FAN]):
            flows[links[child] + unit] += flow * shares[child]
    else:
        for i in range(block[L.LEFT]):
            for j in range(block[L.RIGHT]):
                passed = flow * shares[i * block[L.RIGHT] + j]
                flows[links[0] + i] += passed
                flows[links[1] + j] += passed
    derive_unit(m, block, unit, stats)


@inline
def _descend(m: Memory, branch: Pointer, label: int, worth: float, stats: Pointer) -> None:
    """Pass a flow of 1 down from a class's root. All flows are 0 again afterwards."""
    short_loops()
    flows = at(m.singles, m.ints[L.FLOWS])
    flows[m.ints[branch[L.ROOTS] + label]] = 1
    for record in range(branch[L.END_BLOCK] - L.BLOCK_SIZE, branch[L.FIRST_BLOCK] - 1, -L.BLOCK_SIZE):
        block = at(m.ints, record)
        for unit in range(block[L.WIDTH]):
            flow, flows[block[L.UNITS] + unit] = float(flows[block[L.UNITS] + unit]), 0
            if not flow >= LEAST_FLOW:
                continue
            if L.is_leaf(block[L.KIND]):
                add_to_leaf(m, block, unit, flow * worth, stats)
            elif L.has_weights(block[L.KIND]):
                _add_to_edges(m, block, unit, flow, worth, stats)
            else:
                for child in range(block[L.FAN]):
                    flows[m.ints[block[L.LINKS] + child] + unit] += flow


@kernel(
    types.boolean(*L.BUFFERS, types.float64[::1], L.ROWS, types.intp[::1], types.float64), allocates=False
)
def learn(ints: Any, singles: Any, doubles: Any, stats: Any, rows: Any, labels: Any, worth: float) -> bool:
    """Score each row, then add it to the local branch. If one is invalid, learn none and return False."""
    short_loops()
    m = L.memory(ints, singles, doubles)
    local = L.branch_at(m, m.ints[L.BRANCH_COUNT] - 1)
    for index in range(1, len(rows)):
        if not read_row(m, local, at(start(rows), index * rows.shape[1])):
            return False
    for index in range(len(rows)):
        row = at(start(rows), index * rows.shape[1])
        if not is_evaluated(m, row) and not evaluate_row(m, row, np.bool_(False), np.bool_(True)):
            return False
        score_row(m, labels[index], worth)
        if drop_glitches(m, local):
            evaluate_branch(m, local)
        _descend(m, local, labels[index], worth, start(stats))
    return True
