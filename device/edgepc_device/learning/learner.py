"""A model that learns: a rule, the classes that it meets, and snapshots of its state."""

from __future__ import annotations

import copy
import numbers
import uuid
from dataclasses import replace
from typing import Any

import numpy as np

from edgepc_device.learning.rules import rule_named
from edgepc_device.learning.rules.base import copy_local
from edgepc_device.learning.state import State
from edgepc_device.model.carried import without_carried_class
from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import MAX_CLASSES, Model, Role
from edgepc_device.model.vocabulary import Vocabulary, is_missing, suggestion

MAX_NEW_CLASSES = 64  # beyond those of the bundle
MAX_LABEL_LENGTH = 256

_ARRAY, _PLAIN_LABELS = np.ndarray, {str, int}
_ONE_LABEL = list(np.arange(MAX_CLASSES, dtype=np.intp)[:, None])  # quicker than making the array each time


class Learner:
    """Works on rows from `Schema.encode`. Queries go to `rule.engine`, which learning may replace."""

    def __init__(
        self, model: Model, rule: str = "flow", state: State | None = None, **options: float | None
    ) -> None:
        self.rule_name, self.schema = rule, model.schema
        self._options = {name: value for name, value in options.items() if value is not None}
        for name, value in self._options.items():
            if name not in rule_named(rule).OPTIONS:
                raise ValueError(f"the rule {rule!r} takes no {name}")
            if not isinstance(value, numbers.Real) or not 1 <= value < np.inf:
                raise ValueError(f"{name} must be a number of at least 1, not {value!r}")
        self.notes: dict[str, Any] = copy.deepcopy(state.notes) if state else {}  # saved with the state
        self._begin(model, state)

    def _begin(self, model: Model, state: State | None) -> None:
        saved = (state.model, state.arrays) if state and state.updates else None
        try:
            self.rule = rule_named(self.rule_name)(model, saved, **self._options)
        except KeyError as error:
            raise ValueError(f"the state lacks the rule's array {error}") from None
        self.device = state.device if state else uuid.uuid4().hex
        self.updates = state.updates if state else 0
        self.class_rows = list(state.class_rows) if state else [0] * len(model.class_prior)
        if state:
            self.rule.engine.scores[:] = state.scores

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles go through a snapshot, since the kernels' buffers are views of each other."""
        return _restore, (self.rule.bundle, self.rule_name, self.snapshot(), self._options)

    @property
    def classes(self) -> Vocabulary:
        return self.rule.engine.model.classes

    def learn(self, rows: Floats, y: Any = None, worth: float = 1.0) -> None:
        """Learn rows in order, with a label each unless this is a density. If one is invalid, none is.

        Under `flow`, each row counts for `worth` independent rows. `updates` counts it as one.
        """
        if not 0 < worth < np.inf:
            raise ValueError(f"a row must be worth more than 0, not {worth}")
        rule, y = self.rule, y.tolist() if type(y) is _ARRAY else y
        if type(y) is list and len(y) == 1 == len(rows) and rule.started:  # A robot's usual call.
            label = rule.engine.model.classes.exact.get(y[0]) if type(y[0]) in _PLAIN_LABELS else None
            if label is not None:
                rule.learn(rows, _ONE_LABEL[label], worth)
                self.updates += 1
                self.class_rows[label] += 1
                return
        labels, classes = self._encode_labels(y, len(rows))
        if not labels:
            return
        if not rule.started or classes is not self.classes:
            self.schema.check(rows)
        if not rule.started:
            rule.start()
        first = 0
        for label in range(len(self.classes), len(classes)):
            if (upto := labels.index(label)) > first:
                self._learn(rows[first:upto], labels[first:upto], worth)
            rule.add_class(Vocabulary(classes.words[: label + 1]), rows[upto : upto + 1])
            self.class_rows.append(0)
            first = upto
        self._learn(rows[first:], labels[first:], worth)

    def _learn(self, rows: Floats, labels: list[int], worth: float) -> None:
        self.rule.learn(rows, np.array(labels, np.intp), worth)
        self.updates += len(labels)
        for label in labels:
            self.class_rows[label] += 1

    def _encode_labels(self, y: Any, count: int) -> tuple[list[int], Vocabulary]:
        """Each row's class, and the classes with those that these rows add."""
        classes = self.classes
        if not classes.words:
            if y is not None:
                raise ValueError("this is a density model: it takes no labels")
            return [0] * count, classes
        if y is None:
            raise ValueError("a classifier learns from labelled rows only: give a label for each row")
        values = (
            y if type(y) is list else np.asarray(y, dtype=None if hasattr(y, "dtype") else object).tolist()
        )
        if type(values) is not list or len(values) != count:
            raise ValueError(f"y must be a list of {count} labels, one for each row")
        labels: list[int] = []
        for value in values:
            label = None if is_missing(value) else classes.find(value)
            if label is None:
                label, classes = len(classes), self._with_class(classes, value, len(labels))
            labels.append(label)
        return labels, classes

    def _with_class(self, classes: Vocabulary, value: object, row: int) -> Vocabulary:
        if is_missing(value) or not str(value).strip():
            raise ValueError(f"row {row} has no label")
        if isinstance(value, float | np.floating) and not float(value).is_integer():
            raise ValueError(f"the label {value} in row {row} is neither text nor a whole number")
        if len(str(value)) > MAX_LABEL_LENGTH:
            raise ValueError(f"the label {value!r:.60} is longer than {MAX_LABEL_LENGTH} characters")
        limit = min(len(self.rule.bundle.classes) + MAX_NEW_CLASSES, MAX_CLASSES)
        if len(classes) >= limit:
            raise ValueError(
                f"the new label {value!r:.60} would pass the limit of {limit} classes: reset one first"
            )
        return classes.with_word(value)

    def reset(self, label: object = None) -> None:
        """Forget everything, and with it the device id. Or forget one class, which goes if it is new."""
        if label is None:
            self._begin(self.rule.bundle, None)
            return
        index = self.classes.find(label)
        if index is None:
            nearest = suggestion(str(label), map(str, self.classes.words))
            raise ValueError(f"there is no class {label!r:.60}.{nearest}")
        if self.rule.started:
            self.rule.check_reset(index)
            self.rule.rebuild(without_carried_class(self.rule.current(), self.rule.bundle, index))
            self.rule.reset_class(index)
            self.class_rows[index : index + 1] = [0] if index < len(self.rule.bundle.classes) else []

    def status(self) -> dict[str, Any]:
        """How much was learned and, for a classifier, how well the latest labelled rows were predicted."""
        status: dict[str, Any] = {"updates": self.updates, "device": self.device, "rule": self.rule_name}
        if self.classes:
            scored, factory, adapted = self.rule.engine.scores.tolist()
            status["classes"] = {
                str(word): rows for word, rows in zip(self.classes.words, self.class_rows, strict=True)
            }
            status["factory_accuracy"] = factory / scored if scored else None
            status["adapted_accuracy"] = adapted / scored if scored else None
            status["local_weight"] = self.rule.engine.trust
        return status

    def snapshot(self) -> State:
        """What `StateFolder.write` takes."""
        return State(
            device=self.device,
            updates=self.updates,
            rule=self.rule_name,
            model=copy_local(self.rule.current()),
            class_rows=list(self.class_rows),
            scores=self.rule.engine.scores.tolist(),
            arrays=self.rule.arrays() if self.rule.started else {},
            notes=copy.deepcopy(self.notes),
        )

    def restore(self, state: State) -> None:
        """Go back to a `snapshot`, which stays as it is. `notes` are not touched, and `rule` is replaced."""
        self._begin(self.rule.bundle, state)

    def adapted(self) -> Model:
        """The model as the next bundle would hold it. A working copy takes the factory's place."""
        model = copy_local(self.rule.settled())
        if model.local and model.factory.weight == 0 and len(model.branches) == 2:
            model = replace(model, branches=(replace(model.local, role=Role.FACTORY),), trust=0.0)
        return (
            replace(model, absorbed={**model.absorbed, self.device: self.updates}) if self.updates else model
        )


def _restore(model: Model, rule: str, state: State, options: dict[str, float]) -> Learner:
    return Learner(model, rule, state, **options)
