"""One walk down the circuit serves three queries. They differ in what a sum does with its flow.

MEAN splits it by the posterior, and DRAW sends it along one edge that is drawn from the posterior. MODE
first replaces every sum of the upward pass with a maximum, and then follows the edges that gave it.
"""

import math
from typing import Any

import numpy as np
from numba import types

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.fill_leaves import DRAW, MEAN, MODE, Tally, add_leaf, log_peak
from edgepc_device.inference.kernels.flow import edge_shares
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import Memory, Pointer
from edgepc_device.inference.kernels.predict import evaluate_row
from edgepc_device.inference.kernels.simd import at, short_loops, start
from edgepc_device.model.circuit import LARGEST_STANDARD

LEAST_FLOW = 1e-9  # Less would not show in a mean that comes from float32 parameters.
LARGEST_WARPED = math.asinh(LARGEST_STANDARD)  # A Student-t's tail would otherwise overflow in sinh.


@inner
def _settle(shares: Pointer, count: int, way: int, rng: Any) -> None:
    """Unless a mean is wanted, give the whole of some shares, which add up to 1, to one of them."""
    if way == MEAN:
        return
    chosen = 0
    for index in range(1, count):
        if shares[index] > shares[chosen]:
            chosen = index
    if way == DRAW:
        rest = rng.random()
        for index in range(count):
            rest -= shares[index]
            if rest < 0:
                chosen = index
                break
    for index in range(count):
        shares[index] = index == chosen


@inline
def _largest_edge(m: Memory, block: Pointer, unit: int) -> float:
    links, weights = at(m.ints, block[L.LINKS]), at(m.singles, block[L.PARAMETERS] + unit)
    width, best = block[L.WIDTH], -np.inf
    if block[L.KIND] == L.SUM:
        for child in range(block[L.FAN]):
            best = max(best, float(m.singles[links[child] + unit]) + weights[child * width])
        return best
    for j in range(block[L.RIGHT]):
        for i in range(block[L.LEFT]):
            pair = float(m.singles[links[0] + i]) + m.singles[links[1] + j]
            if pair > best:  # or no weight could make it the largest
                best = max(best, pair + math.log(weights[(j * block[L.LEFT] + i) * width]))
    return best


@inline
def _maximise(m: Memory, branch: Pointer) -> None:
    """The max-product pass, over the values of an evaluated branch."""
    m.doubles[L.EVALUATED] = False
    for record in range(branch[L.FIRST_BLOCK], branch[L.END_BLOCK], L.BLOCK_SIZE):
        block = at(m.ints, record)
        for unit in range(block[L.WIDTH]):
            value = 0.0
            if L.is_leaf(block[L.KIND]):
                value = log_peak(m, block, unit)
            elif L.has_weights(block[L.KIND]):
                value = _largest_edge(m, block, unit)
            else:
                for child in range(block[L.FAN]):
                    value += m.singles[m.ints[block[L.LINKS] + child] + unit]
            m.singles[block[L.UNITS] + unit] = value
    seen, scaling = at(m.singles, branch[L.PLANES] + L.SEEN * m.ints[L.STRIDE]), _scaling(m, branch, 0)
    unscale = 0.0  # Branches may scale a feature differently, and their peaks are compared.
    for feature in range(m.ints[L.FEATURES]):
        unscale += (1 - seen[feature]) * scaling[feature * L.SCALING_SIZE + L.LOG_SCALE]
    for label in range(m.ints[L.CLASSES]):
        if m.ints[branch[L.ROOTS] + label] >= 0:
            m.singles[m.ints[branch[L.ROOTS] + label]] -= unscale


@inline
def _scaling(m: Memory, branch: Pointer, feature: int) -> Pointer:
    return at(m.doubles, branch[L.SCALING] + L.SCALING_HEAD + feature * L.SCALING_SIZE)


