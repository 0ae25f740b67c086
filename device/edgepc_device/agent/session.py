"""What the agent does with a message, whichever way it came."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from typing import Any

from edgepc_device.agent.config import Config
from edgepc_device.agent.messages import Message, check_fields, number, show, word
from edgepc_device.frontends.categories import UnknownCategories
from edgepc_device.frontends.signals import Signals
from edgepc_device.model.circuit import Floats
from edgepc_device.model.vocabulary import Word, spelling, suggestion
from edgepc_device.storage.learner import StoredLearner
from edgepc_device.stream.history import Entry, History
from edgepc_device.stream.novelty import Drift, Novelty
from edgepc_device.stream.saving import Saver

log = logging.getLogger(__name__)

ROW = frozenset({"x", "id", "t", "label", "explain"})
SAMPLE = frozenset({"signals", "t"})
LATE_LABEL = frozenset({"label", "id", "from", "to", "last"})
OPERATIONS = {
    "save": frozenset({"op", "id"}),
    "status": frozenset({"op", "id"}),
    "freeze": frozenset({"op", "id"}),
    "resume": frozenset({"op", "id"}),
    "reset": frozenset({"op", "id", "label"}),
    "explain": frozenset({"op", "id"}),
}


class Session:
    def __init__(self, learner: StoredLearner, config: Config) -> None:
        self.learner = learner
        self.saver = Saver(learner, config.save_every)
        self.counters: dict[str, Any] = {"rows": 0, "errors": 0}
        model = learner.rule.bundle
        self._schema, self._is_density = model.schema, not model.classes
        self._history = History(config.history, len(model.schema))
        self._unknown = UnknownCategories(model.schema)
        self._clock: float | None = None  # the last "t", or None while times are those of arrival
        self._drift = Drift()
        self._novelty: Novelty | None = None
        self.signals: Signals | None = None
        if model.notes.novelty:
            self._novelty = Novelty(model.notes.novelty, config.false_alarms)
            self._novelty.allowance = learner.notes.get("novelty_allowance", 0.0)
        else:
            log.warning("the bundle has no novelty threshold, so no row will be called novel")
        if spec := model.notes.windows:
            self.signals = Signals(spec)

    @property
    def frozen(self) -> bool:
        return bool(self.learner.notes.get("frozen"))

    def handle(
        self, message: Message, arrival: float | None = None, *, repeat: bool = False
    ) -> Message | None:
        """The reply, or None for a raw sample that closes no window. A wrong message changes nothing.

        A row that is a `repeat` of an earlier delivery is only predicted.
        """
        if "op" in message:
            return self._operate(message)
        if "x" in message:
            return self._row(message, arrival, repeat)
        if "signals" in message:
            return self._sample(message, arrival)
        if bare := [n for n in list(message)[:9] if n not in LATE_LABEL and self._is_feature(n)]:
            raise ValueError(f'a row needs "x" around its features, as in {{"x": {{{show(bare[0])}: ...}}}}')
        if "label" in message:
            return self._late_label(message, arrival)
        hint = next(
            filter(None, (suggestion(name, ["x", "signals", "label", "op"]) for name in list(message)[:9])),
            "",
        )
        raise ValueError(f'a message needs "x" (a row), "signals" (a raw sample), "label" or "op".{hint}')

    def _is_feature(self, name: str) -> bool:
        return self._schema.names.find(name) is not None

    def describe(self) -> str:
        kind = "a density" if self._is_density else f"{len(self.learner.classes)} classes"
        signals = f" from {len(self.signals.names)} signals" if self.signals else ""
        frozen = ", frozen" if self.frozen else ""
        return f"{kind}, {len(self._schema)} features{signals}, {self.learner.updates} updates{frozen}"

    def refuse(self, error: ValueError) -> Message:
        self.counters["errors"] += 1
        return {"error": str(error)}

    def _row(self, message: Message, arrival: float | None, repeat: bool) -> Message:
        check_fields(message, ROW, "a row")
        row_id, label, stamp = word(message, "id"), self._label(message), _stamp(message)
        explain = message.get("explain")
        if explain is not None and not isinstance(explain, bool):
            raise ValueError(f'"explain" must be true or false, not {show(explain)}')
        row = self._encode(message["x"])
        reply: Message = {} if row_id is None else {"id": row_id}
        if stamp is not None:
            reply["t"] = stamp
        moment = (arrival or time.time()) if stamp is None else stamp
        entry = Entry(row, None if row_id is None else spelling(row_id), moment, moment)
        unusual = self._predict(reply, row)
        if self._unknown.watched:
            self._unknown.report(message["x"], row)
        if explain:
            reply["surprising"] = self._surprising(row)
        if not repeat:
            self._take(reply, entry, label, unusual)
            self._clock = stamp
        return reply

    def _encode(self, x: Any) -> Floats:
        if isinstance(x, dict):
            return self._schema.encode_named(x)
        if not isinstance(x, list):
            raise ValueError(f'"x" must be an object of features by name, or a list of them, not {show(x)}')
        if len(x) != len(self._schema):
            raise ValueError(f'"x" has {len(x)} values, but the model has {len(self._schema)} features')
        return self._schema.encode([x])

    def _sample(self, message: Message, arrival: float | None) -> Message | None:
        if self.signals is None:
            raise ValueError('this bundle takes rows as "x". For raw signals, train with --logs.')
        if "label" in message:
            raise ValueError(
                'a raw sample has no "label": label its time, as {"from": 1, "to": 9, "label": "ice"}'
            )
        check_fields(message, SAMPLE, "a raw sample")
        stamp = _stamp(message)
        window = self.signals.push((arrival or time.time()) if stamp is None else stamp, message["signals"])
        self._clock = stamp
        if window is None:
            return None
        entry = Entry(self._schema.encode([window.row]), f"w{window.end:.3f}", window.start, window.end)
        reply: Message = {"id": entry.key, "t": round(window.end, 6)}
        self._take(reply, entry, None, self._predict(reply, entry.row))
        return reply | {"missing": window.missing} if window.missing else reply

    def _predict(self, reply: Message, row: Floats) -> bool:
        """Fill the reply in. Returns whether the row is unusual."""
        proba = self.learner.rule.engine.assess_row(row)
        log_prob = proba.pop()
        if not self._is_density:
            classes = self.learner.classes.words
            reply["label"] = classes[proba.index(max(proba))]
            reply["proba"] = dict(zip(classes, proba, strict=True))
        reply["log_prob"] = log_prob
        novel, unusual = self._novelty.judge(row, log_prob) if self._novelty else (False, False)
        reply["novel"] = novel
        return unusual

    def _take(self, reply: Message, entry: Entry, label: Word | None, unusual: bool) -> None:
        """Learn a row that has been predicted, if it is to be learned, and remember it."""
        if label is not None or self._is_density:
            if self.frozen:
                reply["frozen"] = True
            else:
                self._learn(entry, label, reply["novel"])
        self._history.add(entry)
        self.counters["rows"] += 1
        if event := self._drift.observe(unusual):
            log.warning("drift %s", event)
            reply["drift"] = event

    def _surprising(self, row: Floats) -> list[str]:
        found = self._novelty.explain(row, self.learner.rule.engine.log_prob) if self._novelty else []
        return [self._schema.features[index].name for index in found]

    def _label(self, message: Message) -> Word | None:
        label = word(message, "label")
        if label is not None and self._is_density:
            raise ValueError("this bundle is a density model, which takes no labels")
        return label

    def _learn(self, entry: Entry, label: Word | None, novel: bool) -> None:
        self.learner.learn(entry.row, None if label is None else [label])
        entry.label = label
        self.saver.changed()
        if self._novelty:
            self._novelty.follow(novel)
            self.learner.notes["novelty_allowance"] = self._novelty.allowance

    def _late_label(self, message: Message, arrival: float | None) -> Message:
        check_fields(message, LATE_LABEL, "a late label")
        label = self._label(message)
        if label is None:
            raise ValueError('"label" is empty')
        entries, expired = self._labelled_entries(message, label, arrival)
        fresh = [] if self.frozen else [entry for entry in entries if entry.label is None]
        for entry in fresh:
            log_prob = self.learner.rule.engine.log_prob(entry.row).item()
            self._learn(entry, label, bool(self._novelty and self._novelty.judge(entry.row, log_prob)[0]))
        flags = {"expired": expired, "frozen": self.frozen}
        return {"learned": len(fresh)} | {name: True for name, raised in flags.items() if raised}

    def _labelled_entries(
        self, message: Message, label: Word, arrival: float | None
    ) -> tuple[Sequence[Entry], bool]:
        given = {name for name, value in message.items() if value is not None} - {"label"}
        if given == {"id"} and (row_id := word(message, "id")) is not None:
            entry = self._history.find(row_id)
            if entry.label is not None and not self._same_class(entry.label, label):
                raise ValueError(f"row {row_id!r} has already been learned as {entry.label!r}")
            return [entry], False
        if given == {"last"}:
            end = (arrival or time.time()) if self._clock is None else self._clock
            start = end - number(message["last"], '"last"')
        elif given == {"from", "to"}:
            start, end = number(message["from"], '"from"'), number(message["to"], '"to"')
        else:
            raise ValueError('a late label needs one of: "id"; "from" and "to"; "last", in seconds')
        if start > end:
            raise ValueError(f"the range from {start} to {end} ends before it starts")
        return self._history.between(start, end)

    def _same_class(self, one: Word, other: Word) -> bool:
        classes = self.learner.classes
        return classes.find(one) == classes.find(other)

    def _operate(self, message: Message) -> Message:
        name = message["op"]
        if not isinstance(name, str) or name not in OPERATIONS:
            raise ValueError(f'"op" must be one of {", ".join(OPERATIONS)}, not {show(name)}')
        check_fields(message, OPERATIONS[name], f"the operation {name!r}")
        row_id = word(message, "id")
        reply: Message = {"op": name} if row_id is None else {"op": name, "id": row_id}
        if name == "explain":
            if row_id is None:
                raise ValueError("the operation 'explain' needs the \"id\" of a row")
            return reply | {"surprising": self._surprising(self._history.find(row_id).row)}
        if name == "status":
            return reply | self._status()
        if name == "save":
            self.saver.save()
        elif name == "reset":
            self._reset(message)
        else:
            self.learner.notes["frozen"] = name == "freeze"
            self.saver.changed(urgent=True)
        return reply | {"updates": self.learner.updates}

    def _reset(self, message: Message) -> None:
        label = self._label(message)
        if label is None and "label" in message:
            raise ValueError('"label" is empty. To reset everything, leave it out.')
        # Rows that were learned under a mistyped label may now get the right one.
        freed = [
            entry
            for entry in self._history.entries
            if entry.label is not None and (label is None or self._same_class(entry.label, label))
        ]
        self.learner.reset(label)
        for entry in freed:
            entry.label = None
        if label is None and self._novelty:
            self._novelty.allowance = self.learner.notes["novelty_allowance"] = 0.0
        self.saver.changed(urgent=True)

    def _status(self) -> Message:
        own = {"frozen": self.frozen, "drifting": self._drift.drifting, "history": len(self._history.entries)}
        if self.signals:
            own["breaks"] = self.signals.stream.breaks
        return self.learner.status() | self.saver.status() | own | self.counters


def _stamp(message: Message) -> float | None:
    return None if message.get("t") is None else number(message["t"], '"t"')
