"""The upward pass: one row's log-value in every unit.

Vector lanes are units, except in a multivariate leaf, where they are features. A block's last vector may
spill into the values of the blocks after it, which is harmless because those are computed later.
"""

import math

import numpy as np

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Memory, Pointer, Vector, padded
from edgepc_device.inference.kernels.simd import (
    LANES,
    absolute,
    add_scaled,
    at,
    copysign,
    exp,
    first_lane,
    head,
    largest,
    load,
    log,
    maximum,
    prefetch,
    short_loops,
    splat,
    sqrt,
    store,
    total,
    where,
)
from edgepc_device.model.circuit import LARGEST_STANDARD, Family
from edgepc_device.model.schema import LARGEST_VALUE

REAL, COUNT = int(Family.REAL), int(Family.COUNT)


@inner
def read_row(m: Memory, branch: Pointer, row: Pointer) -> bool:
    """Transform a row into a branch's planes. False if `Schema.check` would refuse it."""
    stride, scaling = m.ints[L.STRIDE], at(m.doubles, branch[L.SCALING])
    values = at(m.singles, branch[L.PLANES])
    seen, sizes = at(values, L.SEEN * stride), at(values, L.SIZE * stride)
    log_factorial = at(m.doubles, m.ints[L.LOG_FACTORIAL])
    jacobian, missing, m.doubles[L.EVALUATED] = 0.0, 0, False
    for feature in range(m.ints[L.FEATURES]):
        x, entry = row[feature], at(scaling, L.SCALING_HEAD + feature * L.SCALING_SIZE)
        present = x == x
        if abs(x) > LARGEST_VALUE:
            return False
        if present and entry[L.FAMILY] == REAL:
            x = min(max((x - entry[L.CENTRE]) * entry[L.INVERSE_SCALE], -LARGEST_STANDARD), LARGEST_STANDARD)
            jacobian -= entry[L.LOG_SCALE]
        elif present:
            present = 0 <= x < sizes[feature] and x == int(x)
            if entry[L.FAMILY] == COUNT:
                if not present:
                    return False
                trials = int(sizes[feature]) - 1
                jacobian += log_factorial[trials] - log_factorial[int(x)] - log_factorial[trials - int(x)]
        values[feature] = x if present else 0.0
        seen[feature] = present
        missing += not present
    stretch = splat(0)
    for first in range(0, stride, LANES):
        plain, warp = load(values, first), load(values, L.WARP * stride + first)
        root = sqrt(splat(1) + plain * plain)
        store(values, first, where(warp, copysign(log(absolute(plain) + root), plain), plain))
        stretch += warp * log(root)
    scaling[L.JACOBIAN], scaling[L.MISSING] = jacobian - total(stretch), missing
    return True


@inline
def _next_parameters(m: Memory, block: Pointer) -> Pointer:
    """To prefetch: a large circuit waits on memory. The last block gets any address, from what follows it."""
    return at(m.singles, block[L.BLOCK_SIZE + L.PARAMETERS])


@inline
def _gaussian(m: Memory, block: Pointer, complete: bool) -> None:
    width, links, values = block[L.WIDTH], at(m.ints, block[L.LINKS]), m.singles
    seen, plane = at(values, L.SEEN * m.ints[L.STRIDE]), block[L.FAN] * width
    for unit in range(0, width, LANES):
        means = at(m.singles, block[L.PARAMETERS] + unit)
        result = load(means, 3 * plane) if complete else splat(0)
        for position in range(block[L.FAN]):
            offset = splat(values[links[position]]) - load(means, position * width)
            square = offset * load(means, plane + position * width)
            if complete:
                result += square * offset
            elif seen[links[position]]:
                result += square * offset + load(means, 2 * plane + position * width)
        store(values, block[L.UNITS] + unit, result)


@inline
def _binomial(m: Memory, block: Pointer, complete: bool) -> None:
    width, fan, links, values = block[L.WIDTH], block[L.FAN], at(m.ints, block[L.LINKS]), m.singles
    seen = at(values, L.SEEN * m.ints[L.STRIDE])
    ahead = _next_parameters(m, block)
    for unit in range(0, width, 2 * LANES):
        logits = at(m.singles, block[L.PARAMETERS] + unit)
        a = b = c = d = splat(0)  # Four sums, so that no multiplication waits for the one before.
        for position in range(0, fan - 1, 2):
            rows, first, second = (
                at(logits, position * width),
                splat(values[links[position]]),
                splat(values[links[position + 1]]),
            )
            prefetch(at(ahead, position * width + unit))
            prefetch(at(ahead, position * width + width + unit))
            a += first * load(rows, 0)
            b += first * load(rows, LANES)
            c += second * load(rows, width)
            d += second * load(rows, width + LANES)
        if fan & 1:
            a += splat(values[links[fan - 1]]) * load(logits, (fan - 1) * width)
            b += splat(values[links[fan - 1]]) * load(logits, (fan - 1) * width + LANES)
        if complete:
            c += load(logits, 2 * fan * width)
            d += load(logits, 2 * fan * width + LANES)
        else:
            for position in range(fan):
                c += splat(seen[links[position]]) * load(logits, (fan + position) * width)
                d += splat(seen[links[position]]) * load(logits, (fan + position) * width + LANES)
        store(values, block[L.UNITS] + unit, a + c)
        if unit + LANES < width:
            store(values, block[L.UNITS] + unit + LANES, b + d)


