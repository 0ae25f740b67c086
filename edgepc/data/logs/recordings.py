"""Log files, and the order in which their samples would have reached the agent."""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edgepc.data.tables import Dialect, place_of, read_table
from edgepc_device.model.circuit import Floats, Ints

_log = logging.getLogger(__name__)

_TIME = re.compile(
    r"(?i)[%#_ ]*(?:t|ts|time|time_?stamp|stamp|date_?time)(?:[ _(\[]+(s|sec|ms|us|ns)[)\]]?)?"
)
_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
_CHUNK = 65_536  # samples that become Python objects at a time


@dataclass(frozen=True, eq=False)
class Recording:
    """The samples of one file."""

    path: Path
    times: Floats  # seconds
    signals: dict[str, Floats]  # NaN where a line has no sample of the signal
    text: tuple[str, ...] = ()  # the columns that are not numbers
    ignored: tuple[str, ...] = ()
    alternating: str | None = None  # a column of text that may name each line's sensor

    def stretches(self, seconds: float) -> list[Ints]:
        """The rows, split wherever the clock jumps back by more than a window."""
        jumps = np.flatnonzero(np.diff(self.times) < -seconds) + 1
        return np.split(np.arange(len(self.times)), jumps)


@dataclass(frozen=True)
class Span:
    """A stretch of a run, and what was there."""

    label: str
    start: float = -math.inf
    end: float = math.inf
    place: str = field(default="", compare=False)


@dataclass
class Run:
    name: str
    recordings: list[Recording] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    def has(self, signal: str) -> bool:
        return any(signal in recording.signals for recording in self.recordings)


def as_seconds(frame: pd.DataFrame, name: str) -> Floats:
    """A column of numbers, or of ISO 8601 dates as Unix time. An empty cell is NaN."""
    column = frame[name]
    if column.dtype == np.float64:
        return column.to_numpy()
    dates = pd.to_datetime(column.astype(object), format="ISO8601", utc=True, errors="coerce")
    if (bad := (dates.isna() & column.notna()).to_numpy()).any():
        row = int(bad.argmax())
        raise ValueError(
            f"{place_of(frame, row)}, column {name!r}: {column.iloc[row]!r:.60} is not a time. "
            "Write seconds, or a date like 2025-06-30T14:05:00.25Z."
        )
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), np.float64)


def read_recording(path: Path, ignore: Sequence[str], dialect: Dialect) -> Recording:
    frame = read_table(path, dialect=dialect)
    # Dropped here, because the reader refuses to ignore a column that only another log has.
    unwanted = [name for name in frame.columns if name.casefold() in map(str.casefold, ignore)]
    frame = frame.drop(columns=unwanted)
    clocks = {name: match for name in frame.columns if (match := _TIME.fullmatch(name))}
    if not clocks:
        raise ValueError(
            f"{path} has no time column among {', '.join(map(repr, frame.columns)):.200}. "
            "Call it 'time' if it is in seconds, or else 'time_ms', 'time_us' or 'time_ns'."
        )
    if len(clocks) > 1:
        raise ValueError(
            f"{path}: the time could be {' or '.join(map(repr, clocks))}. Leave one out with --ignore."
        )
    [(clock, match)] = clocks.items()
    times = as_seconds(frame, clock) / _PER_SECOND.get(str(match[1]).lower(), 1)
    timed = ~np.isnan(times)
    if not timed.any():
        raise ValueError(f"{path}: the column {clock!r} is empty")
    if not timed.all():
        _log.warning(
            f"left out {(~timed).sum()} lines with no time, first {place_of(frame, int(timed.argmin()))}"
        )
    others = [name for name in frame.columns if name != clock]
    signals = {name: values[timed] for name in others if (values := _numbers(frame[name])) is not None}
    text = tuple(name for name in others if name not in signals)
    alternating = next((name for name in text if _alternates(frame[name])), None)
    return Recording(path, times[timed], signals, text, tuple(unwanted), alternating)


def _numbers(column: pd.Series[Any]) -> Floats | None:
    """A column's values, with true and false as 1 and 0. None if it holds text."""
    if column.dtype == np.float64 or column.cat.categories.dtype == bool:
        return np.asarray(column.astype(np.float64), np.float64)
    return None


