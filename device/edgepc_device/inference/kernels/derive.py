"""From statistics to the float32 parameters that `evaluate.py` reads. A block's parameters are:

Gaussian      means, -1 / (2 variance) and log-normalisers, each (features, units); their total (units,)
binomial      logits and trials * log(1 - p), each (features, units); the total of the latter (units,)
categorical   log-probabilities (values of all features, units)
einsum        weights (right, left, units)
sum           log-weights (children, units)
multivariate  the log-normaliser for each number of observed features. Then per unit: the mean, a vector
              that starts with -log det / 2, and the precision as panels (columns / LANES, rows, LANES)
"""

import math
from typing import Any

from numba import types

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import Memory, Pointer, padded
from edgepc_device.inference.kernels.simd import (
    HALF,
    LANES,
    add_scaled,
    at,
    load,
    load_doubles,
    log,
    maximum,
    rounded,
    short_loops,
    splat,
    splat_double,
    start,
    store,
    where,
)
from edgepc_device.model.circuit import TINY


@inline
def _log_shares(counts: Pointer, size: int, strength: float, out: Pointer, stride: int) -> None:
    short_loops()
    mass = size * strength
    for index in range(size):
        mass += counts[index]
    for index in range(size):
        out[index * stride] = math.log((counts[index] + strength) / mass)


@inline
def _gaussian(block: Pointer, moments: Pointer, prior: Pointer, out: Pointer) -> None:
    short_loops()
    width, plane, strength, combined = block[L.WIDTH], block[L.FAN] * block[L.WIDTH], prior[0] + TINY, 0.0
    for position in range(block[L.FAN]):
        count, first, second = moments[3 * position], moments[3 * position + 1], moments[3 * position + 2]
        mean = first / (count + TINY)
        scatter = max(second - first * mean, 0.0)
        variance = (scatter + strength * prior[3 + position]) / (count + strength) + prior[1]
        normaliser = -math.log(2 * math.pi * variance) / 2
        out[position * width] = mean
        out[plane + position * width] = -0.5 / variance
        out[2 * plane + position * width] = normaliser
        combined += normaliser
    out[3 * plane] = combined


@inline
def _binomial(m: Memory, block: Pointer, moments: Pointer, strength: float, out: Pointer) -> None:
    short_loops()
    width, plane, combined = block[L.WIDTH], block[L.FAN] * block[L.WIDTH], 0.0
    links, sizes = at(m.ints, block[L.LINKS]), at(m.singles, L.SIZE * m.ints[L.STRIDE])
    # Divisions and logarithms are most of an update's cost, so they are taken many vectors at a time.
    successes = at(m.singles, m.ints[L.SCRATCH_SINGLES])
    failures, one = at(successes, L.CHUNK), splat(1)
    for first in range(0, block[L.FAN], L.CHUNK):
        count = min(L.CHUNK, block[L.FAN] - first)
        for lane in range(count):
            own = at(moments, 2 * (first + lane))
            successes[lane] = own[1] + strength
            failures[lane] = max(own[0] * (sizes[links[first + lane]] - 1.0) - own[1], 0.0) + strength
        for lane in range(0, count, LANES):
            odds = maximum(load(successes, lane) / load(failures, lane), splat(1e-37))
            odds = where(splat(1e37) - odds, odds, splat(1e37))
            rounded_away = where(one - odds, odds - ((one + odds) - one), splat(0))  # makes it log1p
            store(successes, lane, log(odds))
            store(failures, lane, log(one + odds) + rounded_away)
        for lane in range(count):
            none = (1.0 - sizes[links[first + lane]]) * failures[lane]
            out[(first + lane) * width], out[plane + (first + lane) * width] = successes[lane], none
            combined += none
    out[2 * plane] = combined


@inline
def _einsum(block: Pointer, counts: Pointer, strength: float, out: Pointer) -> None:
    short_loops()
    left, right, mass = block[L.LEFT], block[L.RIGHT], 0.0
    for pair in range(left * right):
        mass += counts[pair] + strength
    for i in range(left):
        for j in range(right):
            out[(j * left + i) * block[L.WIDTH]] = max((counts[i * right + j] + strength) / mass, TINY)


@inner
def invert(matrix: Pointer, size: int, stride: int, least: float) -> float:
    """Invert, in place, a symmetric matrix with eigenvalues of at least `least`. Returns its log det."""
    log_determinant = 0.0
    for k in range(size):
        line = at(matrix, k * stride)
        pivot = max(line[k], least)
        log_determinant += math.log(pivot)
        line[k] = 1.0
        for column in range(size):
            line[column] /= pivot
        for row in range(size):
            if row != k:
                other = at(matrix, row * stride)
                factor, other[k] = other[k], 0.0
                add_scaled(other, line, -factor, size)
    return log_determinant


