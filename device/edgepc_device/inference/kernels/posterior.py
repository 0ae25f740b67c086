"""Bayes' rule over the classes."""

import math

import numpy as np

from edgepc_device.inference.kernels import layout
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Memory, Pointer
from edgepc_device.inference.kernels.simd import at, short_loops


@inner
def posterior(memory: Memory, likelihoods: Pointer, out: Pointer) -> None:
    """Write each class's calibrated probability, given its log-likelihood."""
    short_loops()
    log_prior = at(memory.doubles, memory.ints[layout.LOG_PRIOR])
    classes = memory.ints[layout.CLASSES]
    coldness = 1 / memory.doubles[layout.TEMPERATURE]
    peak = -np.inf
    for label in range(classes):
        out[label] = likelihoods[label] * coldness + log_prior[label]
        peak = max(peak, out[label])
    mass = 0.0
    for label in range(classes):
        out[label] = math.exp(out[label] - peak)
        mass += out[label]
    for label in range(classes):
        out[label] /= mass


@inline
def index_of_largest(values: Pointer, count: int) -> int:
    """Of equal values, the first."""
    short_loops()
    best = 0
    for index in range(1, count):
        if values[index] > values[best]:
            best = index
    return best
