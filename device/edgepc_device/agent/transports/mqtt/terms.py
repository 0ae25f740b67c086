"""What the agent offers a broker when it connects, and the limits that the broker answers with."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from edgepc_device.agent.mqtt_config import MqttConfig

# The reasons for a refusal that another offer may mend. They have these numbers in MQTT 5, and paho's too.
UNSUPPORTED_VERSION = 0x84
RETAIN_UNSUPPORTED = 0x9A
QOS_UNSUPPORTED = 0x9B

LARGEST_PACKET = 1 << 28  # bytes that the protocol itself allows
PACKET_OVERHEAD = 10  # the most bytes of a PUBLISH packet beside its topic and payload
# The most publications that wait for the broker's acknowledgement. More would not be quicker.
MOST_IN_FLIGHT = 100
IN_FLIGHT_UNDER_3_1_1 = 20  # That version cannot state a limit. This is mosquitto's.


@dataclass(frozen=True)
class Offer:
    """The protocol's version, and how the will is to be published."""

    version: str
    qos: int = 1
    retain: bool = True

    @classmethod
    def first(cls, config: MqttConfig) -> Offer:
        return cls(config.protocol or "5")

    def after(self, refusal: int | None, config: MqttConfig) -> Offer | None:
        """What to offer next, if anything. `refusal` is None if the broker hung up without a word."""
        if refusal == RETAIN_UNSUPPORTED and self.retain:
            return replace(self, retain=False)
        if refusal == QOS_UNSUPPORTED and self.qos:
            return replace(self, qos=0)
        if self.version == "5" and refusal in (None, UNSUPPORTED_VERSION) and config.protocol is None:
            return Offer("3.1.1")
        if self.version == "3.1.1" and refusal is None:  # It has no way to say what it dislikes in a will.
            if self.retain:
                return replace(self, retain=False)
            if self.qos:
                return replace(self, qos=0, retain=True)
        return None


@dataclass(frozen=True)
class Limits:
    qos: int
    retain: bool
    wildcards: bool
    packet_size: int
    in_flight: int

    @classmethod
    def of(cls, offer: Offer, properties: Any) -> Limits:
        """From the properties of the broker's CONNACK, which leaves out whatever it does not limit."""
        unstated = MOST_IN_FLIGHT if offer.version == "5" else IN_FLIGHT_UNDER_3_1_1
        return cls(
            qos=min(offer.qos, getattr(properties, "MaximumQoS", 1)),
            retain=offer.retain and bool(getattr(properties, "RetainAvailable", True)),
            wildcards=bool(getattr(properties, "WildcardSubscriptionAvailable", True)),
            packet_size=getattr(properties, "MaximumPacketSize", LARGEST_PACKET),
            in_flight=min(getattr(properties, "ReceiveMaximum", unstated), MOST_IN_FLIGHT),
        )

    def fits(self, topic: str, payload: bytes) -> bool:
        return PACKET_OVERHEAD + len(topic.encode()) + len(payload) <= self.packet_size

    def drawbacks(self) -> list[str]:
        """What the user should know about a broker with these limits."""
        drawbacks = []
        if not self.qos:
            drawbacks.append("takes only QoS 0, so labels and replies can be lost unnoticed")
        if not self.retain:
            drawbacks.append("retains nothing, so only those who are subscribed already see the status")
        if not self.wildcards:
            drawbacks.append("takes no wildcards, so topics below the one for input are not read")
        return drawbacks
