"""Sharing what one class learns about a shift with the others.

Multivariate leaves over one scope lean on a common prior spread. New ground mostly moves every class along
the same few directions, so the scatter that any of them has learned is pooled into that spread.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from edgepc_device.circuit import TINY, Circuit, Floats, Kind

RIDGE_PER_FLOOR = 10.0  # The diagonal that a pooled covariance gets, in variance floors.
BUNDLE_ROWS = 100.0  # what the bundle's spread is worth
MOST_ROWS = 200.0  # that one unit counts for, so that a parked robot does not narrow every class
# Multiply-adds to derive all leaves again. Beyond some tens of milliseconds, the pause is not worth it.
MOST_WORK = 2**27
FIRST_POOLING, LONGEST_INTERVAL = 8, 4096  # rows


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


def with_pooled_spread(local: Circuit, given: Floats, bundle: Circuit) -> Circuit:
    """The local circuit with new priors, or itself if there is nothing to pool.

    `given` holds the statistics that it started from, and `bundle` the spreads.
    """
    joint = local.kind == Kind.MULTIVARIATE
    if not joint.any() or local.fan[joint].astype(float) ** 3 @ local.width[joint] > MOST_WORK:
        return local
    priors, originals = local.priors.copy(), _leaves_by_scope(bundle)
    for scope, leaves in _leaves_by_scope(local).items():
        if len(leaves) < 2 or len(first := np.unique(bundle.prior_start[originals[scope]])) != 1:
            continue
        size, entries = len(scope), len(scope) * (len(scope) + 1) // 2
        places = np.concatenate([np.arange(*local.stat_start[leaf : leaf + 2]) for leaf in leaves])
        now, before = (stats[places].reshape(-1, 1 + size + entries) for stats in (local.stats, given))
        rows = np.maximum(now[:, 0] - before[:, 0], 0)
        shares = MOST_ROWS / np.maximum(rows, MOST_ROWS)
        floor, original = bundle.priors[first[0] + 1], bundle.priors[first[0] + 3 :][:entries]
        ridge = RIDGE_PER_FLOOR * floor * np.equal(*np.tril_indices(size))
        learned = shares @ (_scatter(now, size) - _scatter(before, size)) + (shares @ rows) * ridge
        for start in np.unique(local.prior_start[leaves]):
            priors[start + 3 :][:entries] = (BUNDLE_ROWS * original + learned) / (BUNDLE_ROWS + shares @ rows)
    return local if np.array_equal(priors, local.priors) else replace(local, priors=priors)
