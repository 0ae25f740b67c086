"""MQTT 5: paho's thread fills a bounded queue, and the agent's thread answers from it."""

from __future__ import annotations

import hashlib
import logging
import os
import queue
import ssl
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edgepc_device.agent.config import MqttConfig
from edgepc_device.agent.messages import LONGEST_MESSAGE, Message, encode, parse
from edgepc_device.agent.session import Session
from edgepc_device.frontends.values import LONGEST_WORD, word

log = logging.getLogger(__name__)

MOST_BYTES = 16 << 20  # of the messages that wait for an answer
_WORDS = {b"null": None, b"true": 1.0, b"false": 0.0}
CONTROL_ROOM = 100  # places in the queue that only operations may take, so a flood cannot keep them out
REMEMBERED = 1000  # labels, in case they are delivered again
BATCH = 256  # messages between two looks at the timers


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    repeated: bool  # the broker may have delivered it before
    arrival: float


def make_client(config: MqttConfig) -> paho.Client:
    """A client that is not connected. This reads the password and the certificates."""
    client = paho.Client(
        CallbackAPIVersion.VERSION2, f"edgepc{os.urandom(8).hex()}", protocol=MQTTProtocolVersion.MQTTv5
    )
    username, password = config.credentials()
    if password is not None and not username:
        raise ValueError("there is an MQTT password but no user: set mqtt.username or EDGEPC_MQTT_USERNAME")
    client.username_pw_set(username, password)
    if config.tls:
        files = ", ".join(str(file) for file in (config.ca_file, config.cert_file, config.key_file) if file)
        try:
            context = ssl.create_default_context(cafile=config.ca_file)
            if config.cert_file:  # An empty password, so that an encrypted key fails and does not prompt.
                context.load_cert_chain(config.cert_file, config.key_file, password="")
        except OSError as error:
            raise ValueError(f"cannot load {files} as unencrypted PEM files: {error}") from None
        client.tls_set_context(context)
    return client