@inline
def _categorical(m: Memory, block: Pointer) -> None:
    width, links, values, stride = block[L.WIDTH], at(m.ints, block[L.LINKS]), m.singles, m.ints[L.STRIDE]
    for unit in range(0, width, LANES):
        table, result = at(m.singles, block[L.PARAMETERS] + unit), splat(0)
        for position in range(block[L.FAN]):
            feature = at(values, links[position])
            result += splat(feature[L.SEEN * stride]) * load(table, int(feature[L.VALUE]) * width)
            table = at(table, int(feature[L.SIZE * stride]) * width)
        store(values, block[L.UNITS] + unit, result)


@inner
def gather(m: Memory, block: Pointer) -> int:
    """Copy a multivariate leaf's values and mask to scratch space, and list its missing positions there."""
    links, absent = at(m.ints, block[L.LINKS]), at(m.ints, m.ints[L.SCRATCH_INTS])
    values = at(m.singles, m.ints[L.SCRATCH_SINGLES])
    mask, seen = at(values, m.ints[L.SCRATCH_STRIDE]), at(m.singles, L.SEEN * m.ints[L.STRIDE])
    missing = 0
    store(mask, padded(block[L.FAN]) - LANES, splat(0))
    for position in range(block[L.FAN]):
        values[position], mask[position] = m.singles[links[position]], seen[links[position]]
        absent[missing] = position
        missing += seen[links[position]] == 0
    return missing


@inline
def _four_rows(panel: Pointer, offset: Pointer) -> Vector:
    upper = splat(offset[0]) * load(panel, 0) + splat(offset[1]) * load(panel, LANES)
    return upper + (splat(offset[2]) * load(panel, 2 * LANES) + splat(offset[3]) * load(panel, 3 * LANES))


@inline
def _quadratic(precision: Pointer, offset: Pointer, size: int) -> float:
    """offset' P offset, reading only the panels of the symmetric P from its diagonal down."""
    result, column = splat(0), 0
    while column < size:
        panel, own = at(precision, column * (padded(size) + LANES)), at(offset, column)
        diagonal, below = _four_rows(panel, own) + _four_rows(at(panel, 4 * LANES), at(own, 4)), splat(0)
        row = LANES
        while column + row < size:
            below += _four_rows(at(panel, row * LANES), at(own, row))
            row += 4
        result += load(own, 0) * (diagonal + splat(2) * below)
        column += LANES
    return total(result)


@inner
def _marginalise(
    m: Memory, precision: Pointer, offset: Pointer, size: int, missing: int
) -> tuple[float, float]:
    """What the missing features take from the quadratic form, and the log det of their precision.

    Gaussian elimination on the precision of the missing features, so the cost is cubic in those only.
    """
    absent, matrix = at(m.ints, m.ints[L.SCRATCH_INTS]), at(m.doubles, m.ints[L.SCRATCH_DOUBLES])
    stride, rows = missing + 1, padded(size)
    for a in range(missing):
        line, gradient = at(precision, absent[a] * LANES), splat(0)
        for column in range(0, size, LANES):
            gradient += load(line, column * rows) * load(offset, column)
        matrix[a * stride + missing] = total(gradient)
        for b in range(a, missing):
            matrix[a * stride + b] = line[(absent[b] & -LANES) * rows + (absent[b] & (LANES - 1))]
    explained, log_determinant, determinant = 0.0, 0.0, 1.0
    for a in range(missing):
        line = at(matrix, a * stride)
        pivot = max(line[a], 1e-9)  # Rounding to float32 can leave a nearly singular matrix indefinite.
        inverse = 1 / pivot
        explained += line[missing] * line[missing] * inverse
        determinant *= pivot
        if not 1e-200 < determinant < 1e200:
            log_determinant, determinant = log_determinant + math.log(determinant), 1.0
        for b in range(a + 1, missing):
            add_scaled(at(matrix, b * stride + b), at(line, b), -line[b] * inverse, stride - b)
    return explained, log_determinant + math.log(determinant)


