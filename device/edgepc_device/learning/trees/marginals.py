"""What a subtree has learned about each feature alone, and the leaves that two subtrees merge into."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgepc_device.learning.trees.leaves import Leaves, joint_stats, real_moments
from edgepc_device.learning.trees.tree import Node, product, walk
from edgepc_device.model.circuit import TINY, Family, Floats, Ints, Kind, starts


class Marginals:
    """Statistics of single features, in one vector for all of them, each laid out as in a factorised leaf."""

    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        family, size = leaves.family, leaves.size
        self._width = np.select([family == Family.REAL, family == Family.COUNT], [3, 2], size)
        self._first = starts(self._width)[:-1]
        self._feature = np.repeat(np.arange(len(size)), self._width)
        self._place = np.arange(len(self._feature)) - self._first[self._feature]
        category = (family == Family.CATEGORY)[self._feature]
        self._counting = category | (self._place == 0)
        self._summing = np.where(category, self._place, self._place == 1)
        # A count's variance grows with its trials.
        trials = np.where(family == Family.COUNT, np.maximum(size - 1, 1), 1)[self._feature]
        self._locating = (category | (self._place == 1)) / np.sqrt(trials)

    def of(self, node: Node) -> Floats:
        stats = np.zeros(len(self._feature))
        for leaf in walk([node]):
            if leaf.kind == Kind.MULTIVARIATE:
                size, first = len(leaf.scope), self._first[leaf.scope]
                stats[first] += leaf.stats[0]
                stats[first + 1] += leaf.stats[1 : 1 + size]
                stats[first + 2] += leaf.stats[size + np.cumsum(np.arange(1, size + 1))]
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
        ones, others = one.children or [one], other.children or [other]
        if len(ones) == len(others) and all(map(_alike, ones, others)):
            leaves = [
                Node(a.kind, a.scope, 0.0, [], a.stats + b.stats, a.prior)
                for a, b in zip(ones, others, strict=True)
            ]
        else:
            leaves = self._leaves.empty(np.sort(one.scope), self._leaves.joint)
            stats = self.of(one) + self.of(other)
            for leaf in leaves:
                joint = leaf.kind == Kind.MULTIVARIATE
                leaf.stats = (
                    _joint(one, leaf.scope) + _joint(other, leaf.scope)
                    if joint
                    else stats[self._cells(leaf.scope)]
                )
        for leaf in leaves:
            leaf.count, leaf.size = one.count + other.count, one.size + other.size
            leaf.usage = one.usage + other.usage
        return product(leaves)

    def _cells(self, scope: Ints) -> Ints:
        width = self._width[scope]
        ends = width.cumsum()
        return np.arange(ends[-1]) + (self._first[scope] - ends + width).repeat(width)

    def _counts(self, stats: Floats) -> Floats:
        return np.add.reduceat(stats * self._counting, self._first) + TINY


def _alike(one: Node, other: Node) -> bool:
    return one.kind == other.kind and np.array_equal(one.scope, other.scope)


def _joint(node: Node, scope: Ints) -> Floats:
    """A node's rows as the statistics of a multivariate leaf. Its factors stay uncorrelated."""
    mean, covariance = np.zeros(len(scope)), np.zeros((len(scope), len(scope)))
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