def _alternates(column: pd.Series[Any]) -> bool:
    """Whether a few words take turns from line to line. A mode or a status lasts longer."""
    changes = np.count_nonzero(np.diff(column.dropna().cat.codes.to_numpy()))
    return bool(changes >= max(len(column) / 20, 10 * len(column.cat.categories)))


def respell(runs: Sequence[Run], known: Sequence[str]) -> None:
    """Give a signal one letter case in all logs: that in `known`, or else the first that is met.

    Names stay as they are where `known`, or one file, tells them apart by their case alone.
    """
    groups = [known, *(list(recording.signals) for run in runs for recording in run.recordings)]
    usual: dict[str, str] = {}
    for names in groups:
        for name in names:
            usual.setdefault(name.casefold(), name)
    for names in groups:
        for folded, count in Counter(map(str.casefold, names)).items():
            if count > 1:
                usual.pop(folded, None)
    for run in runs:
        run.recordings = [
            replace(r, signals={usual.get(name.casefold(), name): v for name, v in r.signals.items()})
            for r in run.recordings
        ]


def check_run(recordings: Sequence[Recording], names: Sequence[str]) -> None:
    """Refuse files that cannot be of one run: they must be side by side in time, or follow each other."""
    for one, other in combinations(recordings, 2):
        shared = _shared(one, other, names)
        if shared and _overlap(one, other):
            raise ValueError(
                f"{one.path} and {other.path} both have a signal {shared[0]!r} at the same time. "
                "If these are two sensors, rename a column; if they are two runs, give each its own name."
            )
    for one in recordings:
        others = [other for other in recordings if other is not one and not _shared(one, other, names)]
        if others and not any(_overlap(one, other) for other in others):
            spans = [f"{r.path} covers {r.times.min():g} to {r.times.max():g} s" for r in (one, others[0])]
            raise ValueError(f"{', but '.join(spans)}. The files of a run must share one clock.")


def _shared(one: Recording, other: Recording, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in one.signals and name in other.signals]


def _overlap(one: Recording, other: Recording) -> bool:
    if len(one.times) == 1 or len(other.times) == 1:
        return bool(one.times.min() <= other.times.max() and other.times.min() <= one.times.max())
    return bool(one.times.min() < other.times.max() and other.times.min() < one.times.max())


def merge(
    recordings: Sequence[Recording], names: Sequence[str], seconds: float
) -> Iterator[tuple[float, list[tuple[int, float]]]]:
    """A run's samples in order of time, each with its (index in `names`, value) pairs."""
    stretches = [recording.stretches(seconds) for recording in recordings]
    counts = [len(pieces) for pieces in stretches]
    if min(counts) < max(counts):
        index = int(np.argmax(counts))
        jumping, row = recordings[index], stretches[index][1][0]
        raise ValueError(
            f"{jumping.path}: the time jumps back from {jumping.times[row - 1]:g} to {jumping.times[row]:g}, "
            f"but {recordings[int(np.argmin(counts))].path} jumps less often, so they cannot be lined up. "
            "Sort the file by time, or split it into two runs."
        )
    columns = [
        [(i, r.signals[name]) for i, name in enumerate(names) if name in r.signals] for r in recordings
    ]
    for pieces in zip(*stretches, strict=True):
        times = [recording.times[rows] for recording, rows in zip(recordings, pieces, strict=True)]
        # By the running maximum, so that each file keeps its own order where its times jitter.
        order = np.argsort(np.concatenate([np.maximum.accumulate(t) for t in times]), kind="stable")
        files = np.repeat(np.arange(len(pieces)), [len(rows) for rows in pieces])[order]
        rows, moments = np.concatenate(pieces)[order], np.concatenate(times)[order]
        for start in range(0, len(order), _CHUNK):
            part = slice(start, start + _CHUNK)
            samples = [_samples(own, rows[part][files[part] == file]) for file, own in enumerate(columns)]
            for file, time in zip(files[part].tolist(), moments[part].tolist(), strict=True):
                if values := next(samples[file]):
                    yield time, values


def _samples(columns: list[tuple[int, Floats]], rows: Ints) -> Iterator[list[tuple[int, float]]]:
    indices = [index for index, _ in columns]
    matrix = np.array([values[rows] for _, values in columns]).reshape(len(columns), len(rows))
    for line in matrix.T.tolist():
        yield [pair for pair in zip(indices, line, strict=True) if pair[1] == pair[1]]
