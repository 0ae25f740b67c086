"""Where each class lies and how far the rows spread, read from a circuit's statistics."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgepc_device.model.circuit import TINY, Block, Circuit, Floats, Inputs, Ints, Kind
from edgepc_device.model.model import Model

_NO_SPREAD = 1e-6  # less is rounding


class _Moments(NamedTuple):
    features: Ints  # a block's scope, in ascending order
    values: Floats  # (3, units, features): the weight of the leaves that have rows, the mean, the mean square


def class_means(circuit: Circuit) -> Floats:
    """(roots, features), in the units of the input, and NaN for a category.

    The mean is taken over transformed values, so for a warped feature it is a typical value.
    """
    means, _ = _moments(circuit)
    return circuit.inputs.restore(means)


def standard_means(model: Model, bundle: Model) -> Floats:
    """(classes, features): the newest branch that has each class, in the bundle's standard deviations."""
    means = np.full((len(model.class_prior), len(model.schema)), np.nan)
    for branch in model.branches:
        means[branch.classes] = class_means(branch.circuit)
    factory = bundle.factory.circuit
    spread = _overall_spread(factory)
    # A feature that was constant in training has no spread, and keeps its transformed units.
    return factory.inputs.transform(means) / np.where(spread > _NO_SPREAD, spread, 1)


def shifts(bundle: Model, adapted: Model) -> Floats:
    """(classes, features): how far each class has moved. A new class is set against the others' mean."""
    after = standard_means(adapted, bundle)
    known = standard_means(bundle, bundle)
    before = np.tile(known.mean(axis=0), (len(after), 1))
    before[: len(known)] = known
    return after - before


def _overall_spread(circuit: Circuit) -> Floats:
    """(features,): the standard deviation of transformed values, over all classes, which count alike."""
    means, squares = _moments(circuit).mean(axis=1)
    return np.asarray(np.sqrt(np.maximum(squares - means**2, 0)))


def _moments(circuit: Circuit) -> Floats:
    """(2, roots, features): the mean of each transformed value, and of its square.

    A mixture's mean is the weighted mean of its parts, so one pass up the circuit finds those of all units.
    """
    blocks = circuit.blocks()
    found: list[_Moments] = []
    for block in blocks:
        if block.kind.is_leaf:
            found.append(_leaf_moments(block, circuit.inputs))
        else:
            found.append(_combined(block, [found[child] for child in block.links]))
    moments = np.full((2, len(circuit.roots), len(circuit.inputs)), np.nan)
    owners = np.searchsorted(circuit.unit_start, circuit.roots, "right") - 1
    for place, (root, index) in enumerate(zip(circuit.roots, owners, strict=True)):
        features, values = found[index]
        weight, *sums = values[:, root - circuit.unit_start[index]]
        moments[:, place, features] = sums / np.where(weight > 0, weight, np.nan)
    return moments


def _leaf_moments(leaf: Block, inputs: Inputs) -> _Moments:
    if leaf.kind == Kind.CATEGORICAL:
        return _in_order(leaf.links, np.zeros((3, leaf.width, len(leaf.links))))
    count, total, squares = _leaf_sums(leaf, inputs)
    has_rows = np.broadcast_to(count > 0, total.shape)
    return _in_order(leaf.links, np.array([has_rows, total / (count + TINY), squares / (count + TINY)]))


def _leaf_sums(leaf: Block, inputs: Inputs) -> tuple[Floats, Floats, Floats]:
    """Each unit's counts, sums and sums of squares."""
    if leaf.kind == Kind.MULTIVARIATE:
        size = len(leaf.links)
        count, total, products = np.split(leaf.stats, [1, 1 + size], axis=1)
        diagonal = np.flatnonzero(np.equal(*np.tril_indices(size)))  # The products are a lower triangle.
        return count, total, products[:, diagonal]
    by_statistic = np.moveaxis(leaf.stats, -1, 0)
    if leaf.kind == Kind.GAUSSIAN:
        count, total, squares = by_statistic
        return count, total, squares
    count, total = by_statistic
    # A binomial leaf keeps no squares, so these are the ones that it expects.
    mean = total / (count + TINY)
    trials = inputs.size[leaf.links] - 1
    return count, total, total * (1 + mean - mean / np.maximum(trials, 1))


def _combined(block: Block, children: list[_Moments]) -> _Moments:
    parts = [child.values for child in children]
    if block.kind != Kind.PRODUCT:
        counts = block.stats + block.prior.strength + TINY
        weights = counts / counts.sum(axis=tuple(range(1, counts.ndim)), keepdims=True)
        if block.kind == Kind.SUM:
            return _Moments(children[0].features, np.einsum("uc,cmuf->muf", weights, np.array(parts)))
        left, right = parts
        parts = [weights.sum(axis=2) @ left, weights.sum(axis=1) @ right]
    features = np.concatenate([child.features for child in children])
    return _in_order(features, np.concatenate(parts, axis=2))


def _in_order(features: Ints, values: Floats) -> _Moments:
    order = np.argsort(features)
    return _Moments(features[order], values[:, :, order])