class Mqtt:
    def __init__(self, session: Session, config: MqttConfig) -> None:
        self._session, self._config = session, config
        self._signals = {topic: name for name, topic in config.signals.items()}
        self._control = config.topic("control")
        self._inbox: queue.SimpleQueue[Delivery] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0  # through the inbox; each thread writes one of the two
        self._ready, self._wake = os.pipe()
        os.set_blocking(self._ready, False)
        os.set_blocking(self._wake, False)
        self._trouble = ""
        self._dropped = {"in": 0, "out": 0}
        session.counters["dropped"] = self._dropped
        self._client = client = make_client(config)
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_subscribe, client.on_disconnect = self._on_subscribe, self._on_disconnect
        client.on_message = self._on_message
        client.will_set(config.topic("status"), "offline", qos=1, retain=True)
        client.max_queued_messages_set(config.queue)
        client.reconnect_delay_set(1, 30)

    def connect(self) -> Mqtt:
        """Start connecting, and keep connected from now on."""
        properties = Properties(PacketTypes.CONNECT)
        properties.MaximumPacketSize = 2 * LONGEST_MESSAGE  # The broker keeps larger ones away.
        properties.SessionExpiryInterval = 600  # It holds labels for us while the link is down.
        self._client.connect_async(*self._config.address, keepalive=30, properties=properties)
        self._client.loop_start()
        return self

    def fileno(self) -> int:
        return self._ready

    def pump(self) -> bool:
        with suppress(BlockingIOError):
            os.read(self._ready, 1 << 16)
        for _ in range(BATCH):
            if self._inbox.empty():
                return True
            self._answer(self._inbox.get())
        self._signal_work()
        return True

    def close(self) -> None:
        # The broker has been told that these arrived, so it will not send them again.
        self._client.on_message = None
        while not self._inbox.empty():
            self._answer(self._inbox.get())
        farewell = self._client.publish(self._config.topic("status"), "offline", qos=1, retain=True)
        with suppress(RuntimeError, ValueError):  # not connected, or the queue is full: the will says it
            farewell.wait_for_publish(2)
        self._client.on_disconnect = None
        self._client.disconnect(ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message"))

    def _answer(self, delivery: Delivery) -> None:
        self._bytes_out += len(delivery.payload)
        message: Message = {}
        try:
            message = self._as_message(delivery)
            reply = self._handle_once(message, delivery)
        except ValueError as error:
            reply = self._session.refuse(error) | {"topic": delivery.topic[:LONGEST_WORD]}
            with suppress(ValueError):  # There is no line number to tell the sender by.
                if (row_id := word(message.get("id"), '"id"')) is not None:
                    reply["id"] = row_id
        if reply is not None:
            sent = self._client.publish(self._config.topic("out"), encode(reply), qos=1)
            if sent.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
                self._drop("out")

    def _as_message(self, delivery: Delivery) -> Message:
        if delivery.topic in self._signals:
            return {"signals": {self._signals[delivery.topic]: _one_number(delivery.payload)}}
        message = parse(delivery.payload)
        if ("op" in message) != (delivery.topic == self._control):
            raise ValueError(f"operations, and nothing else, go to the topic {self._control}")
        if "op" in message and delivery.retained:
            raise ValueError("a retained operation would run at every start: publish it without retain")
        return message

    def _handle_once(self, message: Message, delivery: Delivery) -> Message | None:
        """Handle a message, but learn nothing from a label that has been learned already."""
        teaches = "label" in message or ("x" in message and not self._session.stream.learner.classes)
        if not teaches or "op" in message:
            return self._session.handle(message, delivery.arrival)
        notes = self._session.stream.learner.notes  # saved together with the updates
        recent, retained = notes.setdefault("recent_labels", {}), notes.setdefault("retained_labels", {})
        digest = hashlib.blake2b(delivery.payload, digest_size=8).hexdigest()
        # Equal rows with no id or time may be a parked robot's. The history knows of repeated late labels.
        identified = "x" in message and ("id" in message or "t" in message)
        suspect = identified or delivery.retained or delivery.repeated
        if suspect and (digest in recent or digest in retained):
            if "x" not in message:
                return {"learned": 0, "duplicate": True}
            return (self._session.handle(message, repeat=True) or {}) | {"duplicate": True}
        before = self._session.stream.learner.updates
        reply = self._session.handle(message, delivery.arrival)
        if self._session.stream.learner.updates > before:
            seen = retained if delivery.retained else recent
            seen[digest] = 1
            if len(seen) > REMEMBERED:
                del seen[next(iter(seen))]
        return reply

    def _drop(self, direction: str) -> None:
        count = self._dropped[direction] = self._dropped[direction] + 1
        if count & (count - 1) == 0:  # at powers of two, so that a flood does not flood the log
            log.warning("the MQTT queue %r is full: %d messages dropped so far", direction, count)

    def _signal_work(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._wake, b".")

    # The rest runs in paho's thread.

    def _on_message(self, _client: paho.Client, _data: Any, message: paho.MQTTMessage) -> None:
        topic, payload = message.topic, bytes(message.payload)
        # A retained number is of unknown age, and an empty payload only clears what was retained.
        if not payload.strip() or (topic in self._signals and message.retain):
            return
        room = self._config.queue + CONTROL_ROOM * (topic == self._control)
        size = MOST_BYTES + LONGEST_MESSAGE * 3 * (topic == self._control)
        if self._inbox.qsize() >= room or self._bytes_in - self._bytes_out + len(payload) > size:
            self._drop("in")
            return
        self._bytes_in += len(payload)
        self._inbox.put(Delivery(topic, payload, message.retain, message.dup, time.time()))
        self._signal_work()

    def _on_connect(
        self, client: paho.Client, _data: Any, _flags: Any, reason: Any, _properties: Any
    ) -> None:
        if reason.is_failure:
            self._complain(f"it refused the connection: {reason}")
            return
        self._trouble = ""
        messages = SubscribeOptions(qos=1, retainAsPublished=True)
        topics = [(self._config.topic("in/#"), messages), (self._control, messages)]
        topics += [(topic, SubscribeOptions(qos=0)) for topic in self._signals]
        self._subscribed = [topic for topic, _ in topics]
        client.subscribe(topics)

    def _on_subscribe(
        self, client: paho.Client, _data: Any, _id: int, reasons: Any, _properties: Any
    ) -> None:
        for topic, reason in zip(self._subscribed, reasons, strict=False):
            if reason.is_failure:
                log.error("the broker refused the topic %s: %s", topic, reason)
        log.info("connected to %s", self._config.broker)
        client.publish(self._config.topic("status"), "online", qos=0, retain=True)  # past a full queue

    def _on_connect_fail(self, _client: paho.Client, _data: Any) -> None:
        self._complain(str(sys.exc_info()[1]))

    def _on_disconnect(
        self, _client: paho.Client, _data: Any, _flags: Any, reason: Any, _properties: Any
    ) -> None:
        if not self._trouble:
            self._complain(f"it ended: {reason}")

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("no connection to %s (%s); trying again", self._config.broker, trouble)
        self._trouble = trouble


def _one_number(payload: bytes) -> float | None:
    try:
        return float(payload)
    except ValueError:
        if (word := payload.strip().lower()) in _WORDS:
            return _WORDS[word]
        raise ValueError(f"{payload[:60].decode(errors='replace')!r} is not one number") from None
