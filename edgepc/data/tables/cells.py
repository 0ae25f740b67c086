"""Turning a column's cells into numbers or words, batch by batch."""

from __future__ import annotations

import logging
import re
from array import array
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgepc.data.tables.dialect import Dialect
from edgepc.data.tables.source import TableError
from edgepc_device.model.circuit import Floats
from edgepc_device.model.schema import LARGEST_VALUE
from edgepc_device.model.vocabulary import tidy

_log = logging.getLogger(__name__)

# In lower case. A label is never matched with these.
MISSING_WORDS = (
    *("na", "n/a", "n.a.", "<na>", "#n/a", "#na", "nan", "-nan", "nat", "null", "none", "nil", "missing"),
    *("?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "\\n"),
)
_MISSING = pa.array(["", *MISSING_WORDS], pa.large_string())
_FLAGS = {"false": 0, "true": 1}
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_PLAIN_NUMBER = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
# What a person would call a number: 1.234,5 or (12) or 5- or $5 or 12 % or 3.3V. Not 4WD, and not a date.
_MEANT_AS_NUMBER = (
    rf"(?i)^[-+(<>~$€£\s]*[.,]?\pN[\pN.,'\x{{2019}}{_SPACES}]*(e[-+]?\pN+)?[-)%€$°]?$"
    r"|^[-+]?[0-9]+([.,][0-9]+\s?|\s|°)[\pL°%/²³]{1,5}$|^[-+]?(inf|infinity|0x[0-9a-f]+)$"
)


class Reading(Enum):
    UNDECIDED = auto()  # The first batch with any value decides between NUMBER and WORD.
    NUMBER = auto()
    FLAG = auto()  # a number, true or false
    WORD = auto()  # text, where the usual spellings of a missing value are missing
    TEXT = auto()  # text, where only an empty cell is missing


class Column:
    """One column of the table that is being read."""

    def __init__(self, name: str, reading: Reading, infinite: bool = False) -> None:
        self.name = name
        self.reading = reading
        self._infinite = infinite  # whether inf is a value
        self._inferred = reading == Reading.UNDECIDED
        # An `array` grows in place, so the table is never held twice.
        self._numbers, self._codes = array("d"), array("i")
        self._words: dict[str, int] = {}
        self._read_as_missing: set[str] = set()
        self._first_place = ""  # of the first value, if that made this a column of words

    def extend(self, cells: pa.Array, dialect: Dialect, place: Callable[[int], str]) -> None:
        """Add a batch. `place` names the file and line of a position in it."""
        stores_numbers = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        if stores_numbers and self.reading not in (Reading.WORD, Reading.TEXT):
            numbers = cells.to_numpy(zero_copy_only=False).astype(np.float64)
            if self.reading == Reading.UNDECIDED and not np.isnan(numbers).all():
                self.reading = Reading.NUMBER
            self._add_numbers(numbers, place)
            return
        text = self._as_text(cells, place)
        if self.reading == Reading.UNDECIDED:
            self._decide(text, place)
        if self.reading in (Reading.WORD, Reading.TEXT):
            self._add_words(text)
        else:
            self._add_numbers(self._parse(text, dialect, place), place)

    def finish(self) -> Any:
        """The column as floats, or as a `pandas.Categorical` of text or of flags."""
        if self.reading not in (Reading.WORD, Reading.TEXT):
            return np.frombuffer(self._numbers)
        codes = np.frombuffer(self._codes, np.intc)
        if self.reading == Reading.WORD and all(word.lower() in _FLAGS for word in self._words):
            flags = np.array([*(_FLAGS[word.lower()] for word in self._words), -1])
            return pd.Categorical.from_codes(flags[codes], pd.Index([False, True]))
        if self.reading == Reading.WORD and _share_of_numbers(pa.array(list(self._words))) > 0.5:
            word = next(iter(self._words))  # Numbers came after a long run of words, as from a slow start.
            raise TableError(self._not_a_number(self._first_place, word))
        if self._read_as_missing:
            _log.warning(
                f"column {self.name!r}: read {', '.join(map(repr, sorted(self._read_as_missing)))} as "
                f"missing. If it is a value, pass --category {self.name!r}."
            )
        return pd.Categorical.from_codes(codes, pd.Index(list(self._words), dtype=object))

    def _as_text(self, cells: pa.Array, place: Callable[[int], str]) -> pa.Array:
        if pa.types.is_floating(cells.type):
            cells = pa.array(cells.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN becomes null
        try:
            text = cells.cast(pa.large_string())
        except pa.ArrowException:
            raise TableError(
                f"{place(0)}: column {self.name!r} holds {cells.type}, which is neither a number nor text. "
                f"Leave it out with --ignore {self.name!r}."
            ) from None
        return pc.utf8_trim(text, _SPACES + "\t\r\n\0\N{IDEOGRAPHIC SPACE}")

    def _decide(self, text: pa.Array, place: Callable[[int], str]) -> None:
        present = _without_missing(text)
        values = present.drop_null()
        if not len(values):
            return
        # The distinct values count too, since a failing sensor says ERR in most of its cells.
        if _share_of_numbers(values) >= 0.5 or _share_of_numbers(values.unique()) > 0.5:
            self.reading = Reading.NUMBER
        else:
            self.reading, self._first_place = Reading.WORD, place(pc.index(present.is_valid(), True).as_py())
            self._codes, self._numbers = (
                array("i", [-1]) * len(self._numbers),
                array("d"),
            )  # all missing so far

    def _add_words(self, text: pa.Array) -> None:
        encoded = text.fill_null("").dictionary_encode()
        codes = np.array([self._code(cell) for cell in encoded.dictionary.to_pylist()], np.intc)
        self._codes.frombytes(codes[encoded.indices.to_numpy()].tobytes())

    def _code(self, cell: str) -> int:
        word = tidy(cell)
        if self.reading == Reading.WORD and word.lower() in MISSING_WORDS:
            self._read_as_missing.add(word)
            return -1
        return self._words.setdefault(word, len(self._words)) if word else -1

    def _add_numbers(self, numbers: Floats, place: Callable[[int], str]) -> None:
        bad = np.abs(numbers) > LARGEST_VALUE
        if self._infinite:
            bad &= np.isfinite(numbers)
        if bad.any():
            row = int(bad.argmax())
            raise TableError(
                f"{place(row)}, column {self.name!r}: {numbers[row]:g} is not a finite number within "
                f"±{LARGEST_VALUE:.1e}. If the value is missing, leave the cell empty."
            )
        self._numbers.frombytes(numbers.tobytes())

    def _parse(self, text: pa.Array, dialect: Dialect, place: Callable[[int], str]) -> Floats:
        if dialect.decimal == "." and not dialect.thousands:
            if not self._numbers:
                self._note_grouping_point(text, place)
            with suppress(pa.ArrowInvalid):  # Most batches need no cleaning.
                return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        plain = _in_plain_notation(_with_ascii_minus(_without_missing(text)), dialect)
        if self.reading == Reading.FLAG:
            for word, value in _FLAGS.items():
                plain = pc.replace_substring_regex(plain, f"(?i)^{word}$", str(value))
        row = pc.index(pc.match_substring_regex(plain, _PLAIN_NUMBER), False).as_py()
        if row >= 0:
            raise TableError(self._not_a_number(place(row), text[row].as_py()))
        return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def _note_grouping_point(self, text: pa.Array, place: Callable[[int], str]) -> None:
        """950 beside 1.200, and nothing else, is how much of Europe writes whole numbers."""
        grouped = pc.match_substring_regex(text, r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$")
        row = pc.index(grouped, True).as_py()
        others = text.filter(pc.invert(grouped))
        if row < 0 or not pc.all(pc.match_substring_regex(others, r"^-?[0-9]{0,3}$")).as_py():
            return
        if pc.any(pc.match_substring_regex(others, r"[0-9]{3}")).as_py():
            _log.warning(
                f"{place(row)}, column {self.name!r}: read {text[row].as_py()} as having a decimal point. "
                "If the point separates thousands, pass --decimal , --thousands ."
            )

    def _not_a_number(self, place: str, cell: str) -> str:
        return f"{place}, column {self.name!r}: {cell!r:.60} is not a number. {self._way_out(cell)}"

    def _way_out(self, cell: str) -> str:
        ways = [
            advice for pattern, advice in _NOTATIONS if re.fullmatch(f"[-+\N{MINUS SIGN}]?{pattern}", cell)
        ]
        if ways:
            return f"Pass {', or '.join(ways)}."
        other = f" If the column is not numeric, pass --category {self.name!r} or --ignore {self.name!r}."
        return (
            "Mend the cell, empty it if the value is missing, or leave its line out with --skip-lines."
            + other * self._inferred
        )


_NOTATIONS = (
    (r"\d*,\d+([eE][-+]?\d+)?", "--decimal , if it has a decimal comma"),
    (r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", "--thousands , if the comma separates thousands"),
    (r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?", "--decimal , --thousands . if the point separates thousands"),
    (r"\d*\.\d+([eE][-+]?\d+)?", "--decimal . if it has a decimal point"),
    (rf"\d{{1,3}}([{_SPACES}]\d{{3}})+([.,]\d+)?", "--thousands ' ' if the space separates thousands"),
    (r"\d{1,3}(['\u2019]\d{3})+([.,]\d+)?", '--thousands "\'" if the apostrophe separates thousands'),
)


def _share_of_numbers(values: pa.Array) -> float:
    return pc.sum(pc.match_substring_regex(_with_ascii_minus(values), _MEANT_AS_NUMBER)).as_py() / len(values)


def _without_missing(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING), None, text)


def _with_ascii_minus(text: pa.Array) -> pa.Array:
    return pc.replace_substring(text, "\N{MINUS SIGN}", "-")


def _in_plain_notation(text: pa.Array, dialect: Dialect) -> pa.Array:
    """Numbers with a decimal point and no grouping. What breaks the dialect's rules stays unparsable."""
    if dialect.thousands:
        signs = {" ": _SPACES, "'": "'\N{RIGHT SINGLE QUOTATION MARK}"}.get(
            dialect.thousands, dialect.thousands
        )
        grouped = rf"^[-+]?[1-9][0-9]{{0,2}}([{signs}][0-9]{{3}})+([{dialect.decimal}][0-9]*)?$"
        ungrouped = pc.replace_substring_regex(text, f"[{signs}]", "")
        text = pc.if_else(pc.match_substring_regex(text, grouped), ungrouped, text)
    if dialect.decimal != ".":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), dialect.decimal, ".")
    return text
