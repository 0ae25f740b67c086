"""Where everything lies in the three buffers that kernels work on. `plan.py` fills them.

Every array argument costs time on each call, so a model is just `ints` (the plan), `singles` (parameters
and a row's values) and `doubles`. Names in capitals index records in `ints`, and most entries are offsets.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import types

from edgepc_device.inference.kernels.jit import inline
from edgepc_device.inference.kernels.simd import LANES, at, start
from edgepc_device.model.circuit import LEAVES, WEIGHTED, Kind

Pointer = Any
Vector = Any

GAUSSIAN, MULTIVARIATE, BINOMIAL, CATEGORICAL, PRODUCT, EINSUM, SUM = map(int, Kind)
_LEAF_BITS = sum(1 << kind for kind in LEAVES)
_WEIGHTED_BITS = sum(1 << kind for kind in WEIGHTED)

# The header, at the start of `ints`.
(
    FEATURES,
    CLASSES,
    BRANCH_COUNT,
    BRANCHES,  # ints: the branch records
    STRIDE,  # between the planes of a transform in `singles`: the features, padded
    FLOWS,  # how far beyond a unit's value its flow lies
    LOG_PRIOR,  # doubles, per class
    JOINT,  # doubles, per class: the current row's log-likelihood under all branches
    FACTORY,  # doubles, per class: the same under the factory branch
    PROBA,  # doubles, per class
    FACTORY_PROBA,  # doubles, per class
    LAST_ROW,  # doubles, per feature: see EVALUATED
    VALUES_END,  # singles: all planes and unit values lie before this
    LOG_FACTORIAL,  # doubles
    SCRATCH_INTS,
    SCRATCH_SINGLES,
    SCRATCH_DOUBLES,
    SCRATCH_STRIDE,  # the longest vector that scratch space holds, padded
    HEADER_SIZE,
) = range(19)

# At the start of `doubles`.
(
    TEMPERATURE,
    TRUST,
    SCORED,  # labelled rows, decayed
    FACTORY_HITS,  # those that the factory model classified correctly before they were learned
    ADAPTED_HITS,
    EVALUATED,  # whether every unit, JOINT and FACTORY still hold their values for LAST_ROW
    SETTINGS_SIZE,
) = range(7)

# A branch record.
(
    FIRST_BLOCK,  # ints
    END_BLOCK,
    ROOTS,  # ints: per class, the root's value in `singles`, or -1
    LOG_WEIGHTS,  # doubles, per class
    ACTIVE,  # whether any class gives this branch weight
    PLANES,  # singles: the transform's planes. Branches with equal inputs share them
    SCALING,  # doubles: the row's log-Jacobian and its number of missing values, then 4 entries per feature
    BRANCH_SIZE,
) = range(8)

# The planes of a transform. A missing value is 0 in both VALUE and SEEN.
VALUE, SEEN, SIZE, WARP, LIMIT, PLANE_COUNT = range(6)
JACOBIAN, MISSING, SCALING_HEAD = range(3)
FAMILY, CENTRE, INVERSE_SCALE, LOG_SCALE, SCALING_SIZE = range(5)

# A block record.
(
    KIND,
    WIDTH,
    FAN,
    LINKS,  # ints: where each feature's or child's values lie in `singles`
    UNITS,  # singles: this block's values
    PARAMETERS,  # singles: see derive.py
    STATS,  # in the circuit's own `stats`
    UNIT_STATS,
    PRIOR,  # doubles: strength, floor, dof, spread
    LEFT,  # an einsum's left width
    RIGHT,
    SCOPE,  # equal for multivariate leaves with equal links
    INVERSES,  # doubles: a multivariate leaf's inverse matrices
    INVERSE_SIZE,  # per unit; 0 in a frozen branch, which derives them in scratch space
    BLOCK_SIZE,
) = range(15)


class Memory(NamedTuple):
    ints: Pointer
    singles: Pointer
    doubles: Pointer


CHUNK = 128  # Scratch space holds at least two runs of this many singles.

BUFFERS = (types.int32[::1], types.float32[::1], types.float64[::1])
ROWS = types.Array(types.float64, 2, "C", readonly=True)
STATISTICS = types.Array(types.float64, 1, "C", readonly=True)


@inline
def is_leaf(kind: int) -> bool:
    """`Kind.is_leaf`, for kernels."""
    return (_LEAF_BITS >> kind) & 1 != 0


@inline
def has_weights(kind: int) -> bool:
    """`Kind.has_weights`, for kernels."""
    return (_WEIGHTED_BITS >> kind) & 1 != 0


@inline
def memory(ints: Any, singles: Any, doubles: Any) -> Memory:
    return Memory(start(ints), start(singles), start(doubles))


@inline
def branch_at(m: Memory, index: int) -> Pointer:
    return at(m.ints, m.ints[BRANCHES] + index * BRANCH_SIZE)


@inline
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inline
def mean_of(m: Memory, block: Pointer, unit: int) -> Pointer:
    """Where a multivariate unit's parameters start."""
    rows = padded(block[FAN])
    return at(m.singles, block[PARAMETERS] + padded(block[FAN] + 1) + unit * (rows * (rows + 1) + LANES))