@inline
def _root_shares(m: Memory, wanted: int, shares: Pointer) -> None:
    """(branches, classes): each root's posterior among those of the wanted class, which is -1 for all."""
    classes, peak, mass = m.ints[L.CLASSES], -np.inf, 0.0
    for index in range(m.ints[L.BRANCH_COUNT] * classes):
        branch, label = L.branch_at(m, index // classes), index % classes
        root, shares[index] = m.ints[branch[L.ROOTS] + label], -np.inf
        if branch[L.ACTIVE] and root >= 0 and (wanted < 0 or wanted == label):
            weight = m.doubles[branch[L.LOG_WEIGHTS] + label] + m.doubles[m.ints[L.LOG_PRIOR] + label]
            shares[index] = m.singles[root] + m.doubles[branch[L.SCALING] + L.JACOBIAN] + weight
            peak = max(peak, shares[index])
    for index in range(m.ints[L.BRANCH_COUNT] * classes):
        shares[index] = math.exp(shares[index] - peak)
        mass += shares[index]
    for index in range(m.ints[L.BRANCH_COUNT] * classes):
        shares[index] /= mass


@inline
def _descend(m: Memory, branch: Pointer, way: int, rng: Any, tally: Tally) -> None:
    """Pass the flows of the roots down to the leaves. All flows are 0 again afterwards."""
    flows = at(m.singles, m.ints[L.FLOWS])
    for record in range(branch[L.END_BLOCK] - L.BLOCK_SIZE, branch[L.FIRST_BLOCK] - 1, -L.BLOCK_SIZE):
        block = at(m.ints, record)
        links = at(m.ints, block[L.LINKS])
        for unit in range(block[L.WIDTH]):
            flow, flows[block[L.UNITS] + unit] = float(flows[block[L.UNITS] + unit]), 0
            if not flow >= LEAST_FLOW:
                continue
            if L.is_leaf(block[L.KIND]):
                add_leaf(m, block, unit, flow, branch[L.PLANES], way, rng, tally)
            elif block[L.KIND] == L.PRODUCT:
                for child in range(block[L.FAN]):
                    flows[links[child] + unit] += flow
            else:
                shares = edge_shares(m, block, unit)
                _settle(shares, block[L.UNIT_STATS], way, rng)
                for edge in range(block[L.UNIT_STATS]):
                    if block[L.KIND] == L.SUM:
                        flows[links[edge] + unit] += flow * shares[edge]
                    else:
                        flows[links[0] + edge // block[L.RIGHT]] += flow * shares[edge]
                        flows[links[1] + edge % block[L.RIGHT]] += flow * shares[edge]


@inline
def _restore(m: Memory, branch: Pointer, share: float, values: Pointer, out: Pointer) -> None:
    """Move a branch's part of the tally to `out`, in the units of the input."""
    warp = at(m.singles, branch[L.PLANES] + L.WARP * m.ints[L.STRIDE])
    for feature in range(m.ints[L.FEATURES]):
        value, entry = values[feature] / share, _scaling(m, branch, feature)
        if warp[feature]:
            value = math.sinh(min(max(value, -LARGEST_WARPED), LARGEST_WARPED))
        out[feature] += share * (value / entry[L.INVERSE_SCALE] + entry[L.CENTRE])
        values[feature] = 0


@inline
def _elect(m: Memory, tally: Tally, out: Pointer) -> None:
    """Move each category's most voted value from the tally to `out`."""
    for feature in range(m.ints[L.FEATURES]):
        most = 0.0
        for vote in range(tally.first_vote[feature], tally.first_vote[feature + 1]):
            if tally.votes[vote] > most:
                most, out[feature] = tally.votes[vote], vote - tally.first_vote[feature]
            tally.votes[vote] = 0


_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_INDICES = types.int64[::1]


@kernel(
    types.boolean(
        *L.BUFFERS,
        L.ROWS,
        _INDICES,
        types.intp,
        _GENERATOR,
        _INDICES,
        types.float64[::1],
        types.float64[:, ::1],
    )
)
def walk(
    ints: Any,
    singles: Any,
    doubles: Any,
    rows: Any,
    labels: Any,
    way: int,
    rng: Any,
    first_vote: Any,
    scratch: Any,
    out: Any,
) -> bool:
    """Add to `out` a value for each missing feature; for a count, the chance of success. False if invalid.

    `scratch` is zeros, for the tally's values and votes and for a share of each branch in each class.
    """
    short_loops()
    m = L.memory(ints, singles, doubles)
    features, classes, branches = m.ints[L.FEATURES], m.ints[L.CLASSES], m.ints[L.BRANCH_COUNT]
    tally = Tally(start(scratch), at(start(scratch), features), start(first_vote))
    shares = at(tally.votes, first_vote[features])
    for row in range(len(rows)):
        if not evaluate_row(m, at(start(rows), row * features), np.bool_(False), np.bool_(False)):
            return False
        for index in range(branches if way == MODE else 0):
            if L.branch_at(m, index)[L.ACTIVE]:
                _maximise(m, L.branch_at(m, index))
        _root_shares(m, labels[row], shares)
        _settle(shares, branches * classes, way, rng)
        for index in range(branches):
            branch, share = L.branch_at(m, index), 0.0
            for label in range(classes):
                if shares[index * classes + label] >= LEAST_FLOW:
                    share += shares[index * classes + label]
                    root = m.ints[branch[L.ROOTS] + label]
                    m.singles[m.ints[L.FLOWS] + root] = shares[index * classes + label]
            if share:
                _descend(m, branch, way, rng, tally)
                _restore(m, branch, share, tally.values, at(start(out), row * features))
        _elect(m, tally, at(start(out), row * features))
    return True
