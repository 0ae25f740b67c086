"""Messages as JSON text: parsing within limits, and checks of single fields."""

from __future__ import annotations

import codecs
import json
from collections.abc import Mapping
from typing import Any

from edgepc_device.model.schema import LARGEST_VALUE
from edgepc_device.model.vocabulary import Word, is_missing, suggestion

Message = dict[str, Any]

LONGEST_MESSAGE = 1 << 20  # bytes
LONGEST_WORD = 200  # characters of an id or a label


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
    if len(text) > LONGEST_MESSAGE:
        raise ValueError("the message is longer than 1 MiB")
    try:
        message = _decode(text.removeprefix(codecs.BOM_UTF8).decode())
    except UnicodeError:
        raise ValueError("the message is not UTF-8 text: send it as UTF-8") from None
    except RecursionError:
        raise ValueError("the message is nested too deeply") from None
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "it is cut short" if cut else f"{error.msg.lower()} at column {error.colno}"
        raise ValueError(f"not valid JSON: {cause}. Send one whole object a line, in UTF-8.") from None
    if not isinstance(message, dict):
        raise ValueError('a message must be one JSON object, such as {"x": [0.4, 1.2]}')
    return message


def check_fields(message: Mapping[str, Any], known: frozenset[str], kind: str) -> None:
    """Refuse a field that means nothing here: a misspelt "label" must not pass as no label."""
    if not known.issuperset(message):
        name = next(name for name in message if name not in known)
        advice = suggestion(name, known) or f" It may have: {', '.join(sorted(known))}."
        raise ValueError(f"{kind} has no field {name!r:.60}.{advice}")


def number(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not abs(value) <= LARGEST_VALUE:
        raise ValueError(f"{name} must be a finite number within ±{LARGEST_VALUE:.1e}, not {show(value)}")
    return float(value)


def word(message: Mapping[str, Any], name: str) -> Word | None:
    """An id or a label. Absent, null, NaN and blank text all mean that there is none."""
    value = message.get(name)
    if isinstance(value, str):
        if len(value) > LONGEST_WORD:
            raise ValueError(f'"{name}" is longer than {LONGEST_WORD} characters')
        if not value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in value):
            raise ValueError(f'"{name}" holds half of a UTF-16 character')
        return value if value.strip() else None
    if is_missing(value):
        return None
    if not isinstance(value, int | float) or not abs(value) <= LARGEST_VALUE:
        raise ValueError(f'"{name}" must be text or a finite number, not {show(value)}')
    return value


def show(value: Any) -> str:
    """A value for an error message, short however large or deep it is."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return f"{json.dumps(value):.60}"
