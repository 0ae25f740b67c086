"""The entities, as the payloads of Home Assistant's MQTT discovery.

Users' text, such as the name of a class, travels only as a value in JSON. Every template is fixed.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from edgepc_device import __version__
from edgepc_device.agent.messages import encode
from edgepc_device.agent.mqtt_config import MqttConfig
from edgepc_device.frontends.values import LONGEST_WORD

# Below the agent's prefix.
STATE = "status/panel"
PRESS = "control/press"
CLASS = "control/class"
SECONDS = "control/seconds"

MOST_SECONDS = 3600
NODE_LETTERS = 40  # of the prefix, which make the ids recognisable


class Entity(NamedTuple):
    key: str
    platform: str
    name: str
    settings: dict[str, Any]
    is_offered: bool


def discovery(config: MqttConfig, classes: Sequence[str], *, watch: bool) -> dict[str, bytes]:
    """Each entity's topic and payload. An empty payload removes one that an earlier configuration had."""
    node = _node_id(config)
    shared = {
        "availability_topic": config.topic("status"),
        "device": {"identifiers": [node], "name": config.prefix, "model": "edgepc agent"},
        "origin": {"name": "edgepc", "sw_version": __version__},
        "qos": 1,
    }
    payloads = {}
    for entity in _entities(config, classes, watch):
        topic = f"{config.discovery_prefix}/{entity.platform}/{node}/{entity.key}/config"
        content = {"name": entity.name, "unique_id": f"{node}_{entity.key}", **entity.settings, **shared}
        payloads[topic] = encode(content).encode() if entity.is_offered else b""
    return payloads


def _node_id(config: MqttConfig) -> str:
    """Discovery allows only a few characters. The digest keeps prefixes apart that differ in the others."""
    prefix = config.prefix.rstrip("/")
    plain = re.sub(r"[^A-Za-z0-9]+", "_", prefix)[:NODE_LETTERS]
    return f"edgepc_{plain}_{hashlib.blake2b(prefix.encode(), digest_size=4).hexdigest()}"


def _entities(config: MqttConfig, classes: Sequence[str], watch: bool) -> list[Entity]:
    def shows(field: str) -> dict[str, Any]:
        return {"state_topic": config.topic(STATE), "value_template": "{{ value_json." + field + " }}"}

    def details(field: str) -> dict[str, Any]:
        template = "{{ value_json." + field + " | tojson }}"
        return {"json_attributes_topic": config.topic(STATE), "json_attributes_template": template}

    def button(key: str, name: str, is_offered: bool) -> Entity:
        settings = {"command_topic": config.topic(PRESS), "payload_press": key}
        return Entity(key, "button", name, settings, is_offered)

    classifies = bool(classes)
    alarm = shows("alarm") | details("alarm_details") | {"device_class": "problem"}
    question = shows("question") | details("question_details")
    question_time = shows("question_time") | {"device_class": "timestamp"}
    known_class = shows("known_class") | {"command_topic": config.topic(CLASS), "options": list(classes)}
    new_class = shows("new_class") | {"command_topic": config.topic(CLASS), "max": LONGEST_WORD}
    seconds = shows("seconds") | {"command_topic": config.topic(SECONDS), "unit_of_measurement": "s"}
    seconds |= {"min": 1, "max": MOST_SECONDS, "mode": "box"}
    return [
        Entity("ground", "sensor", "Ground", shows("ground"), classifies),
        Entity("alarm", "binary_sensor", "Alarm", alarm, watch),
        Entity("question", "sensor", "Question", question, classifies),
        Entity("question_time", "sensor", "Question time", question_time, classifies),
        Entity("result", "sensor", "Last result", shows("result"), True),
        Entity("class", "select", "Class", known_class, classifies),
        Entity("new_class", "text", "New class", new_class, classifies),
        Entity("seconds", "number", "Seconds to label", seconds, classifies),
        button("confirm", "Answer yes", classifies),
        button("answer", "Answer with the class", classifies),
        button("next", "Next question", classifies),
        button("label", "Label the last seconds", classifies),
        button("accept", "Accept as normal", watch),
        button("undo", "Undo", True),
    ]
