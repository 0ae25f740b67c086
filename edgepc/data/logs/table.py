"""From a list of runs to a table of windows, with labels and with groups to validate by."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from edgepc.data.logs import notices
from edgepc.data.logs.recordings import (
    Recording,
    Run,
    Span,
    as_seconds,
    check_run,
    merge,
    read_recording,
    respell,
)
from edgepc.data.tables import Dialect, place_of, read_table
from edgepc.progress import progress
from edgepc_device.frontends.windows import SLACK, WindowStream
from edgepc_device.model.circuit import Ints
from edgepc_device.model.notes.windows import Signal, WindowSpec
from edgepc_device.model.vocabulary import spelling, suggestion

_log = logging.getLogger(__name__)

BLOCKS = 5  # that a class's only run is cut into
_COLUMNS = ("run", "file", "label", "from", "to")
_PLAIN = Dialect()
_MOST_NOTICES = 10
_CLOCK_ADVICE = (
    "Times must rise from line to line. If they are not in seconds, call their column 'time_ms', "
    "'time_us' or 'time_ns'."
)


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
    respell(found, [signal.name for signal in window.signals] if isinstance(window, WindowSpec) else [])
    notices.report_double_labels(found)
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
    # A run in other units or in reverse gives no window, as `cut` will say, and must not distort the rates.
    sound = [run for run in runs if any(_keeps_pace(r, seconds) for r in run.recordings)]
    recordings = [recording for run in sound or runs for recording in run.recordings]
    left_out = {name: "it holds text" for recording in recordings for name in recording.text}
    signals = []
    for name in dict.fromkeys(name for recording in recordings for name in recording.signals):
        columns = [(r.times, r.signals[name]) for r in recordings if name in r.signals]
        columns = [(times[~np.isnan(values)], values[~np.isnan(values)]) for times, values in columns]
        steps, changes = (np.concatenate([np.diff(column[i]) for column in columns]) for i in (0, 1))
        rate = _rate(steps)
        if not rate:
            left_out[name] = "the times of its samples do not rise"
        elif len(changes) >= 100 and (changes > 0).all():
            left_out[name] = "it only counts up, as a time or a sequence number does"
        else:
            low, high = np.quantile(np.concatenate([values for _, values in columns]), [0.01, 0.99])
            signals.append(Signal.fitted(name, rate, float(high - low), seconds))
    for name, reason in left_out.items():
        _log.warning(f"left out the column {name!r}: {reason}")
    if not signals:
        raise ValueError("the logs have no signal: each needs a column of numbers, and times that rise")
    if (fastest := max(signal.rate for signal in signals)) * seconds < 2:
        raise ValueError(
            f"the fastest signal has a sample every {1 / fastest:g} s: too few for {seconds:g} s windows. "
            + _CLOCK_ADVICE
        )
    _log.warning("signals: " + ", ".join(f"{signal.name} ({signal.rate:g} Hz)" for signal in signals))
    notices.report_suspects(recordings, [signal.name for signal in signals])
    ignored = {*left_out, *(name for recording in recordings for name in recording.ignored)}
    return replace(empty, signals=tuple(signals), ignored=tuple(sorted(ignored)))


def _keeps_pace(recording: Recording, seconds: float) -> bool:
    return len(recording.times) > 1 and bool(0 <= np.median(np.diff(recording.times)) <= seconds)


def _rate(steps: np.ndarray) -> float:
    """Samples a second, from the times between them. Gaps and jumps are left out, and jitter cancels."""
    if not (steps > 0).any():
        return 0.0
    usual = steps[np.abs(steps) <= 5 * np.quantile(steps[steps > 0], 0.9, method="lower")]
    return float(f"{1 / usual.mean():.4g}") if usual.mean() > 0 else 0.0


def cut(runs: Sequence[Run], spec: WindowSpec, *, training: bool) -> WindowTable:
    """Replay each run through the agent's own `WindowStream`."""
    names = [signal.name for signal in spec.signals]
    notices.report_absent(runs, names)
    labelled = any(run.spans for run in runs)
    rows, labels, places = [], [], []
    losses: list[tuple[list[Span], str]] = []
    for run in progress(runs, "Cutting windows"):
        check_run(run.recordings, names)
        stream = WindowStream(spec)
        samples = merge(run.recordings, names, spec.seconds)
        windows = [window for time, values in samples if (window := stream.push(time, values))]
        covering = [_covering(run, window.start, window.end) for window in windows]
        rows += [np.array(window.row) for window in windows]
        labels += [spans[0].label if spans else None for spans in covering]
        places += [(run.name, window.end) for window in windows]
        if windows:
            used = {span for spans in covering for span in spans}
            losses += [([span], _empty_span(run, span, spec)) for span in run.spans if span not in used]
        else:
            losses.append((run.spans, _empty_run(run, spec, stream.breaks, training)))
    found = set(labels)
    for spans, notice in losses:
        if not rows or any(span.label not in found for span in spans):
            raise ValueError(notice)
    for _, notice in losses[:_MOST_NOTICES]:
        _log.warning(notice)
    if len(losses) > _MOST_NOTICES:
        _log.warning(f"{len(losses) - _MOST_NOTICES} more runs or labelled times give no window")
    index = pd.MultiIndex.from_tuples(places, names=["run", "t"])
    X, y = pd.DataFrame(np.array(rows), index, spec.features), np.array(labels, dtype=object)
    keep = np.array([label is not None or not labelled for label in labels])
    if not keep.all():
        _log.warning(f"left out {(~keep).sum()} of {len(keep)} windows, which no label covers")
    X, y = X[keep], y[keep]
    notices.report_mostly_missing(runs, spec, X)
    groups = _groups(X.index.get_level_values("run").tolist(), y.tolist())
    keep = (groups >= 0) | (not training)
    return WindowTable(X[keep], y[keep] if labelled else None, groups[keep], spec)


def _extent(run: Run) -> str:
    first, last = min(r.times.min() for r in run.recordings), max(r.times.max() for r in run.recordings)
    return f"{first:.12g} to {last:.12g} s"


def _empty_run(run: Run, spec: WindowSpec, breaks: int, training: bool) -> str:
    start = f"run {run.name!r} gives no window of {spec.seconds:g} s"
    if breaks:
        return f"{start}: its clock jumps back, or by more than a window, {breaks:,} times. {_CLOCK_ADVICE}"
    way_out = "Record for longer, or choose a shorter window." if training else "Record for longer."
    return f"{start}: it has too few samples, from {_extent(run)}. {way_out}"


def _empty_span(run: Run, span: Span, spec: WindowSpec) -> str:
    return (
        f"{span.place}: no window of {spec.seconds:g} s lies wholly within the time labelled {span.label!r}, "
        f"{span.start:.12g} to {span.end:.12g} s. Run {run.name!r} covers {_extent(run)}. 'from' and 'to' "
        "are seconds on the clock of the logs, or dates, which are in UTC unless they have an offset."
    )


def _covering(run: Run, start: float, end: float) -> list[Span]:
    """The spans that a window lies within, which must agree on its label."""
    spans = [span for span in run.spans if span.start - SLACK <= start and end <= span.end + SLACK]
    for span in spans:
        if span.label != spans[0].label:
            raise ValueError(
                f"at {end:g} s, run {run.name!r} is both {spans[0].label!r} ({spans[0].place}) and "
                f"{span.label!r} ({span.place}). Give each label a 'from' and a 'to', or a run of its own."
            )
    return spans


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
