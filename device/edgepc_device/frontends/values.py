"""Checks of the single values that users send: numbers, ids and labels."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from edgepc_device.model.schema import LARGEST_VALUE
from edgepc_device.model.vocabulary import Word, is_missing

LONGEST_WORD = 200  # characters of an id or a label


def number(value: Any, name: str) -> float:
    if isinstance(value, np.number):
        value = value.item()
    if type(value) not in (int, float) or not abs(value) <= LARGEST_VALUE:
        raise ValueError(f"{name} must be a finite number within ±{LARGEST_VALUE:.1e}, not {show(value)}")
    return float(value)


def word(value: Any, name: str) -> Word | None:
    """An id or a label. None, NaN and blank text all mean that there is none."""
    if value is None:
        return None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        if len(value) > LONGEST_WORD:
            raise ValueError(f"{name} is longer than {LONGEST_WORD} characters")
        if not value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in value):
            raise ValueError(f"{name} holds half of a UTF-16 character")
        return value if value.strip() else None
    if is_missing(value):
        return None
    if not isinstance(value, int | float) or not abs(value) <= LARGEST_VALUE:
        raise ValueError(f"{name} must be text or a finite number, not {show(value)}")
    return value


def show(value: Any) -> str:
    """A value for an error message, short however large or deep it is."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return f"{json.dumps(value, default=repr):.60}"
