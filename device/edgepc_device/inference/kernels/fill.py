"""One descent serves three queries. They differ in what a sum does with its flow.

MEAN splits it by the posterior, and DRAW sends it along one edge that is drawn from the posterior. MODE
first replaces every sum of the upward pass with a maximum, and then follows the edges that gave it.
"""

import math
from typing import Any

import numpy as np
from numba import types

from edgepc_device.inference.kernels.descent import (
    descend,
    edge_shares,
    normalise,
    relative_to_largest,
    share_out,
)
from edgepc_device.inference.kernels.fill_leaves import DRAW, MEAN, MODE, Filling, add_leaf, log_peak
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import (
    ANSWERS,
    LABELS,
    MEMORY,
    NO_ROOT,
    ROWS,
    SUM,
    Block,
    Branch,
    Memory,
    Transform,
    has_weights,
    is_leaf,
)
from edgepc_device.inference.kernels.posterior import index_of_largest
from edgepc_device.inference.kernels.predict import evaluate_row
from edgepc_device.inference.kernels.simd import Pointer, at, row_of, start
from edgepc_device.model.circuit import LARGEST_STANDARD

ANY_CLASS = -1
LEAST_FLOW = 1e-9  # Less would not show in a mean that comes from float32 parameters.
LARGEST_WARPED = math.asinh(LARGEST_STANDARD)  # A Student-t's tail would otherwise overflow in sinh.


@inner
def _settle(shares: Pointer, count: int, way: int, rng: Any) -> None:
    """Unless a mean is wanted, give the whole of some shares, which add up to 1, to one of them."""
    if way == MEAN:
        return
    chosen = index_of_largest(shares, count)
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
def _largest_edge(memory: Memory, block: Block, unit: int) -> float:
    weights = at(block.parameters, unit)
    best = -np.inf
    if block.kind == SUM:
        for child in range(block.fan):
            value = np.float64(memory.values[block.links[child] + unit])
            best = max(best, value + weights[child * block.width])
        return best
    for right in range(block.right):
        for left in range(block.left):
            pair = np.float64(memory.values[block.links[0] + left]) + memory.values[block.links[1] + right]
            if pair > best:  # or no weight could make it the largest
                best = max(best, pair + math.log(weights[(right * block.left + left) * block.width]))
    return best


@inline
def _maximise(memory: Memory, branch: Branch) -> None:
    """The max-product pass, over the values of an evaluated branch."""
    memory.is_evaluated = False
    for index in range(branch.block_count):
        block = branch.blocks[index]
        for unit in range(block.width):
            value = 0.0
            if is_leaf(block):
                value = log_peak(memory, block, unit)
            elif has_weights(block):
                value = _largest_edge(memory, block, unit)
            else:
                for child in range(block.fan):
                    value += memory.values[block.links[child] + unit]
            memory.values[block.units + unit] = value
    transform = branch.transform
    log_scales = 0.0  # Branches may scale a feature differently, and their peaks are compared.
    for feature in range(memory.features):
        log_scales += (1 - memory.seen[transform.first + feature]) * transform.log_scale[feature]
    for label in range(memory.classes):
        memory.values[branch.roots[label]] -= log_scales


@inline
def _root_shares(memory: Memory, wanted: int, shares: Pointer) -> None:
    """(branches, classes): each root's posterior among those of the wanted class."""
    for index in range(memory.branch_count):
        branch = memory.branches[index]
        for label in range(memory.classes):
            root = branch.roots[label]
            log_share = -np.inf
            if branch.is_active and root != NO_ROOT and wanted in (label, ANY_CLASS):
                log_weight = branch.log_weights[label] + memory.log_prior[label]
                log_share = memory.values[root] + branch.transform.jacobian + log_weight
            shares[index * memory.classes + label] = log_share
    relative_to_largest(shares, memory.branch_count * memory.classes)
    normalise(shares, memory.branch_count * memory.classes)


@inline
def _seed_roots(memory: Memory, branch: Branch, shares: Pointer) -> float:
    """Give a branch's roots their shares as flows, and return the sum."""
    together = 0.0
    for label in range(memory.classes):
        if shares[label] >= LEAST_FLOW:
            memory.flows[branch.roots[label]] = shares[label]
            together += shares[label]
    return together


@inline
def _fill_from(memory: Memory, block: Block, unit: int, flow: float, filling: Filling) -> None:
    if is_leaf(block):
        add_leaf(memory, block, unit, flow, filling)
    elif has_weights(block):
        shares = edge_shares(memory, block, unit)
        _settle(shares, block.unit_stats, filling.way, filling.rng)
        share_out(memory, block, unit, flow, shares)


@inline
def _restore(memory: Memory, transform: Transform, share: float, values: Pointer, out: Pointer) -> None:
    """Move one branch's values to `out`, in the units of the input."""
    for feature in range(memory.features):
        value = values[feature] / share
        if transform.warp[feature]:
            value = math.sinh(min(max(value, -LARGEST_WARPED), LARGEST_WARPED))
        out[feature] += share * (value / transform.inverse_scale[feature] + transform.centre[feature])
        values[feature] = 0


@inline
def _elect(memory: Memory, votes: Pointer, first_vote: Pointer, out: Pointer) -> None:
    """Move each category's most voted value to `out`."""
    for feature in range(memory.features):
        most = 0.0
        for vote in range(first_vote[feature], first_vote[feature + 1]):
            if votes[vote] > most:
                most = votes[vote]
                out[feature] = vote - first_vote[feature]
            votes[vote] = 0


_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


@kernel(
    types.boolean(MEMORY, ROWS, LABELS, types.intp, _GENERATOR, types.int64[::1], types.float64[::1], ANSWERS)
)
def fill_rows(
    memory: Memory, rows: Any, labels: Any, way: int, rng: Any, first_vote: Any, scratch: Any, out: Any
) -> bool:
    """Add to `out` a value for each missing feature; for a count, the chance of success. False if invalid.

    `scratch` is zeros: for the values and votes of a `Filling`, and for a share of each branch in each class.
    """
    values = start(scratch)
    votes = at(values, memory.features)
    shares = at(votes, first_vote[memory.features])
    for row in range(rows.shape[0]):
        if not evaluate_row(memory, row_of(rows, row), False, 0):
            return False
        for index in range(memory.branch_count):
            if way == MODE and memory.branches[index].is_active:
                _maximise(memory, memory.branches[index])
        _root_shares(memory, labels[row], shares)
        _settle(shares, memory.branch_count * memory.classes, way, rng)
        for index in range(memory.branch_count):
            branch = memory.branches[index]
            share = _seed_roots(memory, branch, at(shares, index * memory.classes))
            if share:
                filling = Filling(way, rng, branch.transform.first, values, votes, start(first_vote))
                descend(memory, branch, LEAST_FLOW, _fill_from, filling)
                _restore(memory, branch.transform, share, values, row_of(out, row))
        _elect(memory, votes, start(first_vote), row_of(out, row))
    return True
