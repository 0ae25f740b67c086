"""The agent's settings, and the TOML file that holds them."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_args, get_type_hints
from urllib.parse import urlsplit

from edgepc_device.model.vocabulary import suggestion
from edgepc_device.stream.settings import StreamSettings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_FILE = 1 << 20
PORTS = {"mqtt": 1883, "mqtts": 8883}
TOML_TYPES: dict[type, tuple[tuple[type, ...], str]] = {
    Path: ((str,), "a path in quotes"),
    str: ((str,), "text in quotes"),
    bool: ((bool,), "true or false, without quotes"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
}


@dataclass(frozen=True)
class MqttConfig:
    broker: str = ""
    prefix: str = "edgepc"
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    queue: int = 10_000
    signals: Mapping[str, str] = field(default_factory=dict)  # signal -> topic

    def __post_init__(self) -> None:
        # No message here repeats the address: it may hold a password.
        if "@" in self.broker:
            raise ValueError("mqtt.broker must not hold credentials: use username and password_file")
        if not self._valid_address():
            raise ValueError('mqtt.broker must be like "mqtts://host:8883", or "mqtt://host" without TLS')
        if not self.tls and (self.ca_file or self.cert_file or self.key_file):
            raise ValueError("certificates are given, but mqtt.broker does not start with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("mqtt.key_file needs mqtt.cert_file")
        if not 1 <= self.queue <= 60_000:  # MQTT numbers the messages under way with 16 bits
            raise ValueError(f"mqtt.queue must be from 1 to 60000, not {self.queue}")
        self._check_topics()

    def _valid_address(self) -> bool:
        try:
            url = urlsplit(self.broker)
            host = (url.hostname or "").encode("idna")
            return url.scheme in PORTS and bool(host) and url.port != 0 and url.path in ("", "/")
        except ValueError:
            return False

    def _check_topics(self) -> None:
        topics = list(self.signals.values())
        for topic in [self.prefix, *topics]:
            if not isinstance(topic, str) or not 0 < len(topic) <= 1000 or not topic.isprintable():
                raise ValueError(f"a topic must be 1 to 1000 characters in quotes, not {topic!r:.60}")
            if "+" in topic or "#" in topic:
                raise ValueError(f"the topic {topic!r} must not have the wildcards + and #")
            if topics.count(topic) > 1:
                raise ValueError(f"the topic {topic!r} is given to more than one signal")
            if f"{topic}/".startswith(tuple(f"{self.topic(n)}/" for n in ("in", "out", "control", "status"))):
                raise ValueError(f"the topic {topic!r} is one of the agent's own: choose another")

    def topic(self, name: str) -> str:
        return f"{self.prefix.rstrip('/')}/{name}"

    @property
    def tls(self) -> bool:
        return urlsplit(self.broker).scheme == "mqtts"

    @property
    def address(self) -> tuple[str, int]:
        url = urlsplit(self.broker)
        return str(url.hostname), url.port or PORTS[url.scheme]

    def credentials(self) -> tuple[str | None, str | None]:
        username = self.username or os.environ.get("EDGEPC_MQTT_USERNAME")
        if self.password_file is None:
            return username, os.environ.get("EDGEPC_MQTT_PASSWORD")
        try:
            return username, self.password_file.read_text("utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            raise ValueError(f"{self.password_file} is not UTF-8 text") from None


@dataclass(frozen=True)
class Config(StreamSettings):
    bundle: Path | None = None
    state: Path | None = None
    rule: str | None = None
    half_life: float | None = None
    budget: int | None = None
    mqtt: MqttConfig | None = None


def read_config(path: Path) -> Config:
    """The settings in a TOML file. Relative paths start at the file's folder."""
    with path.open("rb") as file:
        content = file.read(LARGEST_FILE + 1)
    try:
        if len(content) > LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB, so it is not a configuration file")
        return _build(Config, tomllib.loads(content.decode("utf-8-sig")), path.parent, "")
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}. Text and paths need 'quotes'.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _build(section: type, table: dict[str, Any], folder: Path, prefix: str) -> Any:
    hints = get_type_hints(section)
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key
        if key not in hints:
            raise ValueError(f"there is no setting {name!r:.60}.{_advice(key, section)}")
        kind = (get_args(hints[key]) or (hints[key],))[0]
        if key in ("mqtt", "signals"):
            if not isinstance(value, dict):
                raise ValueError(f"{name} must be a table, which starts with the line [{name}]")
            values[key] = _build(MqttConfig, value, folder, "mqtt.") if key == "mqtt" else value
        elif type(value) not in TOML_TYPES[kind][0] or value == "":
            raise ValueError(f"{name} must be {TOML_TYPES[kind][1]}, not {value!r:.60}")
        elif kind is Path:
            values[key] = folder / os.path.expanduser(value)  # noqa: PTH111
        else:
            values[key] = value
    return section(**values)


def _advice(key: str, section: type) -> str:
    if key == "password":
        return " Put it in a file and name that as mqtt.password_file, or set EDGEPC_MQTT_PASSWORD."
    if key in ("host", "port"):
        return ' It is part of the broker\'s URL: below [mqtt], write broker = "mqtt://host:1883".'
    other, place = (MqttConfig, "below") if section is Config else (Config, "above")
    if key in get_type_hints(other):
        return f" It belongs {place} the line [mqtt]."
    return suggestion(key, (setting.name for setting in fields(section)))
