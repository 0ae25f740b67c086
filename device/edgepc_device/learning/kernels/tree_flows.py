"""Adding rows to a tree's statistics: to one leaf, or along the flows of the whole circuit."""

import math

import numpy as np

from edgepc_device.inference.engine import Engine
from edgepc_device.inference.kernels.jit import inner, kernel
from edgepc_device.model.circuit import TINY, Floats, Ints, Kind

# A child with less than this share of a row leaves it to its siblings, which spares most of the work.
LEAST_SHARE = 1e-3
ROWS_AT_ONCE = 64


@inner
def _condition(row: Floats, scope: Ints, guide: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of a multivariate leaf's features, given those that the row has."""
    size, count = len(scope), guide[0] + TINY
    mean, covariance, cell = np.empty(size), np.empty((size, size)), 0
    for a in range(size):
        mean[a] = guide[1 + a] / count
        for b in range(a + 1):
            scatter = guide[1 + size + cell] - count * mean[a] * mean[b]
            covariance[a, b] = covariance[b, a] = (scatter + prior[0] * prior[3 + cell]) / (count + prior[0])
            cell += 1
        covariance[a, a] += prior[1]
    for given in range(size):
        if not math.isnan(row[scope[given]]):
            line, surprise = covariance[given].copy(), row[scope[given]] - mean[given]
            for a in range(size):
                slope = line[a] / line[given]
                mean[a] += slope * surprise
                for b in range(size):
                    covariance[a, b] -= slope * line[b]
    return mean, covariance


@inner
def _add_multivariate(
    row: Floats, weight: float, scope: Ints, guide: Floats, prior: Floats, stats: Floats
) -> None:
    size, complete = len(scope), True
    mean = np.empty(size)
    for a in range(size):
        mean[a] = row[scope[a]]
        complete &= not math.isnan(mean[a])
    if not complete:
        mean, covariance = _condition(row, scope, guide, prior)
        for a in range(size):
            for b in range(a + 1):
                stats[1 + size + a * (a + 1) // 2 + b] += weight * covariance[a, b]
    stats[0] += weight
    for a in range(size):
        stats[1 + a] += weight * mean[a]
        for b in range(a + 1):
            stats[1 + size + a * (a + 1) // 2 + b] += weight * mean[a] * mean[b]


@inner
def _add_factorised(row: Floats, weight: float, kind: int, scope: Ints, size: Ints, stats: Floats) -> None:
    cell = 0
    for feature in scope:
        value = row[feature]
        if kind == Kind.CATEGORICAL:
            if not math.isnan(value):
                stats[cell + int(value)] += weight
            cell += size[feature]
        else:
            if not math.isnan(value):
                stats[cell] += weight
                stats[cell + 1] += weight * value
                if kind == Kind.GAUSSIAN:
                    stats[cell + 2] += weight * value * value
            cell += 3 if kind == Kind.GAUSSIAN else 2


@kernel("void(f8[:, ::1], i8[::1], f8[::1], i8, i8[::1], i8[::1], f8[::1], f8[::1], f8[::1])")
def add_rows(
    values: Floats,
    rows: Ints,
    weights: Floats,
    kind: int,
    scope: Ints,
    size: Ints,
    guide: Floats,
    prior: Floats,
    stats: Floats,
) -> None:
    """Add some weighted rows to a leaf's `stats`.

    A multivariate leaf completes a row from the `guide` statistics and its packed `prior`.
    """
    for index, row in enumerate(rows):
        if kind == Kind.MULTIVARIATE:
            _add_multivariate(values[row], weights[index], scope, guide, prior, stats)
        else:
            _add_factorised(values[row], weights[index], kind, scope, size, stats)


@kernel(
    "void(f8[:, ::1], f8[:, ::1], i8[::1], i8[:, ::1], i8[::1], i8[::1], "
    "f8[::1], f8[::1], f8[::1], f8[::1], f8[::1])"
)
def _descend(
    values: Floats,
    scores: Floats,
    roots: Ints,
    blocks: Ints,
    links: Ints,
    size: Ints,
    priors: Floats,
    guide: Floats,
    temperatures: Floats,
    stats: Floats,
    totals: Floats,
) -> None:
    """`blocks` holds each one's kind, first and last link, first and last statistic, and prior."""
    pending, flows, shares = np.empty(len(blocks), np.int64), np.empty(len(blocks)), np.empty(len(blocks))
    for row in range(len(values)):
        pending[0], flows[0], top = roots[row], 1.0, 1
        while top:
            top -= 1
            index, flow = pending[top], flows[top]
            kind, first, last = blocks[index, 0], blocks[index, 3], blocks[index, 4]
            own = links[blocks[index, 1] : blocks[index, 2]]
            totals[index] += flow
            if kind == Kind.MULTIVARIATE:
                prior = priors[blocks[index, 5] :]
                _add_multivariate(values[row], flow, own, guide[first:last], prior, stats[first:last])
            elif kind < Kind.PRODUCT:
                _add_factorised(values[row], flow, kind, own, size, stats[first:last])
            elif kind == Kind.PRODUCT:
                for child in own:
                    pending[top], flows[top], top = child, flow, top + 1
            else:
                peak, mass = -np.inf, 0.0
                for edge, child in enumerate(own):
                    shares[edge] = (scores[row, child] + guide[first + edge]) / temperatures[index]
                    peak = max(peak, shares[edge])
                for edge in range(len(own)):
                    kept = shares[edge] - peak > math.log(LEAST_SHARE)
                    shares[edge] = math.exp(shares[edge] - peak) if kept else 0.0
                    mass += shares[edge]
                for edge, child in enumerate(own):
                    if shares[edge] > 0:
                        stats[first + edge] += flow * shares[edge] / mass
                        pending[top], flows[top], top = child, flow * shares[edge] / mass, top + 1


def spread_rows(
    engine: Engine, rows: Floats, values: Floats, roots: Ints, guide: Floats, temperatures: Floats
) -> tuple[Floats, Floats]:
    """EM's step in the last branch, a tree: the statistics of rows, and the flow through each block.

    Each row starts at its block in `roots`. Sums take their weights from the `guide` statistics. A
    temperature above 1 evens a sum's flows out, which shrinks its children towards each other.
    """
    circuit = engine.model.branches[-1].circuit
    links, first = circuit.link_start, circuit.stat_start
    blocks = np.column_stack(
        [circuit.kind, links[:-1], links[1:], first[:-1], first[1:], circuit.prior_start]
    )
    tree = blocks, circuit.links.astype(np.int64), circuit.inputs.size.astype(np.int64), circuit.priors.copy()
    guide = np.log(guide + TINY, out=guide.copy(), where=np.repeat(circuit.kind == Kind.SUM, np.diff(first)))
    stats, flows = np.zeros(len(guide)), np.zeros(len(circuit))
    for row in range(0, len(rows), ROWS_AT_ONCE):
        part = slice(row, row + ROWS_AT_ONCE)
        scores = engine.unit_values(rows[part])
        _descend(values[part], scores, roots[part], *tree, guide, temperatures, stats, flows)
    return stats, flows
