"""Factorised leaves in the graph. Each function takes blocks of one width and gives (blocks, units, rows)."""

from __future__ import annotations

import numpy as np

from edgepc_device.model.circuit import Block, Floats, Ints, starts
from edgepc_export.graph import parameters
from edgepc_export.graph.builder import ROWS, Builder
from edgepc_export.graph.inputs import Features

# Expanding a Gaussian's square makes it a matrix product, in which terms cancel.
# Float32 bears them up to this size.
_LARGEST_CANCELLED = 300.0


def _padded(lists: list[Ints]) -> Ints:
    """(blocks, longest), filled up with an entry that gets no weight."""
    longest = max(map(len, lists))
    return np.array([np.pad(own, (0, longest - len(own)), "edge") for own in lists])


def _stack(matrices: list[Floats]) -> Floats:
    """(blocks, units, longest), filled up with zeros."""
    longest = max(matrix.shape[1] for matrix in matrices)
    return np.array([np.pad(matrix, ((0, 0), (0, longest - matrix.shape[1]))) for matrix in matrices])


def _per_observed(graph: Builder, features: Features, scopes: Ints, terms: Floats) -> str:
    """The sum of (blocks, units, features) terms over each row's observed features."""
    if features.seen is None:
        return graph.constant(terms.sum(axis=2, keepdims=True))
    return graph("MatMul", graph.constant(terms), graph.gather(features.seen, scopes))


def gaussian(graph: Builder, features: Features, blocks: list[Block]) -> str:
    scopes = _padded([block.links for block in blocks])
    moments = [parameters.gaussian(block) for block in blocks]
    means = _stack([mean for mean, _ in moments])
    precisions = _stack([1 / variance for _, variance in moments])
    normalisers = _stack([-np.log(2 * np.pi * variance) / 2 for _, variance in moments])
    cancelled = means**2 * precisions / 2
    values = graph.gather(features.values, scopes)  # (blocks, features, rows)

    if cancelled.max() <= _LARGEST_CANCELLED:
        powers = graph("Concat", values, graph("Mul", values, values), axis=1)
        weights = np.concatenate([means * precisions, -precisions / 2], axis=2)
        result = graph("MatMul", graph.constant(weights), powers)
        return graph("Add", result, _per_observed(graph, features, scopes, normalisers - cancelled))

    for_each_unit = (len(blocks), 1, scopes.shape[1], ROWS)
    offsets = graph("Sub", graph.reshape(values, *for_each_unit), graph.constant(means[..., None]))
    if features.seen is not None:
        offsets = graph("Mul", offsets, graph.reshape(graph.gather(features.seen, scopes), *for_each_unit))
    terms = graph("Mul", graph("Mul", offsets, graph.constant(-precisions[..., None] / 2)), offsets)
    return graph("Add", graph.reduce("Sum", terms, 2), _per_observed(graph, features, scopes, normalisers))


def binomial(graph: Builder, features: Features, blocks: list[Block]) -> str:
    scopes = _padded([block.links for block in blocks])
    logits = []
    no_success = []  # the log-probability of a count of 0
    for block in blocks:
        trials = features.inputs.size[block.links] - 1
        log_success, log_failure = np.moveaxis(np.log(parameters.binomial(block, trials)), 2, 0)
        logits.append(log_success - log_failure)
        no_success.append(log_failure * trials.astype(np.float64))
    result = graph("MatMul", graph.constant(_stack(logits)), graph.gather(features.values, scopes))
    return graph("Add", result, _per_observed(graph, features, scopes, _stack(no_success)))


def categorical(graph: Builder, features: Features, blocks: list[Block]) -> str:
    """A product with the one-hot values, which are all 0 for a missing or unknown category."""
    first = features.category_starts
    places = []
    log_shares = []
    for block in blocks:
        places.append(np.concatenate([np.arange(first[link], first[link + 1]) for link in block.links]))
        tallies = np.split(block.stats, starts(features.inputs.size[block.links])[1:-1], axis=1)
        log_shares.append(
            np.log(np.hstack([parameters.shares(own, block.prior.strength) for own in tallies]))
        )
    return graph(
        "MatMul", graph.constant(_stack(log_shares)), graph.gather(features.one_hot, _padded(places))
    )
