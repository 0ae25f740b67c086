"""The default rule: a row is routed by the circuit's posterior, into a local branch beside the factory's."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgepc_device.learning.rules.base import Labels, Rule
from edgepc_device.learning.rules.spread import next_pooling, pooled_spreads, spreads_of, with_spreads
from edgepc_device.model.circuit import Arrays, Circuit, Floats
from edgepc_device.model.model import Branch, Model, Role
from edgepc_device.model.surgery import assemble, parts, scaled_down
from edgepc_device.model.validation import require
from edgepc_device.model.vocabulary import Vocabulary

START_ROWS = 50.0  # what each class of the local branch is worth at first, so that it moves quickly
NEW_CLASS_ROWS = 0.1  # what the shape that a new class borrows is worth
# Below one half, so that the local branch overrules the factory only after it has been right twice.
FIRST_TRUST = 0.27
FORGETTING_STEPS = 8  # per half-life. Each costs a derivation of the class


class Flow(Rule):
    OPTIONS = frozenset({"half_life"})

    def __init__(
        self, bundle: Model, saved: tuple[Model, Arrays] | None, half_life: float | None = None
    ) -> None:
        super().__init__(bundle, saved)
        self._half_life = half_life
        # The statistics that the local branch was given. It has learned the difference.
        self.given: Floats = saved[1]["given"] if saved else np.zeros(0)
        self._unforgotten: Floats = saved[1]["unforgotten"].astype(np.float64) if saved else np.zeros(0)
        self._learned = int(saved[1]["learned"].sum()) if saved else 0
        self._pooling_due = next_pooling(self._learned)
        if saved:
            fits = (
                self.given.shape == self.circuit.stats.shape
                and self._unforgotten.shape == self.circuit.roots.shape
            )
            require(fits and np.isfinite(self.given).all(), "the rule's arrays do not fit the local branch")

    def learn(self, rows: Floats, labels: Labels, worth: float) -> None:
        if self._half_life is None and (learned := self._learned + len(rows)) < self._pooling_due:
            self.engine.learn(rows, labels, worth)
            self._learned = learned
            return
        if len(rows) > 1:
            self.bundle.schema.check(rows)
        first = 0
        while first < len(rows):
            end = first + 1 if self._half_life else min(first + self._pooling_due - self._learned, len(rows))
            self.engine.learn(rows[first:end], labels[first:end], worth)
            self._learned += end - first
            if self._half_life:
                self._age(labels[first], self._half_life)
            if self._learned == self._pooling_due:
                self._pooling_due = next_pooling(self._learned)
                self._pool_spread()
            first = end

    def _pool_spread(self) -> None:
        if spreads := pooled_spreads(self.circuit, self.given, spreads_of(self.bundle.branches[-1].circuit)):
            self.install(with_spreads(self.circuit, spreads))

    def _age(self, label: int, half_life: float) -> None:
        """Time runs per class, in its own rows, so a class that is not met for a while is not lost."""
        self._unforgotten[label] += 1
        if self._unforgotten[label] * FORGETTING_STEPS < half_life:
            return
        circuit, kept = self.circuit, 0.5 ** (self._unforgotten[label] / half_life)
        blocks = circuit.below(circuit.roots[label])
        for block in blocks:
            span = slice(*circuit.stat_start[block : block + 2])
            circuit.stats[span] = kept * circuit.stats[span] + (1 - kept) * self.given[span]
        self.engine.rederive(blocks)
        self._unforgotten[label] = 0

    def arrays(self) -> Arrays:
        return {
            "given": self.given,
            "unforgotten": self._unforgotten.copy(),
            "learned": np.array([self._learned]),
        }

    def first_circuit(self) -> Circuit:
        # Assembled, so that adding or resetting a class leaves the other statistics where they are.
        local = self.bundle.local
        return assemble(
            parts(local.circuit if local else scaled_down(self.bundle.factory.circuit, START_ROWS))
        )

    def with_local(self, circuit: Circuit) -> Model:
        local = Branch(Role.LOCAL, circuit, np.arange(len(circuit.roots), dtype=np.int32))
        return replace(self.bundle, branches=(*self.bundle.branches, local), trust=FIRST_TRUST)

    def start(self) -> None:
        super().start()
        self.given, self._unforgotten = self.circuit.stats.copy(), np.zeros(len(self.circuit.roots))

    def new_class(self, donor: Circuit) -> Circuit:
        return scaled_down(donor, NEW_CLASS_ROWS)

    def add_class(self, classes: Vocabulary, row: Floats) -> None:
        super().add_class(classes, row)
        self.given = np.concatenate([self.given, self.circuit.stats[len(self.given) :]])
        self._unforgotten = np.append(self._unforgotten, 0)

    def reset_class(self, label: int) -> None:
        given = self.without_learning(replace(self.circuit, stats=self.given), label).stats
        super().reset_class(label)
        self.given, self._unforgotten = given, np.zeros(len(self.circuit.roots))
        self._pool_spread()
