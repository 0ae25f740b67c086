"""From a list of runs to a table of windows, with labels and with groups to validate by."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from edgepc.logs.recordings import Recording, as_seconds, check_run, merge, read_recording
from edgepc.progress import progress
from edgepc.tables import Dialect, place_of, read_table
from edgepc_device.circuit import Ints
from edgepc_device.vocabulary import spelling, suggestion
from edgepc_device.windows import SLACK, Signal, WindowSpec, WindowStream

_log = logging.getLogger(__name__)

BLOCKS = 5  # that a class's only run is cut into
_COLUMNS = ("run", "file", "label", "from", "to")
_PLAIN = Dialect()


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


@dataclass(frozen=True, eq=False)
class WindowTable:
    """One row for each window."""

    X: pd.DataFrame  # indexed by run, and by the time at which the window ends
    y: np.ndarray | None  # None if the list of runs has no labels
    groups: Ints  # hold out whole groups, never single rows: neighbouring windows are alike
    spec: WindowSpec


def read_logs(
    runs: str | PathLike[str],
    window: float | WindowSpec,
    *,
    ignore: Sequence[str] = (),
    dialect: Dialect = _PLAIN,
) -> WindowTable:
    """Cut the logs that a table of runs lists into windows: of so many seconds, or as a bundle specifies."""
    found = _read_runs(Path(runs), ignore, dialect)
    try:
        spec = window if isinstance(window, WindowSpec) else fit_spec(found, window)
        return cut(found, spec, training=spec is not window)
    except ValueError as error:
        raise ValueError(f"{runs}: {error}") from None


def _read_runs(path: Path, ignore: Sequence[str], dialect: Dialect) -> list[Run]:
    frame = _read_list(path, dialect)
    starts, ends = (
        as_seconds(frame, n) if n in frame else np.full(len(frame), np.nan) for n in ("from", "to")
    )
    labels = frame["label"].tolist() if "label" in frame else [None] * len(frame)
    runs: dict[str, Run] = {}
    recordings: dict[Path, Recording] = {}
    for row, (name, file, label) in enumerate(zip(frame["run"], frame["file"], labels, strict=True)):
        place = place_of(frame, row)
        if not isinstance(name, str) or not isinstance(file, str):
            raise ValueError(f"{place}: every line needs a run and a file")
        log = path.parent / Path(file.replace("\\", "/")).expanduser()
        if not log.is_file():
            raise ValueError(
                f"{place}: there is no file {log}. Relative paths start at {path.name}'s folder."
            )
        if log not in recordings:
            recordings[log] = read_recording(log, ignore, dialect)
        run = runs.setdefault(name, Run(name))
        if recordings[log] not in run.recordings:
            run.recordings.append(recordings[log])
        if starts[row] >= ends[row]:
            raise ValueError(f"{place}: 'from' must be before 'to'")
        start, end = np.nan_to_num(starts[row], nan=-np.inf), np.nan_to_num(ends[row], nan=np.inf)
        if isinstance(label, str) and (span := Span(spelling(label), start, end, place)) not in run.spans:
            run.spans.append(span)
    for name in ignore:
        if not any(name.casefold() in map(str.casefold, r.ignored) for r in recordings.values()):
            hint = suggestion(name, {column for r in recordings.values() for column in r.signals})
            raise ValueError(f"--ignore: no log in {path} has a column {name!r}.{hint}")
    return list(runs.values())


def _read_list(path: Path, dialect: Dialect) -> pd.DataFrame:
    # The flags describe the logs. Lines to skip and column names cannot be meant for this file too.
    dialect = Dialect(dialect.encoding, dialect.decimal, dialect.thousands)
    frame = read_table(path, text=["run", "file"], dialect=dialect)
    if "label" in map(str.lower, frame.columns):
        frame = read_table(path, text=["run", "file", "label"], dialect=dialect)
    frame = frame.rename(columns=str.lower)
    if others := [name for name in frame.columns if name not in _COLUMNS]:
        notice = f"{path} has a column {others[0]!r}, which is not one of {', '.join(_COLUMNS)}."
        if "label" not in frame:
            raise ValueError(f"{notice} If it holds the labels, call it 'label'. If not, remove it.")
        if hint := suggestion(others[0], [name for name in _COLUMNS if name not in frame]):
            raise ValueError(notice + hint)
        _log.warning(f"{notice} It is not used.")
    return frame


def fit_spec(runs: Sequence[Run], seconds: float) -> WindowSpec:
    """Choose each signal's features from its rate."""
    empty = WindowSpec(seconds, ())
    recordings = [recording for run in runs for recording in run.recordings]
    left_out = {name: "it holds text" for recording in recordings for name in recording.text}
    signals = []
    for name in dict.fromkeys(name for recording in recordings for name in recording.signals):
        columns = [(r.times, r.signals[name]) for r in recordings if name in r.signals]
        columns = [(times[~np.isnan(values)], values[~np.isnan(values)]) for times, values in columns]
        steps, changes = (np.concatenate([np.diff(column[i]) for column in columns]) for i in (0, 1))
        rate = _rate(steps)
        if not rate:
            left_out[name] = "it never has samples at two different times"
        elif len(changes) >= 100 and (changes > 0).all():
            left_out[name] = "it only counts up, as a time or a sequence number does"
        else:
            low, high = np.quantile(np.concatenate([values for _, values in columns]), [0.01, 0.99])
            signals.append(Signal.fitted(name, rate, float(high - low), seconds))
    for name, reason in left_out.items():
        _log.warning(f"left out the column {name!r}: {reason}")
    if not signals:
        raise ValueError("the logs have no signal: each needs a time column and a column of numbers")
    if (fastest := max(signal.rate for signal in signals)) * seconds < 2:
        raise ValueError(
            f"the fastest signal has a sample every {1 / fastest:g} s: too few for {seconds:g} s windows. "
            "If the times are not in seconds, call their column 'time_ms', 'time_us' or 'time_ns'."
        )
    _log.warning("signals: " + ", ".join(f"{signal.name} ({signal.rate:g} Hz)" for signal in signals))
    ignored = {*left_out, *(name for recording in recordings for name in recording.ignored)}
    return replace(empty, signals=tuple(signals), ignored=tuple(sorted(ignored)))


