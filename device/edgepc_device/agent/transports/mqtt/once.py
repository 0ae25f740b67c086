"""Letting each message have its effect once, and only on the rows that its sender meant."""

from __future__ import annotations

from contextlib import suppress

from edgepc_device.agent.messages import Message
from edgepc_device.agent.operations import OPERATIONS
from edgepc_device.agent.session import Session
from edgepc_device.agent.transports.mqtt.inbox import Delivery
from edgepc_device.agent.transports.mqtt.ledger import Ledger
from edgepc_device.frontends.values import word


def id_field(message: Message) -> Message:
    """The message's id as a field for its reply, if it has a valid one."""
    with suppress(ValueError):
        if (message_id := word(message.get("id"), '"id"')) is not None:
            return {"id": message_id}
    return {}


class Once:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._learner = session.stream.learner
        self._ledger = Ledger(self._learner)
        self._is_density = not self._learner.classes
        # Whether the latest row has its own time and came at QoS 1, so that it waits in line with the labels.
        self._rows_keep_order = False

    def has_effect(self, message: Message) -> bool:
        """Whether a message is of a kind that changes the state."""
        if "op" in message:
            operation = OPERATIONS.get(str(message["op"]))
            return operation is not None and not operation.repeatable
        return self._is_density or message.get("label") is not None

    def handle(self, message: Message, delivery: Delivery) -> Message | None:
        if "x" in message or "signals" in message:
            self._rows_keep_order = bool(delivery.packet_id) and message.get("t") is not None
        if not self.has_effect(message):
            return self._session.handle(message, delivery.arrival)
        if self._ledger.is_duplicate(message, delivery):
            return self._answer_duplicate(message)
        reply = self._operate(message) if "op" in message else self._teach(message, delivery)
        self._ledger.handled(delivery)
        return reply

    def _answer_duplicate(self, message: Message) -> Message | None:
        if "op" in message:
            reply = {"op": message["op"], **id_field(message), "updates": self._learner.updates}
        elif "x" in message:
            reply = self._session.handle(message, repeat=True) or {}
        elif "signals" in message:
            return None
        else:
            reply = {"learned": 0}
        return reply | {"duplicate": True}

    def _operate(self, message: Message) -> Message | None:
        class_name = None
        if message["op"] == "reset":  # Before it, since it may remove the class.
            class_name = self._ledger.class_of(word(message.get("label"), '"label"'))
        reply = self._session.handle(message)
        if message["op"] == "reset":
            self._ledger.reset(class_name)
        elif message["op"] == "undo":
            self._ledger.undone()
        return reply

    def _teach(self, message: Message, delivery: Delivery) -> Message | None:
        if message.get("last") is not None:
            self._check_last(delivery)
        before = self._learner.updates
        reply = self._session.handle(message, delivery.arrival)
        if self._learner.updates > before:
            self._ledger.learned(delivery, word(message.get("label"), '"label"'))
        return reply

    def _check_last(self, delivery: Delivery) -> None:
        way_out = 'so its "last" seconds are not known. Send it again, or name the rows by "from" and "to"'
        if delivery.retained:
            raise ValueError(f"this label is retained, {way_out}, without retain.")
        if delivery.delayed and not self._rows_keep_order:
            raise ValueError(f"this label waited at the broker while the agent was away, {way_out}.")
