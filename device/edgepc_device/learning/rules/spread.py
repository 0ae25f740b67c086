"""Sharing what one class learns about a shift with the others.

Multivariate leaves over one scope lean on a common prior spread. New ground mostly moves every class along
the same few directions, so the scatter that any of them has learned is pooled into that spread.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from edgepc_device.model.circuit import TINY, Circuit, Floats, Kind

RIDGE_PER_FLOOR = 10.0  # The diagonal that a pooled covariance gets, in variance floors.
BUNDLE_ROWS = 100.0  # what the bundle's spread is worth
MOST_ROWS = 200.0  # that one unit counts for, so that a parked robot does not narrow every class
# Multiply-adds to derive all leaves again. Beyond some tens of milliseconds, the pause is not worth it.
MOST_WORK = 2**27
FIRST_POOLING, LONGEST_INTERVAL = 8, 16384  # rows

Spreads = dict[tuple[int, ...], Floats]  # by the features of the leaves


def _leaves_by_scope(circuit: Circuit) -> dict[tuple[int, ...], list[int]]:
    leaves = defaultdict(list)
    for block in np.flatnonzero(circuit.kind == Kind.MULTIVARIATE).tolist():
        leaves[tuple(circuit.link_lists[block])].append(block)
    return leaves


def _scatter(moments: Floats, size: int) -> Floats:
    rows, columns = np.tril_indices(size)
    sums = moments[:, 1 : 1 + size]
    return moments[:, 1 + size :] - sums[:, rows] * sums[:, columns] / (moments[:, :1] + TINY)


def next_pooling(learned: int) -> int:
    """The first number of rows beyond `learned` at which to pool. The intervals grow by a third."""
    due = FIRST_POOLING
    while due <= learned and due < 3 * LONGEST_INTERVAL:
        due += due // 3
    return due if due > learned else learned + LONGEST_INTERVAL - (learned - due) % LONGEST_INTERVAL


def spreads_of(circuit: Circuit) -> Spreads:
    """The prior spread of each scope whose multivariate leaves have just one."""
    found = {}
    for scope, leaves in _leaves_by_scope(circuit).items():
        if len(start := np.unique(circuit.prior_start[leaves])) == 1:
            found[scope] = circuit.priors[start[0] + 3 : start[0] + circuit.prior_size[leaves[0]]]
    return found


def with_spreads(circuit: Circuit, spreads: Spreads) -> Circuit:
    priors, leaves = circuit.priors.copy(), _leaves_by_scope(circuit)
    for scope, spread in spreads.items():
        for start in np.unique(circuit.prior_start[leaves[scope]]):
            priors[start + 3 : start + 3 + len(spread)] = spread
    return replace(circuit, priors=priors)


def pooled_spreads(local: Circuit, given: Floats, originals: Spreads) -> Spreads:
    """The bundle's spreads, with the scatter that the local circuit has learned beyond `given`."""
    joint, found = local.kind == Kind.MULTIVARIATE, Spreads()
    if local.fan[joint].astype(float) ** 3 @ local.width[joint] > MOST_WORK:
        return found
    for scope, leaves in _leaves_by_scope(local).items():
        if len(leaves) < 2 or scope not in originals:
            continue
        places = np.concatenate([np.arange(*local.stat_start[leaf : leaf + 2]) for leaf in leaves])
        now, before = (
            stats[places].reshape(-1, local.unit_stats[leaves[0]]) for stats in (local.stats, given)
        )
        rows, size = np.maximum(now[:, 0] - before[:, 0], 0), len(scope)
        shares = MOST_ROWS / np.maximum(rows, MOST_ROWS)
        ridge = (
            RIDGE_PER_FLOOR
            * local.priors[local.prior_start[leaves[0]] + 1]
            * np.equal(*np.tril_indices(size))
        )
        learned = shares @ (_scatter(now, size) - _scatter(before, size)) + (shares @ rows) * ridge
        found[scope] = (BUNDLE_ROWS * originals[scope] + learned) / (BUNDLE_ROWS + shares @ rows)
    return found
