"""What waits to be published. The agent's thread puts it in, and the network thread takes it out."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from edgepc_device.agent.messages import Message, encode
from edgepc_device.agent.mqtt_config import MqttConfig
from edgepc_device.agent.transports.mqtt.shared import Bell, Losses
from edgepc_device.agent.transports.mqtt.terms import Limits

RESERVED = 100  # places that only the replies to operations may take, so a flood cannot starve the status
# A broker that states no limit hangs up on a packet that is too large. After this many times it is given up.
MOST_HANG_UPS = 3
ALWAYS_FITS = 16  # bytes of payload, enough for the status


@dataclass(eq=False, slots=True)
class Publication:
    topic: str
    payload: bytes
    is_reply: bool  # Otherwise it is an announcement, which is retained.
    id: object = None  # of the message that it answers
    hang_ups: int = 0


class Outbox:
    """Replies go out in order. An announcement goes before them, and replaces the one before on its topic."""

    def __init__(self, config: MqttConfig, losses: Losses) -> None:
        self.bell = Bell()
        self._topic = config.topic("out")
        self._capacity = config.queue
        self._losses = losses
        self._replies: deque[Publication] = deque()
        # Each thread writes one of these two.
        self._replies_put = 0
        self._replies_settled = 0
        self._lock = threading.Lock()  # for the announcements
        self._announced: dict[str, Publication] = {}
        self._unsent: dict[str, Publication] = {}
        self._longest_taken = ALWAYS_FITS

    @property
    def is_empty(self) -> bool:
        return not self._replies and not self._unsent

    def reply(self, reply: Message, *, to_operation: bool) -> None:
        room = self._capacity + (RESERVED if to_operation else 0)
        if self._replies_put - self._replies_settled >= room:
            self._losses.drop("out", "the queue is full")
            return
        self._replies_put += 1
        self._replies.append(Publication(self._topic, encode(reply).encode(), True, reply.get("id")))

    def announce(self, topic: str, payload: bytes) -> None:
        """Keep a payload published on a topic, on this connection and on every later one."""
        with self._lock:
            if topic not in self._announced or self._announced[topic].payload != payload:
                self._announced[topic] = self._unsent[topic] = Publication(topic, payload, False)
        self.bell.ring()

    def announce_again(self) -> None:
        with self._lock:
            self._unsent = dict(self._announced)
        self.bell.ring()

    # The rest is for the network thread.

    def take(self, limits: Limits) -> Publication | None:
        """The next publication that the broker can take."""
        while publication := self._next():
            if publication.hang_ups >= MOST_HANG_UPS:
                cause = "the broker hangs up on it"
            elif not limits.fits(publication.topic, publication.payload):
                cause = f"the broker takes packets of {limits.packet_size} bytes at most"
            else:
                return publication
            cause = f"it has {len(publication.payload)} bytes, and {cause}"
            self._losses.drop("out", f"on {publication.topic}, {cause}")
            if publication.is_reply:
                error = self._error_in_place_of(publication, cause)
                if limits.fits(error.topic, error.payload) and len(error.payload) < len(publication.payload):
                    return error
                self._replies_settled += 1
        return None

    def settle(self, publication: Publication, refusal: str | None = None) -> None:
        """The broker has taken a publication, or refused it."""
        self._replies_settled += publication.is_reply
        if refusal:
            self._losses.drop("out", f"the broker refused it on {publication.topic}: {refusal}")
        else:
            self._longest_taken = max(self._longest_taken, len(publication.payload))

    def give_back(self, unsettled: Sequence[Publication]) -> None:
        """The connection ended with these under way."""
        suspect = max(unsettled, key=lambda publication: len(publication.payload), default=None)
        if suspect and len(suspect.payload) > self._longest_taken:
            suspect.hang_ups += 1
        self._replies.extendleft(publication for publication in reversed(unsettled) if publication.is_reply)

    def _next(self) -> Publication | None:
        with self._lock:
            if self._unsent:
                return self._unsent.pop(next(iter(self._unsent)))
        return self._replies.popleft() if self._replies else None

    @staticmethod
    def _error_in_place_of(reply: Publication, cause: str) -> Publication:
        error: Message = {"error": f"the reply was dropped: {cause}"}
        if reply.id is not None:
            error["id"] = reply.id
        return Publication(reply.topic, encode(error).encode(), True)
