"""From a message to a call of the `Stream`, whichever way the message came. `replies.py` goes back."""

from __future__ import annotations

import time
from itertools import islice
from typing import Any

from edgepc_device.agent import replies
from edgepc_device.agent.messages import Message, check_fields, flag
from edgepc_device.agent.operations import operate
from edgepc_device.frontends.values import number, show, word
from edgepc_device.model.vocabulary import suggestion
from edgepc_device.stream.stream import Stream

ROW = frozenset({"x", "id", "t", "label", "explain"})
SAMPLE = frozenset({"signals", "t"})
LATE_LABEL = frozenset({"label", "id", "from", "to", "last", "stretch", "correct"})
FIELDS_SEARCHED = 9  # for a hint about a message of no known kind


class Session:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.counters: dict[str, Any] = {"errors": 0}  # added to the status. A transport may add its own
        self._arrival: float | None = None
        stream.arrival = lambda: self._arrival or time.time()

    def handle(
        self, message: Message, arrival: float | None = None, *, repeat: bool = False
    ) -> Message | None:
        """The reply, or None for a raw sample that closes no window. A wrong message changes nothing.

        `arrival` is when a message that has waited came. A row that is a `repeat` is only predicted.
        """
        self._arrival = arrival
        if "op" in message:
            reply = operate(self.stream, message)
            return reply | self.counters if message["op"] == "status" else reply
        if "x" in message:
            return self._repeated_row(message) if repeat else self._row(message)
        if "signals" in message:
            return self._sample(message)
        self._refuse_bare_features(message)
        if "label" in message:
            return self._late_label(message)
        hints = (
            suggestion(name, ["x", "signals", "label", "op"]) for name in islice(message, FIELDS_SEARCHED)
        )
        hint = next(filter(None, hints), "")
        raise ValueError(f'a message needs "x" (a row), "signals" (a raw sample), "label" or "op".{hint}')

    def refuse(self, error: ValueError) -> Message:
        self.counters["errors"] += 1
        return {"error": str(error)}

    def describe(self) -> str:
        stream = self.stream
        status = stream.status()
        kind = f"{len(stream.classes)} classes" if stream.classes else "a density"
        signals = f" from {len(stream.signals.names)} signals" if stream.signals else ""
        frozen = ", frozen" if status["frozen"] else ""
        return f"{kind}, {len(stream.learner.schema)} features{signals}, {status['updates']} updates{frozen}"

    def _row(self, message: Message) -> Message:
        check_fields(message, ROW, "a row")
        get = message.get
        prediction = self.stream.row(
            message["x"], id=get("id"), t=get("t"), label=get("label"), explain=flag(message, "explain")
        )
        return replies.prediction(prediction)

    def _repeated_row(self, message: Message) -> Message:
        prediction = self.stream.peek(message["x"], explain=flag(message, "explain"))
        prediction.id = word(message.get("id"), '"id"')
        if message.get("t") is not None:
            prediction.t = number(message["t"], '"t"')
        return replies.prediction(prediction)

    def _sample(self, message: Message) -> Message | None:
        if self.stream.signals:  # Otherwise the stream has a better error.
            if "label" in message:
                raise ValueError(
                    'a raw sample has no "label": label its time, as {"from": 1, "to": 9, "label": "ice"}'
                )
            check_fields(message, SAMPLE, "a raw sample")
        prediction = self.stream.sample(message["signals"], message.get("t"))
        return None if prediction is None else replies.prediction(prediction)

    def _late_label(self, message: Message) -> Message:
        check_fields(message, LATE_LABEL, "a late label")
        taught = self.stream.label(
            message["label"],
            id=message.get("id"),
            start=message.get("from"),
            end=message.get("to"),
            last=message.get("last"),
            stretch=flag(message, "stretch"),
            correct=flag(message, "correct"),
        )
        return replies.taught(taught)

    def _refuse_bare_features(self, message: Message) -> None:
        features = self.stream.learner.schema.names
        for name in islice(message, FIELDS_SEARCHED):
            if name not in LATE_LABEL and features.find(name) is not None:
                raise ValueError(f'a row needs "x" around its features, as in {{"x": {{{show(name)}: ...}}}}')
