"""Incremental structure learning: one mini-batch at a time, within a budget."""

from __future__ import annotations

import math

import numpy as np

from edgepc_device.inference.engine import Engine
from edgepc_device.learning.kernels.tree_flows import spread_rows
from edgepc_device.learning.trees.augment import Augmenter, MiniBatch
from edgepc_device.learning.trees.budget import shrink, size_in_bytes
from edgepc_device.learning.trees.leaves import Leaves
from edgepc_device.learning.trees.marginals import Marginals
from edgepc_device.learning.trees.tree import Node, engine_for, flatten, pack, product, unpack, walk
from edgepc_device.model.circuit import Circuit, Floats, Ints, Kind
from edgepc_device.model.schema import Schema

HORIZON = 4096  # rows of a class, over which usage fades by a factor of e
HARD = 1e-3  # a temperature at which a row goes to its best child alone


class Grower:
    """A tree for each class. It starts as a copy of `given`, whose priors new leaves follow."""

    def __init__(self, schema: Schema, given: Circuit, published: bool) -> None:
        self._schema, self._given, self._published = schema, given, published
        self.roots = _read(given)
        self._leaves = Leaves.like(given.inputs, walk(self.roots))
        self._marginals = Marginals(self._leaves)

    def resume(self, circuit: Circuit, usage: Floats) -> None:
        self.roots = unpack(circuit)
        for node in walk(self.roots):
            node.usage = float(usage[node.block])

    def pack(self) -> Circuit:
        return pack(self._given.inputs, self.roots)

    def usage(self) -> Floats:
        """For each block of the circuit that was last packed."""
        return np.array([node.usage for node in sorted(walk(self.roots), key=lambda node: node.block)])

    def least_size(self) -> int:
        """The bytes of a circuit without sums, which no merge can reduce."""
        return size_in_bytes([self._empty() for _ in self.roots])

    def add_class(self) -> None:
        self.roots.append(self._empty())

    def reset_class(self, label: int) -> None:
        """Take the class back to the given circuit, or remove it if that lacks it."""
        self.roots[label : label + 1] = _read(self._given)[label : label + 1]

    def learn(self, engine: Engine, rows: Floats, labels: Ints, seed: int, budget: int) -> None:
        """Learn a mini-batch of valid rows. The last branch of `engine` is what `pack` last returned."""
        values = self._given.inputs.learnable(rows)
        rows = np.where(np.isnan(values), np.nan, rows)
        batch = MiniBatch(self._schema, rows, values, engine.unit_values(rows))
        augmenter = Augmenter(
            self._leaves, self._marginals, batch, np.random.default_rng(seed), self._published
        )
        room = min(max(2 - 2 * size_in_bytes(self.roots) / budget, 0.0), 1.0)
        for label in np.unique(labels):
            members, root = np.flatnonzero(labels == label), self.roots[label]
            if root.count == 0:
                self.roots[label] = augmenter.plant(members)
                continue
            augmenter.augment(root, members, room)
            fading = math.exp(-len(members) / HORIZON)
            for node in walk([root]):
                node.usage *= fading
        self._count(
            engine_for(self._schema, self.pack()) if augmenter.new else engine, batch, labels, augmenter
        )
        shrink(self.roots, budget, self._marginals)

    def _empty(self) -> Node:
        return product(self._leaves.empty(np.arange(len(self._schema)), self._leaves.joint))

    def _count(self, engine: Engine, batch: MiniBatch, labels: Ints, augmenter: Augmenter) -> None:
        """Add each row once, along its flows."""
        circuit, nodes = engine.model.branches[-1].circuit, walk(self.roots)
        first, guide, temperatures = circuit.stat_start.tolist(), circuit.stats.copy(), np.ones(len(circuit))
        for node in nodes:
            if node.kind == Kind.SUM:
                weights = [augmenter.weights.get(child, child.count) for child in node.children]
                guide[first[node.block] : first[node.block + 1]] = weights
                temperatures[node.block] = HARD if self._published else _temperature(node)
        roots = np.array([root.block for root in self.roots])[labels]
        stats, flows = spread_rows(engine, batch.rows, batch.values, roots, guide, temperatures)
        for node in augmenter.new:
            node.count, node.usage, node.stats = 0.0, 0.0, np.zeros_like(node.stats)
        for node, flow in zip(nodes, flows[[node.block for node in nodes]].tolist(), strict=True):
            node.count += flow
            node.usage += flow
            if flow and not node.children:
                node.stats = node.stats + stats[first[node.block] : first[node.block + 1]]
        for node in nodes:
            if node.kind == Kind.SUM and node.count:  # A new child may have lost all its rows to others.
                node.children = [child for child in node.children if child.count] or node.children
        flatten(self.roots)


def _read(circuit: Circuit) -> list[Node]:
    """The trees of a circuit that has no record of its usage: all its rows count as equally recent."""
    roots = unpack(circuit)
    flatten(roots)
    for root in roots:
        recent = HORIZON / max(root.count, HORIZON)
        for node in walk([root]):
            node.usage = node.count * recent
    return roots


def _temperature(node: Node) -> float:
    """The more features a posterior rests on, the more overconfident it is."""
    return min(max(0.3 * math.sqrt(len(node.scope)), 1.0), 2.5)
