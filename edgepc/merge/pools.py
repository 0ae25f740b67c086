"""The two ways in which states become one circuit. Both take one state at a time, in bounded memory."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edgepc_device.learning.fleet import pooling
from edgepc_device.learning.rules.grow import Grow
from edgepc_device.learning.state import State
from edgepc_device.learning.trees.budget import shrink, size_in_bytes
from edgepc_device.learning.trees.leaves import Leaves
from edgepc_device.learning.trees.marginals import Marginals
from edgepc_device.learning.trees.tree import Node, flatten, pack, unpack, walk
from edgepc_device.model.circuit import Circuit, Floats, Ints, Kind
from edgepc_device.model.model import Model

Shape = tuple[bytes, ...]


class Sums:
    """Adds statistics to those that every state began with."""

    def __init__(self, first: Circuit) -> None:
        self._first, self._totals = pooling.split(first), pooling.split(first)
        # An added class borrows the shape of another, so it has at most as many shapes as there are classes.
        self._added: dict[int, dict[Shape, tuple[Circuit, float]]] = {}

    def add(self, state: State, labels: Ints, shares: Floats) -> Floats:
        """Add `shares` of a state's classes to the classes `labels`. Returns the shares that it took."""
        taken = np.zeros(len(shares))
        for index, lesson in enumerate(pooling.lessons(state, self._first)):
            rows = sum(state.class_rows[label] for label in lesson.labels)
            if rows:
                # The rows of classes that share their units cannot be told apart.
                taken[lesson.labels] = share = float(shares[lesson.labels].min())
                if index < len(self._totals):
                    pooling.add(self._totals[index], lesson.circuit, share)
                else:
                    self._add_new(int(labels[lesson.labels[0]]), lesson.circuit, share, rows)
        return taken

    def _add_new(self, label: int, piece: Circuit, share: float, rows: int) -> None:
        members, shape = self._added.setdefault(label, {}), pooling.shape(piece)
        if shape in members:
            total, before = members[shape]
            pooling.add(total, piece, share)
            members[shape] = total, before + share * rows
        else:
            members[shape] = pooling.scaled(piece, share), share * rows

    def circuit(self) -> Circuit:
        for total, first in zip(self._totals, self._first, strict=True):
            pooling.follow_sizes(total, first)
        added = [
            pooling.mixture([piece for piece, _ in members.values()], [rows for _, rows in members.values()])
            for _, members in sorted(self._added.items())
        ]
        return pooling.reunite(self._totals + added)


class Mixture:
    """Mixes grown trees, and merges their least used parts beyond the largest of the devices' budgets.

    Every tree holds the bundle's rows, so those are shared out among the devices that learned the class.
    """

    def __init__(self, model: Model, first: Circuit, devices: Mapping[int, int]) -> None:
        self._model, self._inputs, self._devices = model, first.inputs, devices
        self._given = unpack(first)
        self._marginals = Marginals(Leaves.like(first.inputs, walk(self._given)))
        self._unclaimed = [root.count for root in self._given]
        self._roots: dict[int, Node] = {}
        self._budget = self._size = 0

    def add(self, state: State, labels: Ints, shares: Floats) -> Floats:
        """As `Sums.add`."""
        rule = Grow(self._model, (state.model, state.arrays))
        self._budget = max(self._budget, int(state.arrays["counters"][1]))
        trees = unpack(rule.settled().branches[-1].circuit)
        for tree, label, share, rows in zip(trees, labels.tolist(), shares, state.class_rows, strict=True):
            if rows:
                claim = 0.0
                if label < len(self._given):
                    claim = share * self._given[label].count / self._devices[label]
                    self._unclaimed[label] -= claim
                self._join(label, tree, share * rows + claim, share)
        if self._size > 2 * self._budget:  # Twice, so that not every state pays for a pass over all trees.
            self._shrink()
        return shares

    def _join(self, label: int, tree: Node, rows: float, share: float) -> None:
        """Sums are rescaled so that the tree weighs `rows`. Leaves keep their evidence, but for the cap."""
        factor = rows / max(tree.count, 1.0)
        for node in walk([tree]):
            node.usage = node.count = node.count * factor
            node.stats = node.stats * share
        self._size += size_in_bytes([tree])
        if label in self._roots:
            members = [self._roots[label], tree]
            total = sum(member.count for member in members)
            tree = Node(Kind.SUM, np.arange(len(self._inputs)), total, members, usage=total)
        self._roots[label] = tree

    def _shrink(self) -> None:
        roots = list(self._roots.values())
        flatten(roots)
        shrink(roots, self._budget, self._marginals)
        self._size = size_in_bytes(roots)

    def circuit(self) -> Circuit:
        for label, (tree, rows) in enumerate(zip(self._given, self._unclaimed, strict=True)):
            if rows > 1e-6 * tree.count:  # no device learned the class, or the cap held
                self._join(label, tree, rows, 1.0)
        self._shrink()
        return pack(self._inputs, [root for _, root in sorted(self._roots.items())])
