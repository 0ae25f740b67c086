"""What a subtree has learned about each feature alone, and the leaves that two subtrees merge into."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgepc_device.learning.trees.leaves import Leaves, joint_stats, real_moments
from edgepc_device.learning.trees.tree import Node, product, walk
from edgepc_device.model.circuit import (
    BINOMIAL_STATS,
    COUNT,
    GAUSSIAN_STATS,
    SQUARES,
    SUMS,
    TINY,
    Family,
    Floats,
    Ints,
    Kind,
    starts,
    triangle_size,
)


class Marginals:
    """Statistics of single features, in one vector for all of them, each laid out as in a factorised leaf."""

    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        is_real = leaves.family == Family.REAL
        is_count = leaves.family == Family.COUNT
        # By feature: how many cells of the vector it has, and where they start.
        self._width = np.select([is_real, is_count], [GAUSSIAN_STATS, BINOMIAL_STATS], leaves.size)
        self._first = starts(self._width)[:-1]
        # By cell: its feature, and its weight in that feature's count, sum and location.
        self._feature = np.repeat(np.arange(len(leaves.size)), self._width)
        place = np.arange(len(self._feature)) - self._first[self._feature]
        is_category = (leaves.family == Family.CATEGORY)[self._feature]
        self._counting = is_category | (place == COUNT)
        self._summing = np.where(is_category, place, place == SUMS)
        # A count's variance grows with its trials.
        trials = np.where(is_count, np.maximum(leaves.size - 1, 1), 1)[self._feature]
        self._locating = (is_category | (place == SUMS)) / np.sqrt(trials)

    def of(self, node: Node) -> Floats:
        stats = np.zeros(len(self._feature))
        for leaf in walk([node]):
            if leaf.kind == Kind.MULTIVARIATE:
                size = len(leaf.scope)
                first = self._first[leaf.scope]
                products = leaf.stats[SUMS + size :]
                diagonal = triangle_size(np.arange(1, size + 1)) - 1
                stats[first + COUNT] += leaf.stats[COUNT]
                stats[first + SUMS] += leaf.stats[SUMS : SUMS + size]
                stats[first + SQUARES] += products[diagonal]
            elif not leaf.children:
                stats[self._cells(leaf.scope)] += leaf.stats
        return stats

    def centroid(self, node: Node) -> np.typing.NDArray[np.float32]:
        stats = self.of(node)
        means = np.add.reduceat(stats * self._summing, self._first) / self._counts(stats)
        return means[np.sort(node.scope)].astype(np.float32)

    def location(self, node: Node) -> Floats:
        """A point that is near those of similar nodes: means, and the shares of categories."""
        stats = self.of(node)
        return stats * self._locating / self._counts(stats)[self._feature]

    def part(self, leaf: Node, scope: Ints) -> Node:
        """The leaf that a factorised leaf has for some of its features."""
        prior = leaf.prior
        if leaf.kind == Kind.GAUSSIAN:
            order = np.argsort(leaf.scope)
            spread = prior.spread[order[np.searchsorted(leaf.scope[order], scope)]]
            prior = replace(prior, spread=spread)
        stats = self.of(leaf)[self._cells(scope)]
        return Node(leaf.kind, scope, leaf.count, [], stats, prior, leaf.size, usage=leaf.usage)

    def pooled(self, one: Node, other: Node) -> Node:
        """The leaves for the rows of two nodes that have the same scope and contain no sum."""
        ones = one.children or [one]
        others = other.children or [other]
        if len(ones) == len(others) and all(map(_alike, ones, others)):
            leaves = [
                Node(leaf.kind, leaf.scope, 0.0, stats=leaf.stats + twin.stats, prior=leaf.prior)
                for leaf, twin in zip(ones, others, strict=True)
            ]
        else:
            leaves = self._leaves.empty(np.sort(one.scope), self._leaves.joint)
            stats = self.of(one) + self.of(other)
            for leaf in leaves:
                if leaf.kind == Kind.MULTIVARIATE:
                    leaf.stats = _joint(one, leaf.scope) + _joint(other, leaf.scope)
                else:
                    leaf.stats = stats[self._cells(leaf.scope)]
        for leaf in leaves:
            leaf.count = one.count + other.count
            leaf.size = one.size + other.size
            leaf.usage = one.usage + other.usage
        return product(leaves)

    def _cells(self, scope: Ints) -> Ints:
        """Where these features' statistics lie in the vector."""
        width = self._width[scope]
        ends = width.cumsum()
        return np.arange(ends[-1]) + (self._first[scope] - ends + width).repeat(width)

    def _counts(self, stats: Floats) -> Floats:
        return np.add.reduceat(stats * self._counting, self._first) + TINY


def _alike(one: Node, other: Node) -> bool:
    return one.kind == other.kind and np.array_equal(one.scope, other.scope)


def _joint(node: Node, scope: Ints) -> Floats:
    """A node's rows as the statistics of a multivariate leaf. Its factors stay uncorrelated."""
    mean = np.zeros(len(scope))
    covariance = np.zeros((len(scope), len(scope)))
    for leaf in node.children or [node]:
        if leaf.kind.is_real_leaf:
            own_mean, spread = real_moments(leaf)
            _, there, here = np.intersect1d(scope, leaf.scope, assume_unique=True, return_indices=True)
            mean[there] = own_mean[here]
            if spread.ndim == 1:
                covariance[there, there] = spread[here]
            else:
                covariance[np.ix_(there, there)] = spread[np.ix_(here, here)]
    return joint_stats(node.count, mean, covariance)
