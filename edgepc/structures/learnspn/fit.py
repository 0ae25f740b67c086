"""`structure="learnspn"`: a tree for each class, with settings chosen on held-out training rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from edgepc.progress import progress
from edgepc.training.fitting import Fit, HeldOut, TrainingSet, Trial
from edgepc.training.scaling import fit_inputs
from edgepc.training.settings import Settings
from edgepc.training.splits import hold_out
from edgepc_device.learning.kernels.tree_flows import spread_rows
from edgepc_device.learning.trees.build import Builder
from edgepc_device.learning.trees.leaves import Leaves, real_moments
from edgepc_device.learning.trees.tree import Node, engine_for, pack, walk
from edgepc_device.model.circuit import Circuit, Family, Floats, Inputs, Kind
from edgepc_device.model.surgery import assemble, parts

HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = 2000
LEAST_HELD_OUT = 10
MOST_EPOCHS = 8
# A held-out row counts as at most this much better or worse under one choice than under another.
LARGEST_SAY = 25.0


@dataclass(frozen=True)
class Choice:
    """Everything that held-out rows decide. The defaults are where the search starts."""

    evidence: float = 5.0
    least_rows: int = 50
    warp: bool = False
    smoothing: float = 0.1
    strength: float = 3.0
    dof: float = 0.0
    temperature: float = 1.0
    epochs: int = 0


LADDERS: dict[str, Sequence[Any]] = {
    "evidence": (0.2, 2.0, 5.0, 12.0, 30.0),
    "least_rows": (12, 25, 50, 100, 200, 400, 800, 1600),
    "warp": (False, True),
    "smoothing": (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
    "strength": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0),
    "dof": (6.0, 20.0, 0.0),
    "temperature": (1.0, 1.3, 1.7, 2.2),
}


def fit(data: TrainingSet, settings: Settings) -> Fit:
    rng = np.random.default_rng(settings.random_state)
    split = hold_out(data, min(HELD_OUT_SHARE, MOST_HELD_OUT / len(data.rows)), rng)
    seed, choice, trials = int(rng.integers(2**32)), Choice(epochs=settings.epochs or 0), []
    if len(split.held) >= LEAST_HELD_OUT:
        choice, circuit = search(data.subset(split.kept), data.subset(split.held), settings, seed)
        trials.append(Trial(circuit, split.held))
    return Fit(_Training(data, settings, seed).circuit(choice), trials, HeldOut.from_trials(data, trials))


def search(data: TrainingSet, held: TrainingSet, settings: Settings, seed: int) -> tuple[Choice, Circuit]:
    """The choice that suits some held-out rows, and the circuit that it gives on the others."""
    training = _Training(data, settings, seed)
    choice = _choose(training, held, settings)
    return choice, training.circuit(choice)


def _choose(training: _Training, held: TrainingSet, settings: Settings) -> Choice:
    rows, labels = held.rows.astype(np.float64, order="C"), held.labels

    @cache
    def scores(choice: Choice) -> Floats:
        circuits = enumerate(training.circuits(choice))
        return np.concatenate(
            [engine_for(training.schema, c).log_prob(rows[labels == label]) for label, c in circuits]
        )

    def better(new: Choice, old: Choice) -> bool:
        return bool(np.clip(scores(new) - scores(old), -LARGEST_SAY, LARGEST_SAY).mean() > 1e-4)

    real = [feature.family == Family.REAL for feature in training.schema.features]
    priors = ["smoothing"] * (not all(real)) + ["strength"] * any(real)
    form = ["warp", "dof"] * (settings.leaves == "auto" and any(real))
    choice = Choice()
    for name in progress([*priors, *form, "evidence", "least_rows", *priors, "epochs", *priors], "choosing"):
        choice = (
            _choose_em(choice, settings.epochs, better) if name == "epochs" else _climb(choice, name, better)
        )
    return choice


def _choose_em(choice: Choice, epochs: int | None, better: Callable[[Choice, Choice], bool]) -> Choice:
    if epochs == 0:
        return choice
    refined = _climb(replace(choice, epochs=2), "temperature", better)
    if epochs:
        return replace(refined, epochs=epochs)
    while better(refined, choice):
        choice, refined = refined, replace(refined, epochs=min(refined.epochs + 2, MOST_EPOCHS))
    return choice


def _climb(choice: Choice, name: str, better: Callable[[Choice, Choice], bool]) -> Choice:
    """Move one setting up its ladder, or else down, for as long as that helps."""
    ladder = LADDERS[name]
    position = ladder.index(getattr(choice, name))
    for rungs in (ladder[position + 1 :], ladder[:position][::-1]):
        best = choice
        for value in rungs:
            if not better(candidate := replace(choice, **{name: value}), best):
                break
            best = candidate
        if best != choice:
            return best
    return choice


class _Training:
    """Circuits for one set of rows. Choices share the trees and the epochs that they have in common."""

    def __init__(self, data: TrainingSet, settings: Settings, seed: int) -> None:
        self.schema, self._rows, self._members, self._seed = data.schema, data.rows, data.members(), seed
        real = sum(feature.family == Family.REAL for feature in data.schema.features)
        self._joint = settings.leaves != "gaussian" and real > 1
        self._transformed: dict[bool, tuple[Inputs, Floats]] = {}
        self._trees: dict[tuple[float, int, bool], list[Node]] = {}
        self._refined: dict[tuple[Any, ...], list[Floats]] = {}

    def circuit(self, choice: Choice) -> Circuit:
        return assemble(part for circuit in self.circuits(choice) for part in parts(circuit))

    def circuits(self, choice: Choice) -> list[Circuit]:
        """One for each class."""
        inputs, _ = self._transform(choice.warp)
        roots = self._grow(choice)
        nodes = [node for node in walk(roots) if not node.children]
        variance, covariance = _pooled_spread(nodes, len(inputs), self._joint)
        leaves = Leaves(inputs, choice.smoothing, choice.strength, variance, covariance, dof=choice.dof)
        for node in nodes:
            node.prior = leaves.prior(node.kind, node.scope)
        circuits = [pack(inputs, [root]) for root in roots]
        for epoch in range(choice.epochs):
            # Priors are not in the key: they hardly move the flows, and are chosen again afterwards.
            key = choice.evidence, choice.least_rows, choice.warp, choice.temperature, epoch
            if key not in self._refined:
                self._refined[key] = self._epoch(circuits, choice)
            circuits = [
                replace(c, stats=stats) for c, stats in zip(circuits, self._refined[key], strict=True)
            ]
        return circuits

    def _transform(self, warp: bool) -> tuple[Inputs, Floats]:
        if warp not in self._transformed:
            inputs = fit_inputs(self.schema, self._rows, warp=warp)
            self._transformed[warp] = inputs, np.ascontiguousarray(inputs.learnable(self._rows))
        return self._transformed[warp]

    def _grow(self, choice: Choice) -> list[Node]:
        key = choice.evidence, choice.least_rows, choice.warp
        if key not in self._trees:
            inputs, values = self._transform(choice.warp)
            leaves = Leaves(inputs, choice.smoothing, 1.0, np.ones(len(inputs)))
            builder = Builder(leaves, choice.evidence, choice.least_rows, self._joint)
            rng, scope = np.random.default_rng(self._seed), np.arange(len(inputs))
            self._trees[key] = [builder.build(values, members, scope, rng) for members in self._members]
        return self._trees[key]

    def _epoch(self, circuits: list[Circuit], choice: Choice) -> list[Floats]:
        _, values = self._transform(choice.warp)
        rows = np.where(np.isnan(values), np.nan, self._rows).astype(np.float64, order="C")
        stats = []
        for circuit, members in zip(circuits, self._members, strict=True):
            roots, temperatures = (
                np.full(len(members), len(circuit) - 1),
                np.full(len(circuit), choice.temperature),
            )
            engine = engine_for(self.schema, circuit)
            stats.append(
                spread_rows(engine, rows[members], values[members], roots, circuit.stats, temperatures)[0]
            )
        return stats


def _pooled_spread(leaves: list[Node], features: int, joint: bool) -> tuple[Floats, Floats | None]:
    """Each feature's variance within its leaves and, for multivariate leaves, their covariance."""
    variance, rows = np.zeros(features), np.zeros(features)
    covariance = np.zeros((features, features)) if joint else None
    for leaf in leaves:
        if leaf.kind <= Kind.MULTIVARIATE:
            spread = leaf.count * real_moments(leaf)[1]
            variance[leaf.scope] += spread.diagonal() if spread.ndim == 2 else spread
            rows[leaf.scope] += leaf.count
            if covariance is not None and spread.ndim == 2:
                covariance[np.ix_(leaf.scope, leaf.scope)] += spread
    # One row's worth of the overall variance, for leaves whose rows are all alike.
    variance = (np.maximum(variance, 0) + 1) / (rows + 1)
    if covariance is not None:
        covariance /= rows.max() + 1
        np.fill_diagonal(covariance, variance)
    return variance, covariance
