"""From the roots of all branches to a model's answers."""

from typing import Any

import numpy as np
from numba import types

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.evaluate import evaluate_branch, read_row
from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.inference.kernels.layout import Memory, Pointer
from edgepc_device.inference.kernels.posterior import posterior
from edgepc_device.inference.kernels.simd import at, exp, first_lane, log, short_loops, splat, start
from edgepc_device.inference.kernels.trust import blend, is_blended, score_row

# What `predict` writes for a row, in this order. UNITS is the log-value of every unit of the last branch.
PROBA, LOG_JOINT, LOG_PROB, UNITS = 1, 2, 4, 8
FACTORY_GIVEN = 16  # On entry, the output holds the factory branch's log-likelihoods.


@inline
def _add_logs(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    # In float32, as the values were, and with no branch to mispredict. A gap of NaN, from -inf, adds 0.
    return high + first_lane(log(splat(1) + exp(splat(low - high))))


@inner
def mix_branch(m: Memory, index: int, values: Pointer, stride: int, jacobian: float) -> None:
    """Add a branch to JOINT. Its root at offset r has the value `values[r * stride]`."""
    short_loops()
    joint, factory, branch = (
        at(m.doubles, m.ints[L.JOINT]),
        at(m.doubles, m.ints[L.FACTORY]),
        L.branch_at(m, index),
    )
    roots, weights = at(m.ints, branch[L.ROOTS]), at(m.doubles, branch[L.LOG_WEIGHTS])
    for label in range(m.ints[L.CLASSES]):
        value = values[roots[label] * stride] + jacobian if roots[label] >= 0 else -np.inf
        if index == 0:
            factory[label], joint[label] = value, value + weights[label]
        else:
            joint[label] = _add_logs(joint[label], value + weights[label])


@inline
def clear_joint(m: Memory) -> None:
    short_loops()
    for label in range(m.ints[L.CLASSES]):
        m.doubles[m.ints[L.JOINT] + label] = -np.inf


@inline
def is_wanted(m: Memory, index: int, factory_wanted: bool) -> bool:
    return L.branch_at(m, index)[L.ACTIVE] != 0 or (index == 0 and factory_wanted)


@inner
def evaluate_row(m: Memory, row: Pointer, factory_given: bool, factory_wanted: bool) -> bool:
    """Fill JOINT and FACTORY with a row's log-likelihood in each class. False if the row is invalid."""
    short_loops()
    clear_joint(m)
    planes, whole = -1, not factory_given
    for index in range(m.ints[L.BRANCH_COUNT]):
        branch = L.branch_at(m, index)
        if not is_wanted(m, index, factory_wanted):
            whole = False
        elif index == 0 and factory_given:
            for label in range(m.ints[L.CLASSES]):
                factory = at(m.doubles, m.ints[L.FACTORY] + label)
                factory[0] = factory[0] if m.ints[branch[L.ROOTS] + label] >= 0 else -np.inf
                m.doubles[m.ints[L.JOINT] + label] = factory[0] + m.doubles[branch[L.LOG_WEIGHTS] + label]
        else:
            if branch[L.PLANES] != planes and not read_row(m, branch, row):
                return False
            planes = branch[L.PLANES]
            evaluate_branch(m, branch)
            mix_branch(m, index, m.singles, np.intp(1), m.doubles[branch[L.SCALING] + L.JACOBIAN])
    m.doubles[L.EVALUATED] = whole
    for feature in range(m.ints[L.FEATURES]):
        m.doubles[m.ints[L.LAST_ROW] + feature] = row[feature]
    return True


@inline
def is_evaluated(m: Memory, row: Pointer) -> bool:
    """Whether this row was the last one evaluated. A robot learns a row right after predicting it."""
    short_loops()
    same, last = m.doubles[L.EVALUATED] != 0, at(m.doubles, m.ints[L.LAST_ROW])
    for feature in range(m.ints[L.FEATURES]):
        same &= (row[feature] == last[feature]) | (
            (row[feature] != row[feature]) & (last[feature] != last[feature])
        )
    return same


@inner
def answer(m: Memory, wanted: int, out: Pointer) -> None:
    """Write the answers for the log-likelihoods in JOINT and FACTORY."""
    short_loops()
    joint, prior, classes = (
        at(m.doubles, m.ints[L.JOINT]),
        at(m.doubles, m.ints[L.LOG_PRIOR]),
        m.ints[L.CLASSES],
    )
    if wanted & PROBA:
        posterior(m, joint, out)
        if is_blended(m):
            blend(m, out)
        out = at(out, classes)
    if wanted & LOG_JOINT:
        for label in range(classes):
            out[label] = joint[label] + prior[label]
        out = at(out, classes)
    if wanted & LOG_PROB:
        result = -np.inf
        for label in range(classes):
            result = _add_logs(result, joint[label] + prior[label])
        out[0], out = result, at(out, 1)
    if wanted & UNITS:
        branch = L.branch_at(m, m.ints[L.BRANCH_COUNT] - 1)
        first, last = at(m.ints, branch[L.FIRST_BLOCK]), at(m.ints, branch[L.END_BLOCK] - L.BLOCK_SIZE)
        for unit in range(last[L.UNITS] + last[L.WIDTH] - first[L.UNITS]):
            out[unit] = m.singles[first[L.UNITS] + unit]


@kernel(types.boolean(*L.BUFFERS, L.ROWS, types.float64[:, ::1], types.intp), allocates=False)
def predict(ints: Any, singles: Any, doubles: Any, rows: Any, out: Any, wanted: int) -> bool:
    """Answer for each row. False if one is invalid."""
    short_loops()
    m = L.memory(ints, singles, doubles)
    given = wanted & FACTORY_GIVEN != 0
    for index in range(len(rows)):
        result = at(start(out), index * out.shape[1])
        if given:
            for label in range(m.ints[L.CLASSES]):
                m.doubles[m.ints[L.FACTORY] + label] = result[label]
        if not evaluate_row(m, at(start(rows), index * rows.shape[1]), given, is_blended(m)):
            return False
        answer(m, wanted, result)
    return True


@kernel(types.void(*L.BUFFERS, L.ROWS, types.intp[::1], types.float64))
def score(ints: Any, singles: Any, doubles: Any, rows: Any, labels: Any, worth: float) -> None:
    """Add valid rows to the running accuracies, for a rule that learns outside these kernels."""
    m = L.memory(ints, singles, doubles)
    for index in range(len(rows)):
        evaluate_row(m, at(start(rows), index * rows.shape[1]), np.bool_(False), np.bool_(True))
        score_row(m, labels[index], worth)
