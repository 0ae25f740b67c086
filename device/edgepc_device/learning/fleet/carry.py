"""Moving a device's memory to a new bundle. `docs/guides/fleet.md` says what is kept, and how."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgepc_device.inference.engine import Engine
from edgepc_device.inference.filling import fill
from edgepc_device.learning.fleet import pooling
from edgepc_device.learning.fleet.pooling import class_index, class_names, ledger_entry
from edgepc_device.learning.learner import Learner
from edgepc_device.learning.rules.flow import NEW_CLASS_ROWS
from edgepc_device.learning.state import State
from edgepc_device.model.carried import carried_branches, renumbered, reordered
from edgepc_device.model.circuit import Circuit, Floats, Ints
from edgepc_device.model.model import MAX_CLASSES, Branch, Model, Role
from edgepc_device.model.surgery import scaled_down
from edgepc_device.model.validation import require
from edgepc_device.model.vocabulary import Vocabulary, spelling

MOST_CARRIED = 2  # branches. Each adds about a factory branch to the time of a prediction
SEED_ROWS = 50  # drawn from a carried class, to start it in a local branch that lacks it


class Move:
    """One state on its way from an old model to a new one."""

    def __init__(self, old: Model, state: State, new: Model, rule: str) -> None:
        self.rule, self.report = rule, list[str]()
        self._old, self._state, self._new = old, state, new
        self._learner, self._names = pooling.started(new, rule), class_names(state.model)
        self._before, self._after = (model.absorbed.get(state.device, 0) for model in (old, new))
        self._rows = np.array(state.class_rows, np.float64)
        self._absorbed = self._absorbed_rows()
        self._class_rows = [0] * len(new.class_prior)
        self._given = [self._learner.rule.circuit.stats.copy()]

    def result(self, places: Ints, sent: State | None) -> State:
        branches = list(carried_branches(self._state.model, self._old))
        if self._same_components():
            branches += self._add_statistics(sent)
        else:
            branches += self._keep_as_branch(places)
        snapshot = self._learner.snapshot()
        model = self._with_carried(snapshot.model, branches, places)
        remembers = any(self._class_rows) or len(model.branches) > len(snapshot.model.branches)
        if self.rule == self._state.rule == "flow" and remembers:
            model = replace(model, trust=self._state.model.trust)
        arrays, count = snapshot.arrays, len(model.class_prior)
        if self.rule == "flow":
            arrays = {
                "given": np.concatenate(self._given),
                "unforgotten": np.zeros(count),
                "learned": np.zeros(1),
            }
        rows = self._class_rows + [0] * (count - len(self._class_rows))
        # The count goes on from what the new bundle has absorbed, even after a rollback.
        updates = max(self._state.updates, self._after)
        return replace(
            snapshot, updates=updates, model=model, class_rows=rows, scores=[0.0] * 3, arrays=arrays
        )

    def _absorbed_rows(self) -> Floats:
        """How many of the state's rows of each class are in the new model's counts."""
        device, rows = self._state.device, self._rows
        if self._after <= self._before:
            return np.zeros(len(rows))
        earlier, entry = ledger_entry(self._old, device).rows, ledger_entry(self._new, device)
        if entry.updates != self._after:  # an exported model, which does not record classes
            return rows * np.clip(1 - (self._state.updates - self._after) / max(rows.sum(), 1), 0, 1)
        absorbed = np.zeros(len(rows))
        for sign, recorded in ((1, entry.rows), (-1, earlier)):
            for name, count in recorded.items():
                if (label := class_index(self._state.model, name)) is not None:
                    absorbed[label] += sign * count
        return np.clip(absorbed, 0, rows)

    def _same_components(self) -> bool:
        """Whether the new model has the old one's units, with the same rows in them and perhaps more."""
        same_order = self._old.schema.features == self._new.schema.features
        if not (same_order and self.rule == self._state.rule and pooling.adds_up(self.rule)):
            return False
        old, new = (pooling.split(model.factory.circuit) for model in (self._old, self._new))
        count = len(self._old.factory.classes)
        if self._after < self._before or class_names(self._old)[:count] != class_names(self._new)[:count]:
            return False
        # Merging leaves the factory's statistics alone under `flow`, and its centroids under `centroid`.
        return len(old) <= len(new) and all(
            pooling.shape(a) == pooling.shape(b)
            and (np.array_equal(a.stats, b.stats) or (self.rule == "centroid" and len(a.centroids) > 0))
            for a, b in zip(old, new, strict=False)
        )

    def _add_statistics(self, sent: State | None) -> list[Branch]:
        """Add what the new model lacks to its local branch. Returns the classes that did not fit there."""
        pieces, classes = pooling.split(self._learner.rule.circuit), self._new.classes
        owners = [index for index, piece in enumerate(pieces) for _ in piece.roots]
        misfits: dict[int, Circuit] = {}
        for lesson in self._unabsorbed(sent):
            rows = (self._rows - self._absorbed)[lesson.labels]
            name = self._names[lesson.labels[0]]
            label = class_index(self._new, name)
            if label is None:
                label, classes = len(classes), classes.with_word(name)
                pieces.append(lesson.circuit)
                self._given.append(scaled_down(lesson.circuit, NEW_CLASS_ROWS).stats)
                self._class_rows.append(0)
            elif not pooling.add_to_class(pieces[owners[label]], lesson.circuit, float(rows.sum())):
                misfits[lesson.labels[0]] = lesson.circuit
                continue
            self._class_rows[label : label + len(rows)] = np.rint(rows).astype(int).tolist()
        self._check_room(len(classes))
        for piece, first in zip(pieces, pooling.split(self._learner.rule.circuit), strict=False):
            pooling.follow_sizes(piece, first)
        self._learner.rule.install(_without_negative_counts(pooling.reunite(pieces)), classes)
        self.report.append(
            f"the new bundle has the same components: {self._absorbed.sum():.0f} rows were in it already, "
            f"and {(self._rows - self._absorbed).sum():.0f} were added"
        )
        if not misfits:
            return []
        return [
            Branch(Role.CARRIED, pooling.reunite(list(misfits.values())), np.array(list(misfits), np.int32))
        ]

    def _unabsorbed(self, sent: State | None) -> list[pooling.Lesson]:
        """The state's lessons, less the absorbed rows.

        Those are known exactly from the copy that was sent. Otherwise they are taken to be like the rest.
        """
        first = pooling.split(pooling.started(self._old, self.rule).rule.circuit)
        copies = (
            {class_names(sent.model)[c.labels[0]]: c for c in pooling.lessons(sent, first)} if sent else {}
        )
        found = []
        for lesson in pooling.lessons(self._state, first):
            label = lesson.labels[0]
            rows, absorbed = self._rows[lesson.labels].sum(), self._absorbed[lesson.labels].sum()
            added = label >= len(self._old.class_prior)  # It may have rows that no count shows: its seeds.
            if absorbed >= rows and (rows or not added):
                continue
            source, held = lesson.circuit, rows
            copy = copies.get(self._names[label])
            if sent and copy and pooling.shape(copy.circuit) == pooling.shape(source):
                source, held = copy.circuit, sum(sent.class_rows[k] for k in copy.labels)
            if absorbed:
                pooling.add(lesson.circuit, source, -min(absorbed / max(held, 1), 1))
            found.append(lesson)
        return found

    def _keep_as_branch(self, places: Ints) -> list[Branch]:
        """The old local branch, weighted by the share of the device's rows that the new model lacks."""
        model = Learner(self._old, self._state.rule, self._state).rule.settled()
        self._seed_missing_classes(Engine(model), places)
        absorbed = self._absorbed.sum() + min(self._before, self._after)
        lacking = self._rows.sum() + self._before - absorbed
        if lacking < 0.5:
            self.report.append("the old local branch has no rows that the new bundle lacks")
            return []
        self.report.append(
            "the new bundle has other components: the old local branch stays as a carried branch"
        )
        return [replace(model.branches[-1], role=Role.CARRIED, weight=float(lacking / (lacking + absorbed)))]

    def _seed_missing_classes(self, engine: Engine, places: Ints) -> None:
        """Start each class that the device knows and the new model does not, from rows drawn from it."""
        merged_before = Vocabulary(ledger_entry(self._old, self._state.device).rows)
        for label, name in enumerate(self._state.model.classes.words):
            own = self._rows[label] or label >= len(self._old.classes) or merged_before.find(name) is not None
            if own and self._new.classes.find(name) is None:
                self._check_room(len(self._learner.classes) + 1)
                blank, rng = np.full((SEED_ROWS, len(places)), np.nan), np.random.default_rng(0)
                rows = fill(engine, blank, np.full(SEED_ROWS, label), "draw", rng)
                self._learner.learn(np.ascontiguousarray(rows[:, np.argsort(places)]), [name] * SEED_ROWS)
                self.report.append(f"the class {spelling(name)!r} is not in the new bundle, and was kept")
        self._given = [self._learner.rule.circuit.stats.copy()]

    def _with_carried(self, model: Model, branches: list[Branch], places: Ints) -> Model:
        labels = [class_index(model, name) for name in self._names]
        moved = [
            new
            for old in branches
            for new in renumbered(replace(old, circuit=reordered(old.circuit, places)), labels)
            # A bundle that was exported from this device has them already.
            if not any(np.array_equal(new.circuit.stats, held.circuit.stats) for held in self._new.branches)
        ]
        if len(moved) > MOST_CARRIED:
            self.report.append(f"the oldest carried branch was dropped: a state keeps {MOST_CARRIED}")
        return replace(model, branches=(*model.branches[:-1], *moved[-MOST_CARRIED:], model.branches[-1]))

    @staticmethod
    def _check_room(classes: int) -> None:
        require(classes <= MAX_CLASSES, f"the bundle and the state have over {MAX_CLASSES} classes together")


def _without_negative_counts(circuit: Circuit) -> Circuit:
    """Subtracting rows that were added can leave a count just below 0."""
    counts = np.repeat(~circuit.is_real_leaf, np.diff(circuit.stat_start))
    np.maximum(circuit.stats, 0, out=circuit.stats, where=counts)
    np.maximum(circuit.sizes, 0, out=circuit.sizes)
    return circuit
