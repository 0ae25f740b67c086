"""What to check, and to tell the user, before a table is learned."""

from __future__ import annotations

import logging
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgepc.tables.cells import MISSING_WORDS
from edgepc.tables.reader import place_of
from edgepc_device.model import MAX_CLASSES
from edgepc_device.validation import MAX_VALUES
from edgepc_device.vocabulary import spelling

_log = logging.getLogger(__name__)

_TIME_OR_ID = re.compile(
    r"(?i:(^|[\W_])(time|timestamp|stamp|date|datetime|epoch|id|uuid|index|idx|seq|serial)([\W_]|$)"
    r"|^(t|ts|row|run|frame|sample|secs?|seconds|millis|unnamed: 0)$)|[a-z](Id|ID|Time)$"
)
_ENOUGH_ROWS = 20  # to tell a counter or an id from chance
_MOST_NOTICES = 10


def with_labels(table: pd.DataFrame, label: str) -> pd.DataFrame:
    """The rows that have a label. The others are counted and reported."""
    missing = table[label].isna().to_numpy()
    if missing.all():
        raise ValueError(f"{table.index[0][0]}: no row has a label in column {label!r}")
    if not missing.any():
        return table
    _log.warning(
        f"left out {missing.sum():,} of {len(table):,} rows, which have no label. "
        f"The first is {place_of(table, int(missing.argmax()))}."
    )
    return table[~missing]


def training_labels(table: pd.DataFrame, label: str) -> NDArray[Any]:
    """Each row's class. 1 and 1.0 are one class, and whole numbers become integers, as in an array."""
    words = np.array([spelling(word) for word in table[label].cat.categories], dtype=object)
    classes, class_of_word = np.unique(words, return_inverse=True)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"column {label!r} has {len(classes):,} different values, and a model may have {MAX_CLASSES:,} "
            "classes. Give --label a column of classes, or leave the flag out to learn a density."
        )
    rows = class_of_word[table[label].cat.codes.to_numpy()]
    for notice in _class_notices(table, classes.tolist(), rows)[:_MOST_NOTICES]:
        _log.warning(notice)
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes)
    return (classes.astype(np.int64) if whole else classes)[rows]


def _class_notices(table: pd.DataFrame, classes: list[str], rows: NDArray[np.intp]) -> list[str]:
    _, firsts, counts = np.unique(rows, return_index=True, return_counts=True)
    notices: list[str] = []
    commonest: dict[str, str] = {}  # by what is left of a name without case and punctuation
    for index in np.argsort(-counts, kind="stable"):
        name, first = classes[index], place_of(table, firsts[index])
        bare = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").strip(" .,;:!'\"")
        if (other := commonest.setdefault(bare, name)) != name:
            notices.append(f"{first}: {name!r} and {other!r} are learned as two classes. Spell them alike.")
        elif name.lower() in MISSING_WORDS:
            notices.append(
                f"{first}: {name!r} is learned as a class. If it means no label, empty those cells."
            )
        elif counts[index] == 1:
            notices.append(f"{first}: the class {name!r:.60} has only this row")
    return notices


def check_features(features: pd.DataFrame) -> None:
    """Refuse columns that cannot be learned, and report those that probably should not be."""
    if features.columns.empty:
        raise ValueError("there is no column to learn from, apart from the label and those in --ignore")
    suspects, empty = [], []
    for name, column in features.items():
        words = len(column.cat.categories) if isinstance(column.dtype, pd.CategoricalDtype) else 0
        if words > MAX_VALUES:
            raise ValueError(
                f"column {name!r} holds {words:,} different texts, such as {column.cat.categories[0]!r:.60}, "
                f"and a category may have {MAX_VALUES:,}. If it is a time or an id, pass --ignore {name!r}."
            )
        if column.isna().all():
            empty.append(repr(name))
        elif _TIME_OR_ID.search(str(name)) or _identifies_rows(column, words):
            suspects.append(repr(name))
    if empty:
        _log.warning(f"no row has a value for {', '.join(empty):.400}")
    if suspects:
        _log.warning(
            f"learning from what looks like a time or an id: {', '.join(suspects)}. That flatters a test and "
            f"fails on new rows. To leave it out, pass --ignore {','.join(suspects)}."
        )


def _identifies_rows(column: pd.Series[Any], words: int) -> bool:
    if len(column) < _ENOUGH_ROWS:
        return False
    if words:
        return 2 * words > len(column)
    steps = np.diff(column.to_numpy())  # A clock or a counter steps back only where a new run starts.
    rising, falling = (steps > 0).sum(), (steps < 0).sum()
    return bool(rising >= 0.9 * len(steps) or (rising >= _ENOUGH_ROWS and not falling))
