"""Reading one or several files as one data frame."""

from __future__ import annotations

import logging
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pandas as pd
import pyarrow as pa

from edgepc.data.tables.binary import npz_keys, read_npz, read_parquet
from edgepc.data.tables.cells import Column, Reading
from edgepc.data.tables.delimited import delimited_names, read_delimited
from edgepc.data.tables.dialect import Dialect
from edgepc.data.tables.json_lines import read_json_lines
from edgepc.data.tables.source import (
    NPZ_SUFFIX,
    PARQUET_SUFFIXES,
    Batch,
    Batches,
    TableError,
    check_size,
    place,
)
from edgepc_device.model.circuit import Family, Ints
from edgepc_device.model.schema import Feature, Schema
from edgepc_device.model.vocabulary import suggestion, tidy

_log = logging.getLogger(__name__)

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TYPED_SUFFIXES = (*_JSON_SUFFIXES, *PARQUET_SUFFIXES, NPZ_SUFFIX)
_OTHER_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".npy",
    ".pkl",
    ".h5",
    ".mat",
    ".gz",
    ".zip",
    ".bz2",
    ".xz",
    ".zst",
)
_PLAIN = Dialect()
# What the file system, zipfile, NumPy and Arrow raise for a damaged file.
_UNREADABLE = (
    *(ValueError, OSError, EOFError, RuntimeError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, TokenError, pa.ArrowException),
)

File = str | PathLike[str]


def read_table(
    files: File | Sequence[File],
    *,
    text: Sequence[str] = (),
    ignore: Sequence[str] = (),
    schema: Schema | None = None,
    label: str | None = None,
    dialect: Dialect = _PLAIN,
    infinite: bool = False,
) -> pd.DataFrame:
    """Files as one data frame of float64 and categorical columns, indexed by file and line.

    The columns in `text` must exist, take the spelling given here, and are read as written, so that only an
    empty cell is missing. Those in `ignore` are not read. With a model's `schema`, the frame holds its
    features, read as that model needs them, and `text`; an ignored feature is missing in every row.
    Without one, the frame holds every other column too. If a file lacks the column of `text` that
    `label` names, its column "label" stands in, since the agent's messages call it that.
    `inf` is refused, unless `infinite` is set.
    """
    paths = [Path(file) for file in ([files] if isinstance(files, str | PathLike) else files)]
    table = _Table(text, ignore, schema, label, infinite)
    for path in paths:
        table.read(path, dialect)
    frame = table.frame()
    if schema:
        frame = frame.reindex(columns=list(dict.fromkeys([*schema.names.words, *text])))
    return frame


def column_names(path: Path, dialect: Dialect = _PLAIN) -> list[str]:
    """The names that `read_table` would give a file's columns. No cell is interpreted."""
    names: Sequence[str] = []
    with _as_table_error(path):
        if path.suffix.lower() not in (*_TYPED_SUFFIXES, *_OTHER_SUFFIXES):
            names = delimited_names(path, dialect)
        elif batch := next(_Table((), (), None, None, False).batches(path, dialect), None):
            names = batch.names
    return [tidy(name) for name in names if tidy(name)]


@contextmanager
def _as_table_error(path: Path) -> Iterator[None]:
    try:
        yield
    except TableError:
        raise
    except _UNREADABLE as error:
        raise TableError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def place_of(frame: pd.DataFrame, row: int) -> str:
    """The file and line that a row of a table came from, or the run and time of a window."""
    if frame.index.names[0] == "run":
        return "run {!r}, at {:.12g} s".format(*frame.index[row])
    return place(*frame.index[row])


