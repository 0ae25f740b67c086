"""Which of a state's rows a new bundle holds already, so that carrying over counts none twice."""

from __future__ import annotations

import numpy as np

from edgepc_device.learning.fleet import pooling
from edgepc_device.learning.fleet.pooling import Lesson, class_index, class_names, ledger_entry
from edgepc_device.learning.state import State
from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import Model


def absorbed_rows(old: Model, state: State, new: Model) -> Floats:
    """How many of the state's rows of each class are in the new model's counts."""
    rows = np.array(state.class_rows, np.float64)
    updates = new.absorbed.get(state.device, 0)
    if updates <= old.absorbed.get(state.device, 0):
        return np.zeros(len(rows))
    if ledger_entry(new, state.device).updates != updates:  # an exported model, which records no classes
        later_share = (state.updates - updates) / max(rows.sum(), 1)
        return rows * np.clip(1 - later_share, 0, 1)
    return np.clip(_recorded_rows(new, state) - _recorded_rows(old, state), 0, rows)


def _recorded_rows(model: Model, state: State) -> Floats:
    """What a model's ledger says of each of the state's classes."""
    rows = np.zeros(len(state.class_rows))
    for name, count in ledger_entry(model, state.device).rows.items():
        if (label := class_index(state.model, name)) is not None:
            rows[label] += count
    return rows


def unabsorbed_lessons(old: Model, state: State, absorbed: Floats, sent: State | None) -> list[Lesson]:
    """The state's lessons, less the `absorbed` rows of each class.

    Those are known exactly from the copy that was `sent`. Otherwise they are taken to be like the rest.
    """
    first = pooling.split(pooling.started(old, state.rule).rule.circuit)
    sent_lessons = {}
    if sent:
        for lesson in pooling.lessons(pooling.learned(old, sent), sent.class_rows, first):
            sent_lessons[class_names(sent.model)[lesson.labels[0]]] = lesson
    found = []
    for lesson in pooling.lessons(pooling.learned(old, state), state.class_rows, first):
        label = lesson.labels[0]
        taken = absorbed[lesson.labels].sum()
        # An added class may have rows that no count shows: its seeds.
        has_only_seeds = label >= len(old.class_prior) and not lesson.rows
        if taken >= lesson.rows and not has_only_seeds:
            continue
        source = sent_lessons.get(class_names(state.model)[label], lesson)
        if pooling.shape(source.circuit) != pooling.shape(lesson.circuit):
            source = lesson
        if taken:
            pooling.add(lesson.circuit, source.circuit, -min(taken / max(source.rows, 1), 1))
        found.append(lesson)
    return found