@inline
def ridge_step(mass: float) -> float:
    """The largest power of two up to `mass`."""
    return math.ldexp(0.5, math.frexp(mass)[1])


@inline
def inverse_of(m: Memory, block: Pointer, unit: int) -> Pointer:
    """A unit's inverse of (scatter + prior + ridge), in padded rows, followed by that matrix's log det."""
    return at(m.doubles, block[L.INVERSES] + unit * block[L.INVERSE_SIZE])


@inner
def publish(m: Memory, block: Pointer, unit: int, moments: Pointer) -> None:
    """Round a multivariate unit's mean and precision to float32."""
    size, rows, inverse = block[L.FAN], padded(block[L.FAN]), inverse_of(m, block, unit)
    mean = L.mean_of(m, block, unit)
    mass, m.doubles[L.EVALUATED] = moments[0] + m.doubles[block[L.PRIOR]] + TINY, False
    for position in range(size):
        mean[position] = moments[1 + position] / (moments[0] + TINY)
    mean[rows] = (size * math.log(mass) - inverse[size * rows]) / 2
    for column in range(0, size, LANES):
        panel = at(mean, rows + LANES + column * rows)
        for row in range(size):
            line = at(inverse, row * rows + column)
            store(panel, row * LANES, rounded(load_doubles(line, 0) * splat_double(mass)))
            store(panel, row * LANES + HALF, rounded(load_doubles(line, HALF) * splat_double(mass)))


@inline
def _multivariate(m: Memory, block: Pointer, unit: int, moments: Pointer, prior: Pointer) -> None:
    short_loops()
    size, rows, matrix = block[L.FAN], padded(block[L.FAN]), inverse_of(m, block, unit)
    sums, products, strength = at(moments, 1), at(moments, 1 + size), prior[0] + TINY
    ridge, entry = prior[1] * ridge_step(moments[0] + strength), 0
    for row in range(size):
        mean = sums[row] / (moments[0] + TINY)
        for column in range(row + 1):
            value = products[entry] - mean * sums[column] + strength * prior[3 + entry]
            matrix[row * rows + column] = matrix[column * rows + row] = value
            entry += 1
        matrix[row * rows + row] += ridge
        for column in range(size, rows):
            matrix[row * rows + column] = 0.0
    matrix[size * rows] = invert(matrix, size, rows, ridge)
    publish(m, block, unit, moments)


@inner
def derive_unit(m: Memory, block: Pointer, unit: int, stats: Pointer) -> None:
    """Bring one unit's parameters up to date with a circuit's statistics."""
    short_loops()
    kind, width, prior = block[L.KIND], block[L.WIDTH], at(m.doubles, block[L.PRIOR])
    own, out = (
        at(stats, block[L.STATS] + unit * block[L.UNIT_STATS]),
        at(m.singles, block[L.PARAMETERS] + unit),
    )
    strength, m.doubles[L.EVALUATED] = prior[0] + TINY, False
    if kind == L.GAUSSIAN:
        _gaussian(block, own, prior, out)
    elif kind == L.MULTIVARIATE:
        _multivariate(m, block, unit, own, prior)
    elif kind == L.BINOMIAL:
        _binomial(m, block, own, strength, out)
    elif kind == L.EINSUM:
        _einsum(block, own, strength, out)
    elif kind == L.SUM:
        _log_shares(own, block[L.FAN], strength, out, width)
    elif kind == L.CATEGORICAL:
        for position in range(block[L.FAN]):
            size = int(m.singles[m.ints[block[L.LINKS] + position] + L.SIZE * m.ints[L.STRIDE]])
            _log_shares(own, size, strength, out, width)
            own, out = at(own, size), at(out, size * width)


@inline
def _normalisers(size: int, dof: float, out: Pointer) -> None:
    for seen in range(size + 1):
        if dof > 0:
            out[seen] = (
                math.lgamma((dof + seen) / 2) - math.lgamma(dof / 2) - seen * math.log(dof * math.pi) / 2
            )
        else:
            out[seen] = -seen * math.log(2 * math.pi) / 2


@kernel(types.void(*L.BUFFERS, L.STATISTICS, types.intp, types.intp[::1]))
def derive(ints: Any, singles: Any, doubles: Any, stats: Any, branch: int, blocks: Any) -> None:
    """Derive the parameters of some blocks of one branch."""
    short_loops()
    m = L.memory(ints, singles, doubles)
    for index in range(len(blocks)):
        block = at(m.ints, L.branch_at(m, branch)[L.FIRST_BLOCK] + blocks[index] * L.BLOCK_SIZE)
        if block[L.KIND] == L.MULTIVARIATE:
            _normalisers(block[L.FAN], m.doubles[block[L.PRIOR] + 2], at(m.singles, block[L.PARAMETERS]))
        for unit in range(block[L.WIDTH]):
            derive_unit(m, block, unit, start(stats))