@inline
def _multivariate(m: Memory, block: Pointer, missing: int) -> None:
    size, rows, dof = block[L.FAN], padded(block[L.FAN]), m.doubles[block[L.PRIOR] + 2]
    values, stride = at(m.singles, m.ints[L.SCRATCH_SINGLES]), m.ints[L.SCRATCH_STRIDE]
    offset, normalisers = at(values, 2 * stride), at(m.singles, block[L.PARAMETERS])
    for unit in range(block[L.WIDTH]):
        if missing == size:
            m.singles[block[L.UNITS] + unit] = 0
            continue
        mean = L.mean_of(m, block, unit)
        precision = at(mean, rows + LANES)
        for column in range(0, size, LANES):
            store(
                offset,
                column,
                where(load(values, stride + column), load(values, column) - load(mean, column), splat(0)),
            )
        distance, result = float(_quadratic(precision, offset, size)), float(mean[rows])
        if missing:
            explained, log_determinant = _marginalise(m, precision, offset, size, missing)
            distance, result = distance - explained, result - log_determinant / 2
        distance = distance if distance > 0 else 0.0
        if dof > 0:
            distance = (dof + size - missing) * first_lane(log(splat(1 + distance * (1 / dof))))
        m.singles[block[L.UNITS] + unit] = result + normalisers[size - missing] - distance / 2


@inline
def _product(m: Memory, block: Pointer) -> None:
    links = at(m.ints, block[L.LINKS])
    for unit in range(0, block[L.WIDTH], LANES):
        result = splat(0)
        for child in range(block[L.FAN]):
            result += load(m.singles, links[child] + unit)
        store(m.singles, block[L.UNITS] + unit, result)


@inline
def _sum(m: Memory, block: Pointer) -> None:
    width, links = block[L.WIDTH], at(m.ints, block[L.LINKS])
    for unit in range(0, width, LANES):
        values, weights = at(m.singles, unit), at(m.singles, block[L.PARAMETERS] + unit)
        peak, result = splat(-np.inf), splat(0)
        for child in range(block[L.FAN]):
            peak = maximum(load(values, links[child]) + load(weights, child * width), peak)
        if block[L.FAN] > 1:
            for child in range(block[L.FAN]):
                result += exp(load(values, links[child]) + load(weights, child * width) - peak)
            peak += log(result)
        store(values, block[L.UNITS], peak)


@inline
def exponentiate(values: Pointer, count: int, out: Pointer) -> float:
    """Write exp(values - their maximum), and return that maximum."""
    peaks = splat(-np.inf)
    for first in range(0, count, LANES):
        peaks = maximum(head(load(values, first), count - first, -np.inf), peaks)
    peak = largest(peaks)
    for first in range(0, count, LANES):
        store(out, first, exp(load(values, first) - splat(peak)))
    return peak


@inline
def _einsum(m: Memory, block: Pointer) -> None:
    width, links, stride = block[L.WIDTH], at(m.ints, block[L.LINKS]), m.ints[L.SCRATCH_STRIDE]
    left = at(m.singles, m.ints[L.SCRATCH_SINGLES] + 2 * stride)
    right, partial = at(left, stride), at(left, 2 * stride)
    peak = exponentiate(at(m.singles, links[0]), block[L.LEFT], left)
    peak += exponentiate(at(m.singles, links[1]), block[L.RIGHT], right)
    pairs, ahead = block[L.LEFT] * width, _next_parameters(m, block)
    for first in range(0, pairs, 4 * LANES):  # partial[i, k] = sum over j of right[j] * weights[j, i, k]
        weights = at(m.singles, block[L.PARAMETERS] + first)
        a = b = c = d = splat(0)
        for j in range(block[L.RIGHT]):
            factor, line = splat(right[j]), at(weights, j * pairs)
            prefetch(ahead)
            prefetch(at(ahead, 2 * LANES))
            ahead = at(ahead, 4 * LANES)
            a += factor * load(line, 0)
            b += factor * load(line, LANES)
            c += factor * load(line, 2 * LANES)
            d += factor * load(line, 3 * LANES)
        store(partial, first, a)
        store(partial, first + LANES, b)
        store(partial, first + 2 * LANES, c)
        store(partial, first + 3 * LANES, d)
    for unit in range(0, width, LANES):
        result = splat(0)
        for i in range(block[L.LEFT]):
            result += splat(left[i]) * load(partial, i * width + unit)
        store(m.singles, block[L.UNITS] + unit, splat(peak) + log(result))


@inner
def evaluate_branch(m: Memory, branch: Pointer) -> None:
    """Compute every unit of a branch for the row in its planes, without the row's Jacobian."""
    short_loops()
    complete = m.doubles[branch[L.SCALING] + L.MISSING] == 0
    gathered, missing = -1, 0
    for record in range(branch[L.FIRST_BLOCK], branch[L.END_BLOCK], L.BLOCK_SIZE):
        block = at(m.ints, record)
        kind = block[L.KIND]
        if kind == L.MULTIVARIATE:
            if block[L.SCOPE] != gathered:
                gathered, missing = block[L.SCOPE], gather(m, block)
            _multivariate(m, block, missing)
        elif kind == L.GAUSSIAN:
            _gaussian(m, block, complete)
        elif kind == L.BINOMIAL:
            _binomial(m, block, complete)
        elif kind == L.CATEGORICAL:
            _categorical(m, block)
        elif kind == L.PRODUCT:
            _product(m, block)
        elif kind == L.EINSUM:
            _einsum(m, block)
        else:
            _sum(m, block)
