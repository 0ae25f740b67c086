"""Factorised leaves in the graph. Each function takes blocks of one width and gives (blocks, units, rows)."""

from __future__ import annotations

import numpy as np

from edgepc_device.model.circuit import Block, Floats, Ints, starts
from edgepc_export import parameters
from edgepc_export.builder import DOUBLE, FLOAT, INT64, Builder
from edgepc_export.inputs import Features

# From this many gathered values a row, skipping the mask of complete rows is worth the cost of an If.
_WORTH_A_BRANCH = 2048
# A Gaussian's expanded square cancels terms of this size at most in float32, and larger ones in float64.
_LARGEST_CANCELLED = 1e3


def _scopes(blocks: list[Block]) -> Ints:
    """(blocks, features), padded with a feature that gets no weight."""
    fan = max(len(block.links) for block in blocks)
    return np.array([np.pad(block.links, (0, fan - len(block.links)), "edge") for block in blocks])


def _stack(matrices: list[Floats]) -> Floats:
    fan = max(matrix.shape[1] for matrix in matrices)
    return np.array([np.pad(matrix, ((0, 0), (0, fan - matrix.shape[1]))) for matrix in matrices])


def _per_observed(g: Builder, features: Features, scopes: Ints, terms: Floats, kind: int = FLOAT) -> str:
    """The sum of (blocks, units, features) terms over each row's observed features."""
    dtype = np.float64 if kind == DOUBLE else np.float32

    def masked() -> str:
        seen = g("Cast", features.seen, to=DOUBLE) if kind == DOUBLE else features.seen
        return g("MatMul", g.constant(terms, dtype), g.gather(seen, scopes))

    if scopes.size < _WORTH_A_BRANCH:
        return masked()
    return g.choose(
        features.any_missing, masked, lambda: g.constant(terms.sum(axis=2, keepdims=True), dtype), kind
    )


def gaussian(g: Builder, features: Features, blocks: list[Block]) -> str:
    moments, scopes = list(map(parameters.gaussian, blocks)), _scopes(blocks)
    squares = _stack([-0.5 / variance for _, variance in moments])
    linear = _stack([mean / variance for mean, variance in moments])
    offsets = _stack([mean**2 / variance / 2 for mean, variance in moments])
    normalisers = _stack([np.log(2 * np.pi * variance) / 2 for _, variance in moments])
    kind, dtype = (DOUBLE, np.float64) if offsets.max() > _LARGEST_CANCELLED else (FLOAT, np.float32)
    values = g.gather(g("Cast", features.values, to=DOUBLE) if kind == DOUBLE else features.values, scopes)
    statistics = g("Concat", values, g("Mul", values, values), axis=1)
    result = g("MatMul", g.constant(np.concatenate([linear, squares], axis=2), dtype), statistics)
    result = g("Add", result, _per_observed(g, features, scopes, -offsets - normalisers, kind))
    return g("Cast", result, to=FLOAT) if kind == DOUBLE else result


def binomial(g: Builder, features: Features, blocks: list[Block]) -> str:
    logits, none, scopes = [], [], _scopes(blocks)
    for block in blocks:
        trials = features.inputs.size[block.links] - 1
        logs = np.log(parameters.binomial(block, trials))
        logits.append(logs[:, :, 0] - logs[:, :, 1])
        none.append(logs[:, :, 1] * trials.astype(np.float64))
    result = g("MatMul", g.constant(_stack(logits)), g.gather(features.values, scopes))
    return g("Add", result, _per_observed(g, features, scopes, _stack(none)))


def categorical(g: Builder, features: Features, blocks: list[Block]) -> str:
    """A table lookup. Each feature's entries follow one of zeros, which a missing value selects."""
    scopes, sizes, width = _scopes(blocks), features.inputs.size, blocks[0].width
    tables, length = [np.zeros((sizes[scopes].max() + 1, width))], sizes[scopes].max() + 1  # for the padding
    first = np.zeros((*scopes.shape, 1), np.int64)
    for index, block in enumerate(blocks):
        for position, counts in enumerate(np.split(block.stats, starts(sizes[block.links])[1:-1], axis=1)):
            tables += [np.zeros((1, width)), np.log(parameters.shares(counts, block.prior.strength)).T]
            first[index, position], length = length, length + counts.shape[1] + 1
    slots = g("Cast", g("Add", features.values, features.seen), to=INT64)
    entries = g(
        "Gather", g.constant(np.concatenate(tables)), g("Add", g.gather(slots, scopes), g.ints(first))
    )
    return g("Transpose", g.reduce("Sum", entries, 1), perm=[0, 2, 1])
