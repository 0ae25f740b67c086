"""Where each class lies and how far the rows spread, read from a circuit's statistics."""

from __future__ import annotations

import numpy as np

from edgepc_device.model.circuit import TINY, Block, Circuit, Floats, Inputs, Kind


def class_means(circuit: Circuit) -> Floats:
    """(roots, features), in the units of the input, and NaN for a category.

    The mean is taken over transformed values, so for a warped feature it is a typical value.
    """
    return circuit.inputs.restore(_moments(circuit)[0])


def overall_spread(circuit: Circuit) -> Floats:
    """(features,): the standard deviation of transformed values, over all classes, which count alike."""
    means, squares = _moments(circuit).mean(axis=1)
    return np.asarray(np.sqrt(np.maximum(squares - means**2, 0)))


def _moments(circuit: Circuit) -> Floats:
    """(2, roots, features): the mean of each transformed value, and of its square."""
    blocks, first = circuit.blocks(), circuit.unit_start
    # Block -> (roots, units): the share of each root's probability that passes through each unit.
    flows: dict[int, Floats] = {
        block: np.equal.outer(circuit.roots, np.arange(first[block], first[block + 1])).astype(np.float64)
        for block in circuit.root_blocks
    }
    weights = np.zeros((len(circuit.roots), len(circuit.inputs)))
    sums = np.zeros((2, *weights.shape))
    for index in reversed(range(len(blocks))):
        block, flow = blocks[index], flows.pop(index, None)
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
        diagonal = size + np.cumsum(np.arange(1, size + 1))
        return leaf.stats[:, :1], leaf.stats[:, 1 : 1 + size], leaf.stats[:, diagonal]
    count, total = leaf.stats[:, :, 0], leaf.stats[:, :, 1]
    if leaf.kind == Kind.GAUSSIAN:
        return count, total, leaf.stats[:, :, 2]
    # A binomial leaf keeps no squares, so these are the ones that it expects.
    mean, trials = total / (count + TINY), inputs.size[leaf.links] - 1
    return count, total, total * (1 + mean - mean / np.maximum(trials, 1))


def _child_flows(block: Block, flow: Floats) -> list[Floats]:
    if block.kind == Kind.PRODUCT:
        return [flow] * len(block.links)
    counts = block.stats + block.prior.strength + TINY
    weights = counts / counts.sum(axis=tuple(range(1, counts.ndim)), keepdims=True)
    if block.kind == Kind.SUM:
        return [flow * column for column in weights.T]
    return [flow @ weights.sum(axis=2), flow @ weights.sum(axis=1)]
