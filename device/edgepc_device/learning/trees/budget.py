"""Keeping trees within a size, by merging the children that recent rows have used least."""

from __future__ import annotations

import numpy as np

from edgepc_device.learning.trees.marginals import Marginals
from edgepc_device.learning.trees.tree import Node, flatten, walk
from edgepc_device.model.circuit import TINY, Floats, Kind

# A block's own entries, its link in its parent, and the count and cluster sizes of its edge.
_BLOCK_BYTES = 14 + 4 + 3 * 8


def size_in_bytes(roots: list[Node]) -> int:
    """A close upper bound on the arrays of the packed circuit, less those that describe its inputs."""
    nodes = walk(roots)
    priors = {(p.strength, p.floor, p.dof, p.spread.tobytes()) for p in {node.prior for node in nodes}}
    return _own_bytes(nodes) + sum(24 + len(prior[-1]) for prior in priors)


def _own_bytes(nodes: list[Node]) -> int:
    features = sum(len(node.scope) * ((not node.children) + (node.centroid is not None)) for node in nodes)
    return _BLOCK_BYTES * len(nodes) + 4 * features + 8 * sum(len(node.stats) for node in nodes)


def shrink(roots: list[Node], budget: int, marginals: Marginals) -> None:
    """Merge until the trees fit, or have no sum left. No row is lost: merged statistics add up."""
    while (excess := size_in_bytes(roots) - budget) > 0:
        # The deepest sums have only such children, so there is a pair for as long as there is a sum.
        families = {
            node: [child for child in node.children if not any(part.children for part in child.children)]
            for node in walk(roots)
            if node.kind == Kind.SUM
        }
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


def _partner(child: Node, siblings: list[Node], locations: dict[Node, Floats]) -> Node:
    """The sibling whose merge moves the means of recent rows least. So idle children pair up."""
    distance = ((np.array([locations[node] for node in siblings]) - locations[child]) ** 2).sum(axis=1)
    count, usage = np.array([(node.count, node.usage) for node in siblings]).T
    share = count / (count + child.count + TINY)
    return siblings[int(np.argmin(distance * (child.usage * share**2 + usage * (1 - share) ** 2)))]


def _merge(child: Node, partner: Node, marginals: Marginals) -> int:
    """Add a child to its partner, and return the bytes that this frees."""
    before = _own_bytes(walk([child, partner]))
    merged = marginals.pooled(partner, child)
    partner.take_over(merged)
    partner.count, partner.size, partner.usage = merged.count, merged.size, merged.usage
    if partner.centroid is not None:
        partner.centroid = marginals.centroid(partner)
    return before - _own_bytes(walk([partner]))
