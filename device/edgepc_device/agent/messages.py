"""Messages as JSON text: parsing within limits, and checks of single fields."""

from __future__ import annotations

import codecs
import json
from collections.abc import Mapping
from typing import Any

from edgepc_device.frontends.values import show
from edgepc_device.model.vocabulary import suggestion

Message = dict[str, Any]

LONGEST_MESSAGE = 1 << 20  # bytes


def _object(pairs: list[tuple[str, Any]]) -> Message:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"{key!r:.60} is given twice")
            seen.add(key)
    return result


_decode = json.JSONDecoder(object_pairs_hook=_object).decode
encode = json.JSONEncoder(check_circular=False, allow_nan=False).encode


def parse(text: bytes) -> Message:
    message = decode(text)
    if not isinstance(message, dict):
        raise ValueError('a message must be one JSON object, such as {"x": [0.4, 1.2]}')
    return message


def decode(text: bytes) -> Any:
    """Any JSON value."""
    if len(text) > LONGEST_MESSAGE:
        raise ValueError("the message is longer than 1 MiB")
    try:
        return _decode(text.removeprefix(codecs.BOM_UTF8).decode())
    except UnicodeError:
        raise ValueError("the message is not UTF-8 text: send it as UTF-8") from None
    except RecursionError:
        raise ValueError("the message is nested too deeply") from None
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "it is cut short" if cut else f"{error.msg.lower()} at column {error.colno}"
        raise ValueError(f"not valid JSON: {cause}. Send one whole object a line, in UTF-8.") from None


def check_fields(message: Mapping[str, Any], known: frozenset[str], kind: str) -> None:
    """Refuse a field that means nothing here: a misspelt "label" must not pass as no label."""
    if not known.issuperset(message):
        name = next(name for name in message if name not in known)
        advice = suggestion(name, known) or f" It may have: {', '.join(sorted(known))}."
        raise ValueError(f"{kind} has no field {name!r:.60}.{advice}")


def flag(message: Mapping[str, Any], name: str) -> bool:
    """A field that is true or false. Absent and null are false."""
    value = message.get(name)
    if value is not None and not isinstance(value, bool):
        raise ValueError(f'"{name}" must be true or false, not {show(value)}')
    return bool(value)
