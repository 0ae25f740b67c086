"""Building the trees for one choice of settings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgepc.training.fitting import TrainingSet
from edgepc.training.scaling import fit_inputs
from edgepc.training.settings import Settings
from edgepc_device.learning.kernels.tree_flows import spread_rows
from edgepc_device.learning.trees.build import Builder
from edgepc_device.learning.trees.leaves import Leaves, real_moments
from edgepc_device.learning.trees.tree import Node, engine_for, pack, walk
from edgepc_device.model.circuit import Circuit, Floats, Inputs
from edgepc_device.model.surgery import assemble, parts


@dataclass(frozen=True)
class Choice:
    """Everything that held-out rows decide. The defaults are where the search starts."""

    evidence: float = 5.0  # that two features need in order to count as dependent
    least_rows: int = 50  # with fewer, a node is not split
    warp: bool = False
    smoothing: float = 0.1  # the pseudo-count of discrete leaves
    strength: float = 3.0  # how many rows the pooled spread is worth in a real leaf
    dof: float = 0.0  # of multivariate leaves: 0 is a Gaussian
    temperature: float = 1.0  # softens the flows of EM
    epochs: int = 0

    @property
    def shape(self) -> tuple[float, int, bool]:
        """The settings that decide the trees."""
        return self.evidence, self.least_rows, self.warp


class Forest:
    """Circuits for one set of rows. Choices share the trees and the epochs that they have in common."""

    def __init__(self, data: TrainingSet, settings: Settings, seed: int) -> None:
        if data.weights is not None:
            data = data.subset(data.repeated(np.arange(len(data.rows))))
        self._schema = data.schema
        self._rows = data.rows
        self._members = data.members()
        self._seed = seed
        self._joint = settings.leaves != "gaussian" and data.real_feature_count > 1
        self._transformed: dict[bool, tuple[Inputs, Floats]] = {}
        self._trees: dict[tuple[float, int, bool], list[Node]] = {}
        self._refined: dict[tuple[Any, ...], list[Floats]] = {}

    def circuit(self, choice: Choice) -> Circuit:
        """The circuit of all classes."""
        return assemble(part for circuit in self.circuits(choice) for part in parts(circuit))

    def circuits(self, choice: Choice) -> list[Circuit]:
        """One for each class."""
        inputs, _ = self._transform(choice.warp)
        roots = self._grow(choice)
        leaf_nodes = [node for node in walk(roots) if not node.children]
        variance, covariance = _pooled_spread(leaf_nodes, len(inputs), self._joint)
        leaves = Leaves(inputs, choice.smoothing, choice.strength, variance, covariance, dof=choice.dof)
        for node in leaf_nodes:
            node.prior = leaves.prior(node.kind, node.scope)
        circuits = [pack(inputs, [root]) for root in roots]
        for epoch in range(choice.epochs):
            # Priors are not in the key: they hardly move the flows, and are chosen again afterwards.
            key = (choice.shape, choice.temperature, epoch)
            if key not in self._refined:
                self._refined[key] = self._epoch(circuits, choice)
            refined = zip(circuits, self._refined[key], strict=True)
            circuits = [replace(circuit, stats=stats) for circuit, stats in refined]
        return circuits

    def _transform(self, warp: bool) -> tuple[Inputs, Floats]:
        if warp not in self._transformed:
            inputs = fit_inputs(self._schema, self._rows, warp=warp)
            self._transformed[warp] = inputs, np.ascontiguousarray(inputs.learnable(self._rows))
        return self._transformed[warp]

    def _grow(self, choice: Choice) -> list[Node]:
        if choice.shape not in self._trees:
            inputs, values = self._transform(choice.warp)
            leaves = Leaves(inputs, choice.smoothing, 1.0, np.ones(len(inputs)))
            builder = Builder(leaves, choice.evidence, choice.least_rows, self._joint)
            rng = np.random.default_rng(self._seed)
            scope = np.arange(len(inputs))
            self._trees[choice.shape] = [builder.build(values, rows, scope, rng) for rows in self._members]
        return self._trees[choice.shape]

    def _epoch(self, circuits: list[Circuit], choice: Choice) -> list[Floats]:
        """Each circuit's statistics after one step of EM."""
        _, values = self._transform(choice.warp)
        rows = np.where(np.isnan(values), np.nan, self._rows).astype(np.float64, order="C")
        all_stats = []
        for circuit, members in zip(circuits, self._members, strict=True):
            roots = np.full(len(members), len(circuit) - 1)
            temperatures = np.full(len(circuit), choice.temperature)
            engine = engine_for(self._schema, circuit)
            spread = spread_rows(engine, rows[members], values[members], roots, circuit.stats, temperatures)
            all_stats.append(spread[0])
        return all_stats


def _pooled_spread(leaves: list[Node], features: int, joint: bool) -> tuple[Floats, Floats | None]:
    """Each feature's variance within its leaves and, for multivariate leaves, their covariance."""
    variance = np.zeros(features)
    rows = np.zeros(features)
    covariance = np.zeros((features, features)) if joint else None
    for leaf in leaves:
        if leaf.kind.is_real_leaf:
            _, spread = real_moments(leaf)
            scatter = leaf.count * spread
            is_matrix = scatter.ndim == 2
            variance[leaf.scope] += scatter.diagonal() if is_matrix else scatter
            rows[leaf.scope] += leaf.count
            if covariance is not None and is_matrix:
                covariance[np.ix_(leaf.scope, leaf.scope)] += scatter
    # One row's worth of the overall variance, for leaves whose rows are all alike.
    variance = (np.maximum(variance, 0) + 1) / (rows + 1)
    if covariance is not None:
        covariance /= rows.max() + 1
        np.fill_diagonal(covariance, variance)
    return variance, covariance
