"""Choosing a window specification from recorded signals."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from edgepc.data.logs.cutting import Track
from edgepc_device.model.circuit import Floats
from edgepc_device.model.notes.windows import Signal, WindowSpec

_log = logging.getLogger(__name__)

CLOCK_ADVICE = (
    "Times must rise from line to line. If they are not in seconds, call their column 'time_ms', "
    "'time_us' or 'time_ns'."
)


def fit_spec(
    runs: Sequence[Sequence[Track]], seconds: float, hop: float | None = None, ignored: Iterable[str] = ()
) -> WindowSpec:
    """Choose each signal's features from its rate. `ignored` names what the reader has left out."""
    empty = WindowSpec(seconds, (), hop=math.nan if hop is None else hop)
    # A run in other units or in reverse gives no window, and must not distort the rates.
    sound = [run for run in runs if any(_keeps_pace(track, seconds) for track in run)]
    tracks = [track for run in sound or runs for track in run]
    left_out = {}
    signals = []
    for name in dict.fromkeys(name for track in tracks for name in track.signals):
        own = [track for track in tracks if name in track.signals]
        columns = [(track.times, track.signals[name]) for track in own]
        columns = [(times[np.isfinite(values)], values[np.isfinite(values)]) for times, values in columns]
        steps, changes = (np.concatenate([np.diff(column[i]) for column in columns]) for i in (0, 1))
        rate = usual_rate(steps)
        if not rate:
            left_out[name] = "the times of its samples do not rise"
        elif len(changes) >= 100 and (changes > 0).all():
            left_out[name] = "it only counts up, as a time or a sequence number does"
        else:
            low, high = np.quantile(np.concatenate([values for _, values in columns]), [0.01, 0.99])
            signals.append(
                replace(Signal.fitted(name, rate, float(high - low), seconds), sensor=own[0].sensor)
            )
    for name, reason in left_out.items():
        _log.warning(f"left out the column {name!r}: {reason}")
    if not signals:
        raise ValueError("the logs have no signal: each needs a column of numbers, and times that rise")
    if (fastest := max(signal.rate for signal in signals)) * seconds < 2:
        raise ValueError(
            f"the fastest signal has a sample every {1 / fastest:g} s: too few for {seconds:g} s windows. "
            + CLOCK_ADVICE
        )
    _log.warning("signals: " + ", ".join(f"{signal.name} ({signal.rate:g} Hz)" for signal in signals))
    return replace(empty, signals=tuple(signals), ignored=tuple(sorted({*left_out, *ignored})))


def _keeps_pace(track: Track, seconds: float) -> bool:
    return len(track.times) > 1 and bool(0 <= np.median(np.diff(track.times)) <= seconds)


def usual_rate(steps: Floats) -> float:
    """Samples a second, from the times between them. Gaps and jumps are left out, and jitter cancels."""
    if not (steps > 0).any():
        return 0.0
    usual = steps[np.abs(steps) <= 5 * np.quantile(steps[steps > 0], 0.9, method="lower")]
    return float(f"{1 / usual.mean():.4g}") if usual.mean() > 0 else 0.0
