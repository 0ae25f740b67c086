"""What one unit of a leaf says about the features that a row lacks. `kernels/derive.py` has the layouts."""

import math
from typing import Any, NamedTuple

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.evaluate import gather
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Memory, Pointer, padded
from edgepc_device.inference.kernels.simd import LANES, at

MODE, MEAN, DRAW = range(3)


class Tally(NamedTuple):
    """Sums over the units that a row reaches, weighted by their flows."""

    values: Pointer  # per feature: a transformed real value, or a count's chance of success
    votes: Pointer  # per value of each category
    first_vote: Pointer  # per feature


@inner
def _condition(m: Memory, block: Pointer, unit: int, missing: int) -> float:
    """After `gather`: the squared Mahalanobis distance of a multivariate leaf's observed features.

    With P the precision, scratch space gets the Cholesky factor C of P's missing rows and columns, and the
    solution of C w = -P[missing] offset. The conditional mean is then the mean plus the solution of C' x = w.
    """
    size, rows, stride = block[L.FAN], padded(block[L.FAN]), m.ints[L.SCRATCH_STRIDE]
    values, absent = at(m.singles, m.ints[L.SCRATCH_SINGLES]), at(m.ints, m.ints[L.SCRATCH_INTS])
    mean, whitened = L.mean_of(m, block, unit), at(m.doubles, m.ints[L.SCRATCH_DOUBLES])
    offset, factor, precision = at(whitened, stride), at(whitened, 2 * stride), at(mean, rows + LANES)
    for position in range(size):
        offset[position] = (float(values[position]) - mean[position]) * values[stride + position]
    distance, a = 0.0, 0
    for row in range(size):
        line, gradient = at(precision, (row & -LANES) * rows + (row & (LANES - 1))), 0.0
        for position in range(size):
            gradient += line[position * LANES] * offset[position]
        distance += gradient * offset[row]
        if a < missing and absent[a] == row:
            own = at(factor, a * missing)
            for b in range(a + 1):
                rest = float(line[absent[b] * LANES])
                for c in range(b):
                    rest -= own[c] * factor[b * missing + c]
                # Rounding to float32 can leave a nearly singular matrix indefinite.
                own[b] = math.sqrt(max(rest, 1e-9)) if b == a else rest / factor[b * missing + b]
            for b in range(a):
                gradient += own[b] * whitened[b]
            whitened[a] = -gradient / own[a]
            distance -= whitened[a] * whitened[a]
            a += 1
    return max(distance, 0.0)


@inline
def _chance(logit: float) -> float:
    return 1 / (1 + math.exp(-float(logit)))


@inline
def _likeliest(log_shares: Pointer, size: int, stride: int) -> int:
    best = 0
    for value in range(1, size):
        if log_shares[value * stride] > log_shares[best * stride]:
            best = value
    return best


@inner
def log_peak(m: Memory, block: Pointer, unit: int) -> float:
    """An evaluated unit's log-value, with the missing features at their mode instead of summed out."""
    kind, width, fan, stride = block[L.KIND], block[L.WIDTH], block[L.FAN], m.ints[L.STRIDE]
    if kind == L.MULTIVARIATE:
        distance, dof = _condition(m, block, unit, gather(m, block)), m.doubles[block[L.PRIOR] + 2]
        penalty = (dof + fan) * math.log1p(distance / dof) if dof > 0 else distance
        return m.singles[block[L.PARAMETERS] + fan] + L.mean_of(m, block, unit)[padded(fan)] - penalty / 2
    own, result = at(m.singles, block[L.PARAMETERS] + unit), float(m.singles[block[L.UNITS] + unit])
    log_factorial = at(m.doubles, m.ints[L.LOG_FACTORIAL])
    for position in range(fan):
        feature = at(m.singles, m.ints[block[L.LINKS] + position])
        size, missing = int(feature[L.SIZE * stride]), not feature[L.SEEN * stride]
        if missing and kind == L.GAUSSIAN:
            result += own[2 * fan * width]
        elif missing and kind == L.BINOMIAL:
            mode = min(int(size * _chance(own[0])), size - 1)
            result += log_factorial[size - 1] - log_factorial[mode] - log_factorial[size - 1 - mode]
            result += mode * float(own[0]) + own[fan * width]
        elif missing:
            result += own[_likeliest(own, size, width) * width]
        own = at(own, width * size if kind == L.CATEGORICAL else width)
    return result


@inline
def _add_multivariate(
    m: Memory, block: Pointer, unit: int, flow: float, planes: int, way: int, rng: Any, tally: Tally
) -> None:
    missing, absent, mean = gather(m, block), at(m.ints, m.ints[L.SCRATCH_INTS]), L.mean_of(m, block, unit)
    if not missing:
        return
    distance, dof = _condition(m, block, unit, missing), m.doubles[block[L.PRIOR] + 2]
    solution = at(m.doubles, m.ints[L.SCRATCH_DOUBLES])
    factor = at(solution, 2 * m.ints[L.SCRATCH_STRIDE])
    if way == DRAW:
        # A Student-t's conditional has one more degree of freedom for each observed feature.
        spread = math.sqrt((dof + distance) / rng.chisquare(dof + block[L.FAN] - missing)) if dof > 0 else 1.0
        for a in range(missing):
            solution[a] += spread * rng.standard_normal()
    for a in range(missing - 1, -1, -1):
        for b in range(a + 1, missing):
            solution[a] -= factor[b * missing + a] * solution[b]
        solution[a] /= factor[a * missing + a]
        tally.values[m.ints[block[L.LINKS] + absent[a]] - planes] += flow * (mean[absent[a]] + solution[a])


@inline
def _vote(
    log_shares: Pointer, size: int, stride: int, flow: float, way: int, rng: Any, votes: Pointer
) -> None:
    if way == MEAN:
        for value in range(size):
            votes[value] += flow * math.exp(log_shares[value * stride])
        return
    chosen = _likeliest(log_shares, size, stride)
    if way == DRAW:
        rest = rng.random()
        for value in range(size):
            rest -= math.exp(log_shares[value * stride])
            if rest < 0:
                chosen = value
                break
    votes[chosen] += flow


@inner
def add_leaf(
    m: Memory, block: Pointer, unit: int, flow: float, planes: int, way: int, rng: Any, tally: Tally
) -> None:
    """Add the mode, the mean or a draw of each missing feature, given the leaf's observed ones."""
    kind, width, stride = block[L.KIND], block[L.WIDTH], m.ints[L.STRIDE]
    if kind == L.MULTIVARIATE:
        _add_multivariate(m, block, unit, flow, planes, way, rng, tally)
        return
    own = at(m.singles, block[L.PARAMETERS] + unit)
    for position in range(block[L.FAN]):
        link = m.ints[block[L.LINKS] + position]
        size, missing = int(m.singles[link + L.SIZE * stride]), not m.singles[link + L.SEEN * stride]
        if missing and kind == L.GAUSSIAN:
            noise = (
                rng.standard_normal() * math.sqrt(-0.5 / own[block[L.FAN] * width]) if way == DRAW else 0.0
            )
            tally.values[link - planes] += flow * (own[0] + noise)
        elif missing and kind == L.BINOMIAL:
            tally.values[link - planes] += flow * _chance(own[0])
        elif missing:
            _vote(own, size, width, flow, way, rng, at(tally.votes, tally.first_vote[link - planes]))
        own = at(own, width * size if kind == L.CATEGORICAL else width)