class _Table:
    def __init__(
        self,
        text: Sequence[str],
        ignore: Sequence[str],
        schema: Schema | None,
        label: str | None,
        infinite: bool,
    ) -> None:
        self.infinite = infinite
        self.text, self.ignore, self.schema, self.label = text, ignore, schema, label
        self.columns: dict[str, Column] = {}
        self.pieces: list[tuple[Path, Ints]] = []  # each batch's file and lines
        self.rows = 0
        self.not_found = dict.fromkeys(() if schema else ignore, "")  # name -> suggestion

    def read(self, path: Path, dialect: Dialect) -> None:
        suffix, before = path.suffix.lower(), self.rows
        typed = suffix in _TYPED_SUFFIXES
        positions: dict[str, int] = {}
        with _as_table_error(path):
            for batch in self.batches(path, dialect):
                positions = positions or self._select(path, [tidy(name) for name in batch.names])
                self._extend(path, batch, positions, _PLAIN if typed else dialect)
        if self.rows == before:
            raise TableError(f"{path} has no rows")

    def batches(self, path: Path, dialect: Dialect) -> Batches:
        suffix = path.suffix.lower()
        if suffix in _OTHER_SUFFIXES:
            raise TableError(
                f"{path}: {suffix} files are not read. Give CSV, TSV, Parquet, JSON lines or NPZ."
            )
        if suffix in PARQUET_SUFFIXES:
            return read_parquet(path)
        if suffix == NPZ_SUFFIX:
            for key in npz_keys(path):  # `ignore` may name whole arrays, which never become columns.
                self.not_found.pop(key, None)
            return read_npz(path, self.ignore)
        return (read_json_lines if suffix in _JSON_SUFFIXES else read_delimited)(path, dialect)

    def _extend(self, path: Path, batch: Batch, positions: dict[str, int], dialect: Dialect) -> None:
        self.rows += len(batch.lines)
        check_size(path, self.rows, len(positions))
        for name, position in positions.items():
            self.columns[name].extend(
                batch.columns[position], dialect, lambda row: place(path, batch.lines[row])
            )
        self.pieces.append((path, np.array(batch.lines, np.int32)))

    def _select(self, path: Path, names: list[str]) -> dict[str, int]:
        """Where in this file each of the table's columns is. The first file decides what those are."""
        for name, count in Counter(names).items():
            if count > 1:
                raise TableError(f"{path}: more than one column is called {name!r}")
        others = {name: position for position, name in enumerate(names) if name}
        named = {name: others[self._text_column(path, name, others)] for name in self.text}
        if len(set(named.values())) < len(named):
            raise TableError(
                f"{path}: {', '.join(map(repr, named))} name one column twice. Spell it one way."
            )
        for name in self.ignore:
            if (found := _find(name, others)) is not None:
                del others[found]
                self.not_found.pop(name, None)
            elif name in self.not_found:
                self.not_found[name] = suggestion(name, others)
        if self.schema:
            positions = _match(path, self.schema, others, set(named.values()), self.ignore) | named
            readings = {feature.name: _reading(feature) for feature in self.schema.features}
        else:
            if "" in names:
                _log.warning(f"{path}: left out column {names.index('') + 1}, which has no name")
            spelt = {position: name for name, position in named.items()}
            positions = {spelt.get(position, name): position for name, position in others.items()} | named
            positions = self._like_first_file(path, positions) if self.columns else positions
            readings = {}
        if not positions:
            raise TableError(f"{path} has no columns to read")
        for name in positions:
            reading = readings.get(name, Reading.TEXT if name in named else Reading.UNDECIDED)
            self.columns.setdefault(name, Column(name, reading, self.infinite))
        return positions

    def _text_column(self, path: Path, name: str, names: Collection[str]) -> str:
        if name == self.label and "label" in names and _find(name, names) is None:
            _log.warning(f"{path} has no column {name!r}, so the labels are taken from 'label'")
            return "label"
        return _require(path, name, names)

    def _like_first_file(self, path: Path, positions: dict[str, int]) -> dict[str, int]:
        found = {name: _require(path, name, positions) for name in self.columns}
        if extra := [name for name in positions if name not in found.values()]:
            raise TableError(
                f"{path} has a column {extra[0]!r}, and {self.pieces[0][0]} has not. "
                f"Leave it out with --ignore {extra[0]!r}."
            )
        return {name: positions[spelt] for name, spelt in found.items()}

    def frame(self) -> pd.DataFrame:
        for name, hint in self.not_found.items():
            raise TableError(f"--ignore: {self.pieces[0][0]} has no column {name!r}.{hint}")
        files = {path: code for code, path in enumerate(dict.fromkeys(path for path, _ in self.pieces))}
        codes = np.concatenate([np.full(len(lines), files[path], np.int32) for path, lines in self.pieces])
        index = pd.MultiIndex.from_arrays(
            [
                pd.Categorical.from_codes(codes, pd.Index(map(str, files))),
                np.concatenate([lines for _, lines in self.pieces]),
            ],
            names=["file", "line"],
        )
        return pd.DataFrame(
            {name: column.finish() for name, column in self.columns.items()}, index, copy=False
        )


def _find(name: str, names: Collection[str]) -> str | None:
    """A column by its name, or in another letter case where that is unambiguous."""
    wanted = tidy(name)
    if wanted in names:
        return wanted
    matches = [other for other in names if other.casefold() == wanted.casefold()]
    return matches[0] if len(matches) == 1 else None


def _require(path: Path, name: str, names: Collection[str]) -> str:
    if (found := _find(name, names)) is None:
        hint = suggestion(name, names) or f" Its columns are {', '.join(map(repr, names)):.400}."
        raise TableError(f"{path} has no column {name!r}.{hint}")
    return found


def _match(
    path: Path, schema: Schema, columns: dict[str, int], taken: set[int], ignore: Sequence[str]
) -> dict[str, int]:
    """The position of each of a model's features. If it was trained on an array, they come in order."""
    ignored = {schema.names.find(name) for name in ignore}
    wanted = [feature for index, feature in enumerate(schema.features) if index not in ignored]
    features = [feature.name for feature in wanted]
    if not schema.named and not columns.keys() >= set(features):
        positions = [position for position in columns.values() if position not in taken]
        if len(positions) != len(features):
            raise TableError(
                f"{path} has {len(positions)} columns for the model's {len(features)} features. These have "
                "no names, so they are matched by position. Leave other columns out with --ignore."
            )
        return dict(zip(features, positions, strict=True))
    positions = list(columns.values())
    try:
        found = Schema(wanted, named=True).match(columns)
    except ValueError as error:
        raise TableError(f"{path}: {error} --ignore NAME also takes a feature as missing.") from None
    return {name: positions[index] for name, index in zip(features, found, strict=True)}


def _reading(feature: Feature) -> Reading:
    if any(isinstance(word, str) for word in feature.categories):
        return Reading.TEXT
    return Reading.FLAG if feature.family != Family.REAL and feature.size == 2 else Reading.NUMBER
