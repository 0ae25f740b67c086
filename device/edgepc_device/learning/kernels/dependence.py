"""Which features depend on each other: pairwise G-tests, on bit sets of the rows."""

import math

import numpy as np
from numpy.typing import NDArray

from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.model.circuit import Family, Floats, Ints

MOST_QUANTILES = 4
MOST_CATEGORIES = 16


@inline
def _ones(word: np.uint64) -> int:
    # LLVM recognises this loop, and emits the processor's population count.
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@inner
def _bin_column(column: Floats, family: int, size: int, bins: Ints) -> int:
    """Fill `bins` with a small number for each value, or -1 if missing, and return how many there are.

    Equal values always share a bin. There are few enough for about five rows in each cell of a test.
    """
    affordable = max(2, int(math.sqrt(len(column) / 5)))
    most = min(affordable, MOST_CATEGORIES if family == Family.CATEGORY else MOST_QUANTILES)
    if 0 < size <= most:
        for row, value in enumerate(column):
            bins[row] = -1 if math.isnan(value) else int(value)
        return size
    seen = np.sort(column[~np.isnan(column)])
    # A value's bin is where the middle of its run of ties ranks. That deals categories out too.
    for row, value in enumerate(column):
        if math.isnan(value):
            bins[row] = -1
        else:
            middle = (np.searchsorted(seen, value) + np.searchsorted(seen, value, "right")) / 2
            bins[row] = int(middle * most / len(seen))
    return most


@inner
def _bit_sets(x: Floats, family: Ints, size: Ints) -> tuple[NDArray[np.uint64], Ints]:
    """The rows in each bin that has any, and where each feature's bins start."""
    words = (len(x) + 63) // 64
    room = 0
    for feature in range(len(size)):
        room += min(size[feature], MOST_CATEGORIES) if size[feature] else MOST_QUANTILES
    bits, first = np.zeros((room, words), np.uint64), np.zeros(len(size) + 1, np.int64)
    column, bins = np.empty(len(x)), np.empty(len(x), np.int64)
    for feature in range(len(size)):
        for row in range(len(x)):
            column[row] = x[row, feature]
        place = np.full(_bin_column(column, family[feature], size[feature], bins), -1)
        end = first[feature]
        for row, which in enumerate(bins):
            if which >= 0:
                if place[which] < 0:
                    place[which] = end
                    end += 1
                bits[place[which], row >> 6] |= np.uint64(1) << np.uint64(row & 63)
        first[feature + 1] = end
    return bits, first


@kernel("i8[::1](f8[:, ::1], i8[::1], i8[::1], i8[::1], f8)")
def dependent_groups(x: Floats, family: Ints, size: Ints, groups: Ints, evidence: float) -> Ints:
    """Join the `groups` of features (a number for each) between which some pair is dependent.

    A pair is, if independent features would reach its G statistic with a chance below exp(-evidence).
    """
    bits, first = _bit_sets(x, family, size)
    entropy = np.zeros(len(x) + 1)
    for count in range(1, len(entropy)):
        entropy[count] = count * math.log(count)
    groups, margin = groups.copy(), np.zeros(MOST_CATEGORIES, np.int64)
    varying = np.flatnonzero(first[1:] - first[:-1] > 1)
    for index, one in enumerate(varying):
        for other in varying[:index]:
            if groups[one] == groups[other]:
                continue
            half, total, columns = 0.0, 0, first[other + 1] - first[other]
            for a in range(first[one], first[one + 1]):
                across = 0
                for b in range(columns):
                    both = 0
                    for word in range(bits.shape[1]):
                        both += _ones(bits[a, word] & bits[first[other] + b, word])
                    half += entropy[both]
                    across += both
                    margin[b] += both
                half -= entropy[across]
                total += across
            for b in range(columns):
                half -= entropy[margin[b]]
                margin[b] = 0
            freedom = (first[one + 1] - first[one] - 1) * (columns - 1)
            # Laurent and Massart's bound on the tail of a chi-square.
            if 2 * (half + entropy[total]) > freedom + 2 * math.sqrt(freedom * evidence) + 2 * evidence:
                kept, joined = groups[other], groups[one]
                for position in range(len(groups)):
                    if groups[position] == joined:
                        groups[position] = kept
    return groups
