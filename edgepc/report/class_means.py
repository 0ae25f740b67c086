"""Where each class lies, read from a circuit's statistics."""

from __future__ import annotations

import numpy as np

from edgepc_device.circuit import TINY, Block, Circuit, Floats, Kind


def class_means(circuit: Circuit) -> Floats:
    """(roots, features), in the units of the input, and NaN for a category.

    The mean is taken over transformed values, so for a warped feature it is a typical value.
    """
    blocks, first = circuit.blocks(), circuit.unit_start
    # Block -> (roots, units): the share of each root's probability that passes through each unit.
    flows: dict[int, Floats] = {
        block: np.equal.outer(circuit.roots, np.arange(first[block], first[block + 1])).astype(np.float64)
        for block in circuit.root_blocks
    }
    sums, weights = np.zeros((2, len(circuit.roots), len(circuit.inputs)))
    for index in reversed(range(len(blocks))):
        block, flow = blocks[index], flows.pop(index, None)
        if flow is None or block.kind == Kind.CATEGORICAL:
            continue
        if block.kind.is_leaf:
            count, total = _counts_and_sums(block)
            sums[:, block.links] += flow @ (total / (count + TINY))
            weights[:, block.links] += flow @ np.broadcast_to(count > 0, total.shape)
        else:
            for child, share in zip(block.links.tolist(), _child_flows(block, flow), strict=True):
                flows[child] = flows.get(child, 0) + share
    return circuit.inputs.restore(sums / np.where(weights > 0, weights, np.nan))


def _counts_and_sums(leaf: Block) -> tuple[Floats, Floats]:
    if leaf.kind == Kind.MULTIVARIATE:
        return leaf.stats[:, :1], leaf.stats[:, 1 : 1 + len(leaf.links)]
    return leaf.stats[:, :, 0], leaf.stats[:, :, 1]


def _child_flows(block: Block, flow: Floats) -> list[Floats]:
    if block.kind == Kind.PRODUCT:
        return [flow] * len(block.links)
    counts = block.stats + block.prior.strength + TINY
    weights = counts / counts.sum(axis=tuple(range(1, counts.ndim)), keepdims=True)
    if block.kind == Kind.SUM:
        return [flow * column for column in weights.T]
    return [flow @ weights.sum(axis=2), flow @ weights.sum(axis=1)]
