"""The topics that the agent reads."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.subscribeoptions import SubscribeOptions

from edgepc_device.agent.mqtt_config import MqttConfig
from edgepc_device.agent.transports.mqtt.terms import Limits

log = logging.getLogger(__name__)

FILTERS_AT_ONCE = 8  # AWS IoT takes no more in one SUBSCRIBE.


class Subscriptions:
    def __init__(self, config: MqttConfig, commands: Iterable[str], readings: Iterable[str]) -> None:
        """`commands` are further topics whose messages must not be lost. Of `readings` the latest matters."""
        self._below_input = config.topic("in/")
        # "in/#" would do for the first two, but RabbitMQ sends no retained message to a wildcard.
        # They must not overlap, or a broker may deliver a message twice.
        kept = [config.topic("in"), config.topic("in/+/#"), config.topic("control"), *commands]
        self._qos = dict.fromkeys(readings, 0) | dict.fromkeys(kept, 1)
        self._asked: dict[int | None, list[str]] = {}  # by the packet's id

    def wants(self, topic: str) -> bool:
        return topic in self._qos or topic.startswith(self._below_input)

    def subscribe(self, client: paho.Client, limits: Limits) -> None:
        self._asked.clear()
        topics = [topic for topic in self._qos if limits.wildcards or not topic.endswith("#")]
        for first in range(0, len(topics), FILTERS_AT_ONCE):
            some = topics[first : first + FILTERS_AT_ONCE]
            _, packet_id = client.subscribe([(topic, self._options(topic, client)) for topic in some])
            self._asked[packet_id] = some

    def on_subscribe(
        self, _client: paho.Client, _data: Any, packet_id: int, reasons: Sequence[Any], _properties: Any
    ) -> None:
        for topic, reason in zip(self._asked.pop(packet_id, ()), reasons, strict=False):
            if reason.is_failure:
                log.error("the broker refused the topic %s: %s", topic, reason)
            elif reason.value < self._qos[topic]:
                log.warning("the broker grants only QoS 0 on %s, so messages there can be lost", topic)

    def _options(self, topic: str, client: paho.Client) -> Any:
        qos = self._qos[topic]
        if client.protocol != paho.MQTTv5:
            return qos
        # Then a command that was published to be retained says so at once, and not only when it is replayed.
        return SubscribeOptions(qos=qos, retainAsPublished=qos == 1)
