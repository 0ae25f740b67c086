"""Keeping trees within a size, by merging the children that recent rows have used least."""

from __future__ import annotations

import numpy as np

from edgepc_device.learning.trees.marginals import Marginals
from edgepc_device.learning.trees.tree import Node, flatten, walk
from edgepc_device.model.circuit import TINY, Floats, Kind

_DOUBLE_BYTES = 8
_FEATURE_BYTES = 4  # of a link to it, or of its entry in a centroid
_RECORD_BYTES = 14  # a block's kind, width, fan, anchor and the start of its prior
_LINK_BYTES = 4
_EDGE_BYTES = 3 * _DOUBLE_BYTES  # its count, and a cluster size at either end
_BLOCK_BYTES = _RECORD_BYTES + _LINK_BYTES + _EDGE_BYTES


def size_in_bytes(roots: list[Node]) -> int:
    """A close upper bound on the arrays of the packed circuit, less those that describe its inputs."""
    nodes = walk(roots)
    priors = {node.prior for node in nodes}
    distinct_priors = {prior.packed().tobytes() for prior in priors}
    return _own_bytes(nodes) + sum(map(len, distinct_priors))


def _own_bytes(nodes: list[Node]) -> int:
    leaf_features = sum(len(node.scope) for node in nodes if not node.children)
    centroid_features = sum(len(node.scope) for node in nodes if node.centroid is not None)
    stats = sum(len(node.stats) for node in nodes)
    return (
        _BLOCK_BYTES * len(nodes)
        + _FEATURE_BYTES * (leaf_features + centroid_features)
        + _DOUBLE_BYTES * stats
    )


def shrink(roots: list[Node], budget: int, marginals: Marginals) -> None:
    """Merge until the trees fit, or have no sum left. No row is lost: merged statistics add up."""
    while (excess := size_in_bytes(roots) - budget) > 0:
        # The deepest sums have only such children, so there is a pair for as long as there is a sum.
        families = {node: _children_without_sums(node) for node in walk(roots) if node.kind == Kind.SUM}
        if not families:
            return
        candidates = [(child, parent) for parent, children in families.items() for child in children]
        locations: dict[Node, Floats] = {}
        for child, parent in sorted(candidates, key=lambda pair: pair[0].usage):
            siblings = families[parent]
            if excess <= 0:
                break
            if len(siblings) > 1:
                locations |= {node: marginals.location(node) for node in siblings if node not in locations}
                siblings.remove(child)
                parent.children.remove(child)
                partner = _partner(child, siblings, locations)
                excess -= _merge(child, partner, marginals)
                del locations[partner]
        flatten(roots)


def _children_without_sums(node: Node) -> list[Node]:
    """Leaves, and products of leaves."""
    return [child for child in node.children if not any(part.children for part in child.children)]


def _partner(child: Node, siblings: list[Node], locations: dict[Node, Floats]) -> Node:
    """The sibling whose merge moves the means of recent rows least. So idle children pair up."""
    offsets = np.array([locations[node] for node in siblings]) - locations[child]
    distance = (offsets**2).sum(axis=1)
    count = np.array([node.count for node in siblings])
    usage = np.array([node.usage for node in siblings])
    share = count / (count + child.count + TINY)
    disturbance = distance * (child.usage * share**2 + usage * (1 - share) ** 2)
    return siblings[int(np.argmin(disturbance))]


def _merge(child: Node, partner: Node, marginals: Marginals) -> int:
    """Add a child to its partner, and return the bytes that this frees."""
    before = _own_bytes(walk([child, partner]))
    merged = marginals.pooled(partner, child)
    partner.take_over(merged)
    partner.count = merged.count
    partner.size = merged.size
    partner.usage = merged.usage
    if partner.centroid is not None:
        partner.centroid = marginals.centroid(partner)
    return before - _own_bytes(walk([partner]))
