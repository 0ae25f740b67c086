"""The agent's side of MQTT: from a delivery to a message, and from its reply to the outbox."""

from __future__ import annotations

import math
import time

from edgepc_device.agent.home_assistant.panel import Panel
from edgepc_device.agent.messages import Message, parse
from edgepc_device.agent.mqtt_config import MqttConfig
from edgepc_device.agent.session import Session
from edgepc_device.agent.transports.mqtt.acknowledgements import Acknowledgements
from edgepc_device.agent.transports.mqtt.client import identify
from edgepc_device.agent.transports.mqtt.inbox import Delivery, Inbox
from edgepc_device.agent.transports.mqtt.ledger import receipt, remember
from edgepc_device.agent.transports.mqtt.link import LASTING_SESSION, OFFLINE, Exchange
from edgepc_device.agent.transports.mqtt.network import Network
from edgepc_device.agent.transports.mqtt.once import Once, id_field
from edgepc_device.agent.transports.mqtt.outbox import Outbox
from edgepc_device.agent.transports.mqtt.readings import Readings
from edgepc_device.agent.transports.mqtt.shared import Losses
from edgepc_device.agent.transports.mqtt.subscriptions import Subscriptions
from edgepc_device.frontends.values import LONGEST_WORD

BATCH = 256  # messages between two looks at the timers


class Mqtt:
    def __init__(self, session: Session, config: MqttConfig) -> None:
        """Connects at once, and stays connected from now on."""
        stream = session.stream
        self._session = session
        self._config = config
        self._control = config.topic("control")
        self._saver = stream.saver
        self._losses = Losses()
        self._inbox = Inbox(config, self._losses)
        self._outbox = Outbox(config, self._losses)
        self._acknowledgements = Acknowledgements(self._saver, config.window, self._losses)
        self._once = Once(session)
        self._answered: dict[str, None] = {}  # the receipts of the latest QoS 1 messages, of any kind
        self._readings = Readings(config.sources)
        self._panel = Panel(stream, config, self._outbox.announce) if config.home_assistant else None
        session.counters["dropped"] = self._losses.dropped
        session.counters["mqtt"] = self._losses.risks
        self._saver.on_written = self._inbox.bell.ring
        self._outbox.announce(config.topic("status"), b"online")
        self._network = Network(self._exchange())

    @property
    def due(self) -> float:
        return self._panel.due if self._panel else math.inf

    def fileno(self) -> int:
        return self._inbox.bell.fileno()

    def pump(self) -> bool:
        self._inbox.bell.silence()
        if failure := self._network.failure:
            raise OSError(f"the MQTT thread has died ({failure!r}), so the agent ends")
        self._answer_some(BATCH)
        if self._inbox:
            self._inbox.bell.ring()
        # While the disk fails, to wait for it would stop the broker from sending even rows to predict.
        self._acknowledgements.release(even_unsaved=self._saver.error is not None)
        if self._panel:
            self._panel.tick()
        self._outbox.bell.ring()
        return True

    def close(self) -> None:
        self._answer_some(len(self._inbox))
        self._saver.on_written = None
        self._saver.finish()
        self._acknowledgements.release(even_unsaved=False)
        self._outbox.announce(self._config.topic("status"), OFFLINE)
        self._network.stop()
        self._inbox.bell.close()

    def _exchange(self) -> Exchange:
        config = self._config
        folder = self._session.stream.learner.folder
        identity = identify(config, folder.path if folder else None)
        commands = self._panel.commands if self._panel else []
        readings = list(self._readings.by_topic)
        if self._panel:
            readings.append(self._panel.birth_topic)
        if not identity.lasting:  # An earlier process had another id, so its will may be still to come.
            readings.append(config.topic("status"))
        return Exchange(
            config=config,
            identity=identity,
            subscriptions=Subscriptions(config, commands, readings),
            inbox=self._inbox,
            outbox=self._outbox,
            losses=self._losses,
            heard_at=time.time() - LASTING_SESSION,
            had_session=identity.used_before,
        )

    def _answer_some(self, most: int) -> None:
        for _ in range(min(len(self._inbox), most)):
            delivery = self._inbox.take()
            # An empty payload only clears what was retained.
            is_new = delivery.payload.strip() and not self._was_answered(delivery)
            message = self._answer(delivery) if is_new else {}
            self._acknowledgements.hold(
                delivery,
                until_saved=bool(message) and self._once.has_effect(message),
                is_late_label="label" in message and "x" not in message,
            )

    def _was_answered(self, delivery: Delivery) -> bool:
        """Whether this process had it on an earlier connection. The ledger knows about earlier processes."""
        if not delivery.packet_id:
            return False
        key = receipt(delivery)
        was_answered = delivery.repeated and key in self._answered
        remember(self._answered, key, None, delivery)
        return was_answered

    def _answer(self, delivery: Delivery) -> Message:
        """Returns the message that the delivery held, which is empty if it held none."""
        message: Message = {}
        try:
            message = self._as_message(delivery)
            reply = self._once.handle(message, delivery) if message else None
        except ValueError as error:
            # There is no line number to tell the sender by.
            reply = self._session.refuse(error) | {"topic": delivery.topic[:LONGEST_WORD]} | id_field(message)
        if reply is not None:
            self._outbox.reply(reply, to_operation=delivery.topic.startswith(self._control))
            if self._panel:
                self._panel.observe(delivery.topic, reply)
        return message

    def _as_message(self, delivery: Delivery) -> Message:
        topic = delivery.topic
        if topic in self._readings.by_topic:
            return self._samples(delivery)
        if self._panel and topic == self._panel.birth_topic:
            self._outbox.announce_again()  # Home Assistant has started, and the broker may retain nothing.
            return {}
        if self._panel and topic in self._panel.commands:
            if delivery.retained or delivery.delayed:
                raise ValueError("a control was used while the agent was away, or was retained: use it again")
            return self._panel.command(topic, delivery.payload)
        message = parse(delivery.payload)
        if not message:
            raise ValueError('a message needs "x" (a row), "signals" (a raw sample), "label" or "op".')
        if ("op" in message) != (topic == self._control):
            raise ValueError(f"operations, and nothing else, go to the topic {self._control}")
        if "op" in message and delivery.retained:
            raise ValueError("a retained operation would run at every start: publish it without retain")
        if "signals" in message and delivery.delayed and message.get("t") is None:
            self._losses.drop("in", 'a sample with no "t" waited at the broker, so its time is not known')
            return {}
        return message

    def _samples(self, delivery: Delivery) -> Message:
        samples = self._readings.read(delivery.topic, delivery.payload)
        if delivery.retained:  # It is of unknown age. Only a gate's value holds until the next one.
            gate = self._session.stream.gate
            samples = {name: value for name, value in samples.items() if gate and gate.is_called(name)}
        return {"signals": samples} if samples else {}
