"""The upward pass for a batch: each vector holds one value of TILE complete rows.

Parameters are then read once a tile instead of once a row. The workspace has a vector for every offset of
`singles` up to VALUES_END, so the block records serve here as they are.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.evaluate import read_row
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import Memory, Pointer, Vector, padded
from edgepc_device.inference.kernels.predict import (
    answer,
    clear_joint,
    evaluate_row,
    is_wanted,
    mix_branch,
)
from edgepc_device.inference.kernels.simd import (
    LANES,
    TILE,
    at,
    exp,
    load_tile,
    log,
    maximum,
    short_loops,
    splat_tile,
    start,
    store,
)
from edgepc_device.inference.kernels.trust import is_blended


def workspace(ints: NDArray[np.int32]) -> NDArray[np.float32]:
    spare = np.zeros((int(ints[L.VALUES_END]) + 2 * int(ints[L.SCRATCH_STRIDE]) + 1) * TILE, np.float32)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :]  # so that no vector straddles cache lines


@inline
def _gaussian(m: Memory, block: Pointer, unit: int, work: Pointer) -> Vector:
    width, links, means = (
        block[L.WIDTH],
        at(m.ints, block[L.LINKS]),
        at(m.singles, block[L.PARAMETERS] + unit),
    )
    plane = block[L.FAN] * width
    result = splat_tile(means[3 * plane])
    for position in range(block[L.FAN]):
        offset = load_tile(work, links[position] * TILE) - splat_tile(means[position * width])
        result += offset * offset * splat_tile(means[plane + position * width])
    return result


@inline
def _binomial(m: Memory, block: Pointer, unit: int, work: Pointer) -> Vector:
    width, links, logits = (
        block[L.WIDTH],
        at(m.ints, block[L.LINKS]),
        at(m.singles, block[L.PARAMETERS] + unit),
    )
    result = splat_tile(0)
    for position in range(block[L.FAN]):
        result += load_tile(work, links[position] * TILE) * splat_tile(logits[position * width])
    return result + splat_tile(logits[2 * block[L.FAN] * width])


@inline
def _categorical(m: Memory, block: Pointer, unit: int, work: Pointer, scratch: Pointer) -> Vector:
    width, links, table = (
        block[L.WIDTH],
        at(m.ints, block[L.LINKS]),
        at(m.singles, block[L.PARAMETERS] + unit),
    )
    result = splat_tile(0)
    for position in range(block[L.FAN]):
        values, size = (
            at(work, links[position] * TILE),
            int(m.singles[links[position] + L.SIZE * m.ints[L.STRIDE]]),
        )
        if size == 2:
            value = load_tile(values, 0)
            result += value * splat_tile(table[width]) + (splat_tile(1) - value) * splat_tile(table[0])
        else:
            for lane in range(TILE):
                scratch[lane] = table[int(values[lane]) * width]
            result += load_tile(scratch, 0)
        table = at(table, size * width)
    return result


@inline
def _multivariate(m: Memory, block: Pointer, unit: int, work: Pointer, offsets: Pointer) -> Vector:
    size, rows, links = block[L.FAN], padded(block[L.FAN]), at(m.ints, block[L.LINKS])
    normalisers, dof = at(m.singles, block[L.PARAMETERS]), m.doubles[block[L.PRIOR] + 2]
    mean, half = L.mean_of(m, block, unit), splat_tile(0)
    for position in range(size):
        store(offsets, position * TILE, load_tile(work, links[position] * TILE) - splat_tile(mean[position]))
    for column in range(size):
        line = at(mean, rows + LANES + (column & -LANES) * rows + (column & (LANES - 1)))
        offset = load_tile(offsets, column * TILE)
        inner_sum = offset * splat_tile(line[column * LANES] / 2)
        for row in range(column + 1, size):
            inner_sum += load_tile(offsets, row * TILE) * splat_tile(line[row * LANES])
        half += offset * inner_sum
    half = maximum(half, splat_tile(0))
    if dof > 0:
        half = splat_tile((dof + size) / 2) * log(splat_tile(1) + half * splat_tile(2 / dof))
    return splat_tile(mean[rows] + normalisers[size]) - half


@inline
def _product(m: Memory, block: Pointer, unit: int, work: Pointer) -> Vector:
    result = splat_tile(0)
    for child in range(block[L.FAN]):
        result += load_tile(work, (m.ints[block[L.LINKS] + child] + unit) * TILE)
    return result


@inline
def _sum(m: Memory, block: Pointer, unit: int, work: Pointer) -> Vector:
    width, links, weights = (
        block[L.WIDTH],
        at(m.ints, block[L.LINKS]),
        at(m.singles, block[L.PARAMETERS] + unit),
    )
    peak, result = splat_tile(-np.inf), splat_tile(0)
    for child in range(block[L.FAN]):
        peak = maximum(
            load_tile(work, (links[child] + unit) * TILE) + splat_tile(weights[child * width]), peak
        )
    for child in range(block[L.FAN]):
        result += exp(
            load_tile(work, (links[child] + unit) * TILE) + splat_tile(weights[child * width]) - peak
        )
    return peak + log(result)


@inner
def _exponentiate(values: Pointer, count: int, out: Pointer) -> Vector:
    peak = load_tile(values, 0)
    for unit in range(1, count):
        peak = maximum(load_tile(values, unit * TILE), peak)
    for unit in range(count):
        store(out, unit * TILE, exp(load_tile(values, unit * TILE) - peak))
    return peak


@inline
def _einsum(m: Memory, block: Pointer, work: Pointer, left: Pointer) -> None:
    width, links, right = (
        block[L.WIDTH],
        at(m.ints, block[L.LINKS]),
        at(left, m.ints[L.SCRATCH_STRIDE] * TILE),
    )
    peak = _exponentiate(at(work, links[0] * TILE), block[L.LEFT], left)
    peak += _exponentiate(at(work, links[1] * TILE), block[L.RIGHT], right)
    pairs = block[L.LEFT] * width
    for unit in range(width):
        result = splat_tile(0)
        for i in range(block[L.LEFT]):
            weights, partial = at(m.singles, block[L.PARAMETERS] + i * width + unit), splat_tile(0)
            for j in range(block[L.RIGHT]):
                partial += load_tile(right, j * TILE) * splat_tile(weights[j * pairs])
            result += load_tile(left, i * TILE) * partial
        store(work, (block[L.UNITS] + unit) * TILE, peak + log(result))


@inner
def _evaluate_branch(m: Memory, branch: Pointer, work: Pointer) -> None:
    scratch = at(work, m.ints[L.VALUES_END] * TILE)
    for record in range(branch[L.FIRST_BLOCK], branch[L.END_BLOCK], L.BLOCK_SIZE):
        block = at(m.ints, record)
        kind = block[L.KIND]
        if kind == L.EINSUM:
            _einsum(m, block, work, scratch)
            continue
        for unit in range(block[L.WIDTH]):
            if kind == L.MULTIVARIATE:
                result = _multivariate(m, block, unit, work, scratch)
            elif kind == L.GAUSSIAN:
                result = _gaussian(m, block, unit, work)
            elif kind == L.BINOMIAL:
                result = _binomial(m, block, unit, work)
            elif kind == L.CATEGORICAL:
                result = _categorical(m, block, unit, work, scratch)
            elif kind == L.PRODUCT:
                result = _product(m, block, unit, work)
            else:
                result = _sum(m, block, unit, work)
            store(work, (block[L.UNITS] + unit) * TILE, result)


@inline
def _take_row(m: Memory, row: Pointer, lane: Pointer, jacobians: Pointer) -> bool:
    """Transform a row into its lane. False if it is incomplete or invalid."""
    short_loops()
    planes = -1
    for index in range(m.ints[L.BRANCH_COUNT]):
        branch = L.branch_at(m, index)
        if branch[L.PLANES] != planes:
            if not read_row(m, branch, row) or m.doubles[branch[L.SCALING] + L.MISSING]:
                return False
            planes = branch[L.PLANES]
            for offset in range(planes, planes + m.ints[L.FEATURES]):
                lane[offset * TILE] = m.singles[offset]
        jacobians[index] = m.doubles[branch[L.SCALING] + L.JACOBIAN]
    return True


@kernel(types.boolean(*L.BUFFERS, L.ROWS, types.float64[:, ::1], types.intp, types.float32[::1]))
def predict(ints: Any, singles: Any, doubles: Any, rows: Any, out: Any, wanted: int, space: Any) -> bool:
    """Like `predict.predict`, whose way incomplete rows take."""
    short_loops()
    m, work, branches = L.memory(ints, singles, doubles), start(space), ints[L.BRANCH_COUNT]
    taken, jacobians, count = np.empty(TILE, np.intp), np.empty((TILE, branches)), 0
    for index in range(len(rows)):
        row = at(start(rows), index * rows.shape[1])
        if _take_row(m, row, at(work, count), at(start(jacobians), count * branches)):
            taken[count], count = index, count + 1
        elif evaluate_row(m, row, np.bool_(False), is_blended(m)):
            answer(m, wanted, at(start(out), index * out.shape[1]))
        else:
            return False
        if count == TILE or (count and index == len(rows) - 1):
            for branch in range(branches):
                if is_wanted(m, branch, is_blended(m)):
                    _evaluate_branch(m, L.branch_at(m, branch), work)
            for lane in range(count):
                clear_joint(m)
                for branch in range(branches):
                    if is_wanted(m, branch, is_blended(m)):
                        mix_branch(m, branch, at(work, lane), np.intp(TILE), jacobians[lane, branch])
                answer(m, wanted, at(start(out), taken[lane] * out.shape[1]))
            count, m.doubles[L.EVALUATED] = 0, False
    return True
