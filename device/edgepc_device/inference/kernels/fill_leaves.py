"""What one unit of a leaf says about the features that a row lacks. `derive.py` describes the parameters."""

import math
from typing import Any, NamedTuple

import numpy as np

from edgepc_device.inference.kernels.conditioning import perturb, solve
from edgepc_device.inference.kernels.derive import CURVATURE, LOG_NONE, NORMALISER
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import (
    BINOMIAL,
    CATEGORICAL,
    GAUSSIAN,
    MULTIVARIATE,
    Block,
    Memory,
)
from edgepc_device.inference.kernels.multivariate import distance_from, gather, log_peak_of, mean_of, penalty
from edgepc_device.inference.kernels.simd import Pointer, at, first_lane, splat
from edgepc_device.model.circuit import DOF

MODE, MEAN, DRAW = range(3)


class Filling(NamedTuple):
    """What is asked of one branch, and sums over the units that a row reaches, weighted by flow."""

    way: int
    rng: Any
    first: int  # the place of the branch's first feature
    values: Pointer  # per feature: a transformed real value, or a count's chance of success
    votes: Pointer  # per value of each category
    first_vote: Pointer  # per feature


@inner
def _condition(memory: Memory, block: Block, unit: int, missing: int) -> float:
    distance, _ = distance_from(memory, block, unit, missing)
    return distance


@inline
def _chance(logit: float) -> float:
    return 1 / (1 + math.exp(-np.float64(logit)))


@inline
def _likeliest(log_shares: Pointer, size: int, stride: int) -> int:
    best = 0
    for value in range(1, size):
        if log_shares[value * stride] > log_shares[best * stride]:
            best = value
    return best


@inline
def _binomial_peak(memory: Memory, logit: float, log_none: float, trials: int) -> float:
    mode = min(int((trials + 1) * _chance(logit)), trials)
    log_factorial = memory.log_factorial
    coefficient = log_factorial[trials] - log_factorial[mode] - log_factorial[trials - mode]
    return coefficient + mode * np.float64(logit) + log_none


@inner
def log_peak(memory: Memory, block: Block, unit: int) -> float:
    """An evaluated unit's log-value, with the missing features at their mode instead of summed out."""
    if block.kind == MULTIVARIATE:
        distance = _condition(memory, block, unit, gather(memory, block, False))
        drop = penalty(splat(distance), splat(block.prior[DOF]), splat(block.fan))
        return log_peak_of(block, unit, block.fan) - first_lane(drop)
    plane = block.fan * block.width
    own = at(block.parameters, unit)
    result = np.float64(memory.values[block.units + unit])
    for position in range(block.fan):
        place = block.links[position]
        size = int(memory.sizes[place])
        if not memory.seen[place]:
            if block.kind == GAUSSIAN:
                result += own[NORMALISER * plane]
            elif block.kind == BINOMIAL:
                result += _binomial_peak(memory, own[0], own[LOG_NONE * plane], size - 1)
            else:
                result += own[_likeliest(own, size, block.width) * block.width]
        own = at(own, block.width * size if block.kind == CATEGORICAL else block.width)
    return result


@inline
def _add_multivariate(memory: Memory, block: Block, unit: int, flow: float, filling: Filling) -> None:
    missing = gather(memory, block, False)
    if not missing:
        return
    distance = _condition(memory, block, unit, missing)
    if filling.way == DRAW:
        dof = block.prior[DOF]
        spread = 1.0
        if dof > 0:  # A Student-t's conditional has one more degree of freedom for each observed feature.
            spread = math.sqrt((dof + distance) / filling.rng.chisquare(dof + block.fan - missing))
        for index in range(missing):
            perturb(memory.system, missing, index, spread * filling.rng.standard_normal())
    shifts = memory.deviation
    solve(memory.system, missing, shifts)
    mean = mean_of(block, unit)
    for index in range(missing):
        position = memory.absent[index]
        filling.values[block.links[position] - filling.first] += flow * (mean[position] + shifts[index])


@inline
def _vote(log_shares: Pointer, size: int, stride: int, flow: float, feature: int, filling: Filling) -> None:
    votes = at(filling.votes, filling.first_vote[feature])
    if filling.way == MEAN:
        for value in range(size):
            votes[value] += flow * math.exp(log_shares[value * stride])
        return
    chosen = _likeliest(log_shares, size, stride)
    if filling.way == DRAW:
        rest = filling.rng.random()
        for value in range(size):
            rest -= math.exp(log_shares[value * stride])
            if rest < 0:
                chosen = value
                break
    votes[chosen] += flow


@inner
def add_leaf(memory: Memory, block: Block, unit: int, flow: float, filling: Filling) -> None:
    """Add the mode, the mean or a draw of each missing feature, given the leaf's observed ones."""
    if block.kind == MULTIVARIATE:
        _add_multivariate(memory, block, unit, flow, filling)
        return
    plane = block.fan * block.width
    own = at(block.parameters, unit)
    for position in range(block.fan):
        place = block.links[position]
        feature = place - filling.first
        size = int(memory.sizes[place])
        if not memory.seen[place]:
            if block.kind == GAUSSIAN:
                value = np.float64(own[0])
                if filling.way == DRAW:
                    value += filling.rng.standard_normal() * math.sqrt(-0.5 / own[CURVATURE * plane])
                filling.values[feature] += flow * value
            elif block.kind == BINOMIAL:
                filling.values[feature] += flow * _chance(own[0])
            else:
                _vote(own, size, block.width, flow, feature, filling)
        own = at(own, block.width * size if block.kind == CATEGORICAL else block.width)
