"""Where each class lies and how far the rows spread, read from a circuit's statistics."""

from __future__ import annotations

import numpy as np

from edgepc_device.model.circuit import TINY, Block, Circuit, Floats, Inputs, Kind
from edgepc_device.model.model import Model

_NO_SPREAD = 1e-6  # less is rounding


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
    """(2, roots, features): the mean of each transformed value, and of its square."""
    blocks = circuit.blocks()
    # Block -> (roots, units): the share of each root's probability that passes through each unit.
    flows: dict[int, Floats] = {}
    for index in circuit.root_blocks:
        units = np.arange(circuit.unit_start[index], circuit.unit_start[index + 1])
        flows[index] = np.equal.outer(circuit.roots, units).astype(np.float64)
    weights = np.zeros((len(circuit.roots), len(circuit.inputs)))
    sums = np.zeros((2, *weights.shape))
    for index in reversed(range(len(blocks))):
        block = blocks[index]
        flow = flows.pop(index, None)
        if flow is None or block.kind == Kind.CATEGORICAL:
            continue
        if block.kind.is_leaf:
            count, *totals = _leaf_sums(block, circuit.inputs)
            sums[:, :, block.links] += flow @ (np.array(totals) / (count + TINY))
            weights[:, block.links] += flow @ np.broadcast_to(count > 0, totals[0].shape)
        else:
            for child, share in zip(block.links.tolist(), _child_flows(block, flow), strict=True):
                flows[child] = flows.get(child, 0) + share
    return sums / np.where(weights > 0, weights, np.nan)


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


def _child_flows(block: Block, flow: Floats) -> list[Floats]:
    if block.kind == Kind.PRODUCT:
        return [flow] * len(block.links)
    counts = block.stats + block.prior.strength + TINY
    weights = counts / counts.sum(axis=tuple(range(1, counts.ndim)), keepdims=True)
    if block.kind == Kind.SUM:
        return [flow * column for column in weights.T]
    return [flow @ weights.sum(axis=2), flow @ weights.sum(axis=1)]
