"""The messages that wait for an answer. The network thread puts them in, and the agent's takes them out."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from edgepc_device.agent.messages import LONGEST_MESSAGE
from edgepc_device.agent.mqtt_config import MqttConfig
from edgepc_device.agent.transports.mqtt.shared import Bell, Losses

MOST_BYTES = 16 << 20
# Room beyond the queue's size, which rows at QoS 0 cannot take. So a flood cannot keep operations out.
RESERVED_MESSAGES = 100
RESERVED_BYTES = 3 * LONGEST_MESSAGE


@dataclass
class Account:
    """The QoS 1 messages of one connection. An acknowledgement means nothing on any other."""

    received: int = 0
    acknowledged: int = 0
    confirmed: int = 0  # the acknowledgements that are known to have reached the broker
    to_acknowledge: deque[int] = field(default_factory=deque)  # packet ids, from the agent's thread

    @property
    def in_doubt(self) -> int:
        """How many of the latest messages the broker might deliver again."""
        return self.received - self.confirmed


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    arrival: float  # for a delayed one, the earliest time at which it can have been sent
    packet_id: int  # 0 under QoS 0, which needs no acknowledgement
    account: Account
    retained: bool
    maybe_retained: bool  # MQTT 3.1.1 marks a retained message only when it replays it
    repeated: bool  # the broker may have delivered it before
    delayed: bool  # it waited at the broker while the agent was away, for nobody knows how long


class Inbox:
    def __init__(self, config: MqttConfig, losses: Losses) -> None:
        self.bell = Bell()
        self._capacity = config.queue
        self._control = config.topic("control")
        self._losses = losses
        self._deliveries: deque[Delivery] = deque()
        # Each thread writes one of these two.
        self._bytes_in = 0
        self._bytes_out = 0

    def __len__(self) -> int:
        return len(self._deliveries)

    @property
    def is_full(self) -> bool:
        """While it is, nothing should be read from the broker, which then keeps the messages."""
        return self._holds(self._capacity + RESERVED_MESSAGES, MOST_BYTES + RESERVED_BYTES)

    def put(self, delivery: Delivery) -> None:
        """Only a message at QoS 0 is ever dropped, since its sender has allowed that."""
        may_be_dropped = not delivery.packet_id and not delivery.topic.startswith(self._control)
        if may_be_dropped and self._holds(self._capacity, MOST_BYTES):
            self._losses.drop("in", "the queue is full")
            return
        self._bytes_in += len(delivery.payload)
        self._deliveries.append(delivery)
        if len(self._deliveries) == 1:  # Whoever leaves some behind rings again.
            self.bell.ring()

    def take(self) -> Delivery:
        delivery = self._deliveries.popleft()
        self._bytes_out += len(delivery.payload)
        return delivery

    def _holds(self, messages: int, size: int) -> bool:
        return len(self._deliveries) >= messages or self._bytes_in - self._bytes_out >= size
