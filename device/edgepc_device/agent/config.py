"""The agent's settings, and the TOML file that holds them."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args, get_type_hints

from edgepc_device.agent.mqtt_config import MqttConfig
from edgepc_device.model.vocabulary import suggestion
from edgepc_device.stream.settings import StreamSettings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_FILE = 1 << 20
TOML_TYPES: dict[type, tuple[tuple[type, ...], str]] = {
    Path: ((str,), "a path in quotes"),
    str: ((str,), "text in quotes"),
    bool: ((bool,), "true or false, without quotes"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
}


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
        if key not in ("mqtt", "signals"):
            values[key] = _value(name, value, hints[key], folder)
        elif not isinstance(value, dict):
            raise ValueError(f"{name} must be a table, which starts with the line [{name}]")
        else:
            values[key] = _build(MqttConfig, value, folder, "mqtt.") if key == "mqtt" else value
    return section(**values)


def _value(name: str, value: Any, hint: Any, folder: Path) -> Any:
    kind, *_ = get_args(hint) or (hint,)  # of `int | None`, the first
    allowed, description = TOML_TYPES[kind]
    if type(value) not in allowed or value == "":
        raise ValueError(f"{name} must be {description}, not {value!r:.60}")
    if kind is Path:
        return folder / os.path.expanduser(value)  # noqa: PTH111
    return value


def _advice(key: str, section: type) -> str:
    if key == "password":
        return " Put it in a file and name that as mqtt.password_file, or set EDGEPC_MQTT_PASSWORD."
    if key in ("host", "port"):
        return ' It is part of the broker\'s URL: below [mqtt], write broker = "mqtt://host:1883".'
    if key in get_type_hints(MqttConfig):
        return " It belongs below the line [mqtt]."
    if key in get_type_hints(Config):
        return " It belongs above the line [mqtt]."
    return suggestion(key, (setting.name for setting in fields(section)))
