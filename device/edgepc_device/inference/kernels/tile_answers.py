"""From the roots of a tile to its answers. Vector lanes are rows, LANES at a time.

This repeats the formulas of `predict.py`, `posterior.py` and `trust.blend`, whose lanes are classes. Row by
row, each exponential waits for the step before it, and those took a fifth of the terrain model's batch.
"""

import numpy as np

from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Branch, Memory
from edgepc_device.inference.kernels.predict import LOG_JOINT, LOG_PROB, PROBA, log_of_sum
from edgepc_device.inference.kernels.simd import (
    LANES,
    TILE,
    Pointer,
    Vector,
    at,
    exp,
    load,
    load_wide,
    log,
    maximum,
    rounded,
    splat_wide,
    store,
    widened,
)
from edgepc_device.inference.kernels.trust import is_blended
from edgepc_device.inference.kernels.verdicts import factory_knows


@inline
def _likelihood(branch: Branch, label: int, work: Pointer, first: int) -> Vector:
    root = widened(load(work, branch.roots[label] * TILE + first))
    return root + load_wide(branch.transform.tile_jacobians, first)


@inline
def _mix_branches(memory: Memory, work: Pointer, first: int) -> None:
    for label in range(memory.classes):
        joint = splat_wide(0)
        is_first = True
        for index in range(memory.branch_count):
            branch = memory.branches[index]
            if branch.is_active:
                term = _likelihood(branch, label, work, first) + splat_wide(branch.log_weights[label])
                joint = term if is_first else log_of_sum(joint, term, splat_wide(1))
                is_first = False
        store(memory.joint, label * LANES, joint)


@inner
def _posterior(memory: Memory, likelihoods: Pointer, temperature: float, out: Pointer) -> Vector:
    """Write each class's probability. Returns the logarithm of the sum that they were divided by."""
    coldness = splat_wide(1 / temperature)
    peak = splat_wide(-np.inf)
    for label in range(memory.classes):
        score = load_wide(likelihoods, label * LANES) * coldness + splat_wide(memory.log_prior[label])
        store(out, label * LANES, score)
        peak = maximum(score, peak)
    mass = splat_wide(0)
    for label in range(memory.classes):
        odds = exp(load_wide(out, label * LANES) - peak)
        store(out, label * LANES, odds)
        mass += odds
    for label in range(memory.classes):
        store(out, label * LANES, load_wide(out, label * LANES) / mass)
    return peak + widened(log(rounded(mass)))


@inline
def _blend(memory: Memory, work: Pointer, first: int) -> None:
    known = splat_wide(0)
    for label in range(memory.classes):
        store(memory.factory_proba, label * LANES, _likelihood(memory.branches[0], label, work, first))
        if factory_knows(memory, label):
            known += load_wide(memory.proba, label * LANES)
    _posterior(memory, memory.factory_proba, memory.temperature, memory.factory_proba)
    factory_share = splat_wide(1 - memory.trust) * known
    for label in range(memory.classes):
        if factory_knows(memory, label):
            trusted = splat_wide(memory.trust) * load_wide(memory.proba, label * LANES)
            rest = factory_share * load_wide(memory.factory_proba, label * LANES)
            store(memory.proba, label * LANES, trusted + rest)


@inner
def _write(vectors: Pointer, count: int, rows: Pointer, lanes: int, out: Pointer, columns: int) -> None:
    """Give each lane's row its entry of `count` vectors."""
    for lane in range(lanes):
        answers = at(out, rows[lane] * columns)
        for index in range(count):
            answers[index] = vectors[index * LANES + lane]


@inline
def answer_lanes(
    memory: Memory, work: Pointer, first: int, lanes: int, wanted: int, out: Pointer, columns: int
) -> None:
    """Like `predict`, for up to LANES rows of an evaluated tile, from its lane `first` on."""
    rows = at(memory.tile_rows, first)
    _mix_branches(memory, work, first)
    if wanted & PROBA:
        _posterior(memory, memory.joint, memory.temperature, memory.proba)
        if is_blended(memory):
            _blend(memory, work, first)
        _write(memory.proba, memory.classes, rows, lanes, out, columns)
        out = at(out, memory.classes)
    if wanted & LOG_JOINT:
        for label in range(memory.classes):
            log_joint = load_wide(memory.joint, label * LANES) + splat_wide(memory.log_prior[label])
            store(memory.proba, label * LANES, log_joint)
        _write(memory.proba, memory.classes, rows, lanes, out, columns)
        out = at(out, memory.classes)
    if wanted & LOG_PROB:
        store(memory.proba, 0, _posterior(memory, memory.joint, 1.0, memory.proba))
        _write(memory.proba, 1, rows, lanes, out, columns)