def _rate(steps: np.ndarray) -> float:
    """Samples a second, from the times between them. Gaps and jumps are left out, and jitter cancels."""
    if not (steps > 0).any():
        return 0.0
    usual = steps[np.abs(steps) <= 5 * np.quantile(steps[steps > 0], 0.9, method="lower")]
    return float(f"{1 / usual.mean():.4g}") if usual.mean() > 0 else 0.0


def cut(runs: Sequence[Run], spec: WindowSpec, *, training: bool) -> WindowTable:
    """Replay each run through the agent's own `WindowStream`."""
    names = [signal.name for signal in spec.signals]
    _report_absent(runs, names)
    labelled = any(run.spans for run in runs)
    rows, labels, places = [], [], []
    for run in progress(runs, "Cutting windows"):
        check_run(run.recordings, names)
        stream = WindowStream(spec)
        for time, values in merge(run.recordings, names, spec.seconds):
            if window := stream.push(time, values):
                rows.append(np.array(window.row))
                labels.append(_label(run, window.start, window.end))
                places.append((run.name, window.end))
    if not rows:
        raise ValueError(f"no run lasts for a window of {spec.seconds:g} s: choose a shorter one")
    index = pd.MultiIndex.from_tuples(places, names=["run", "t"])
    X, y = pd.DataFrame(np.array(rows), index, spec.features), np.array(labels, dtype=object)
    keep = np.array([label is not None or not labelled for label in labels])
    if lost := [span for run in runs for span in run.spans if span.label not in set(labels)]:
        raise ValueError(
            f"{lost[0].place}: no window of {spec.seconds:g} s lies wholly within a time labelled "
            f"{lost[0].label!r}. 'from' and 'to' are in seconds, on the clock of the logs."
        )
    if not keep.all():
        _log.warning(f"left out {(~keep).sum()} of {len(keep)} windows, which no label covers")
    X, y = X[keep], y[keep]
    groups = _groups(X.index.get_level_values("run").tolist(), y.tolist())
    keep = (groups >= 0) | (not training)
    return WindowTable(X[keep], y[keep] if labelled else None, groups[keep], spec)


def _report_absent(runs: Sequence[Run], names: Sequence[str]) -> None:
    for name in names:
        without = [run.name for run in runs if not any(name in r.signals for r in run.recordings)]
        if len(without) == len(runs):
            spare = {other for run in runs for r in run.recordings for other in r.signals} - set(names)
            raise ValueError(
                f"no log has the signal {name!r}.{suggestion(name, spare)} "
                "If the sensor is absent, give it an empty column."
            )
        if without:
            _log.warning(
                f"{len(without)} of {len(runs)} runs have no signal {name!r}, such as {without[0]!r}"
            )


def _label(run: Run, start: float, end: float) -> str | None:
    spans = [span for span in run.spans if span.start - SLACK <= start and end <= span.end + SLACK]
    for span in spans:
        if span.label != spans[0].label:
            raise ValueError(
                f"at {end:g} s, run {run.name!r} is both {spans[0].label!r} ({spans[0].place}) and "
                f"{span.label!r} ({span.place}). Give each label a 'from' and a 'to', or a run of its own."
            )
    return spans[0].label if spans else None


def _groups(runs: list[str], labels: list[str | None]) -> Ints:
    """Each window's run, or block of time if its class has one run. -1 marks the gaps between blocks."""
    groups, distinct = pd.factorize(np.array(runs, dtype=object))
    members = defaultdict(list)
    for row, label in enumerate(labels):
        members[label].append(row)
    count = len(distinct)
    for rows in members.values():
        if len(set(groups[rows])) == 1:
            for index, block in enumerate(np.array_split(rows, np.clip(len(rows) // 4, 1, BLOCKS))):
                groups[block] = count
                groups[block[: min(index, 1)]] = -1
                count += 1
    return groups
