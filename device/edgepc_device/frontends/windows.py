"""Window features: how raw samples become rows. Training and the agent both use `WindowStream`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edgepc_device.model.circuit import Floats
from edgepc_device.model.notes.windows import Signal, WindowSpec

# A sample this close before the end of a window opens the next, however its time was rounded.
EDGE = 1e-5
SLACK = 1e-3  # seconds by which a window may stick out of a labelled range, for the same reason


def summarise(signal: Signal, times: list[float], values: list[float], seconds: float) -> list[float]:
    """A signal's features in one window. They are missing if most of its samples are."""
    if len(values) < max(1, 0.4 * signal.rate * seconds):
        return [math.nan] * len(signal.features)
    samples = np.array(values)
    level = float(samples.mean())
    if not signal.spread:
        return [level]
    samples -= level
    powers = [samples @ samples / len(samples)]
    if signal.edges:
        powers += _band_powers(signal, samples, _period(signal, times, seconds)).tolist()
    return [level, *(math.log(math.sqrt(power) + signal.floor) for power in powers)]


def _period(signal: Signal, times: list[float], seconds: float) -> float:
    """The mean time between samples, gaps aside. Jitter and bursts cancel out in it."""
    steps = np.diff(times)
    steps = steps[steps <= max(seconds / 8, 4 / signal.rate)]
    period = float(steps.mean()) if len(steps) else 0.0
    # Long bursts, each stamped with one time, say nothing about the rate.
    return period if period * signal.rate > 0.1 else 1 / signal.rate


def _band_powers(signal: Signal, samples: Floats, period: float) -> Floats:
    # Samples count as evenly spaced: interpolating to a grid would damp the highest bands.
    count = len(samples)
    power = np.abs(np.fft.rfft(samples)) ** 2 * (2 / count**2)
    tops = (np.arange(len(power)) + 0.5) / (count * period)
    powers = np.diff(np.interp(signal.edges, tops, np.cumsum(power), left=0))
    unheard = np.array(signal.edges[1:]) * period > 0.75  # the sensor now runs too slowly for these
    return np.where(unheard, np.nan, np.maximum(powers, 0))


class Window(NamedTuple):
    start: float
    end: float
    row: list[float]
    missing: list[str]  # the signals that gave too few samples


class WindowStream:
    """Cuts samples into consecutive windows. A sample counts in the window that is open when it comes."""

    def __init__(self, spec: WindowSpec) -> None:
        self.spec = spec
        self.breaks = 0  # how often a silence or a jump of the clock has ended a window early
        # A clock that stands still must not fill the memory.
        self._room = [int(4 * signal.rate * spec.seconds) + 16 for signal in spec.signals]
        self._jitter = [min(max(3 / signal.rate, 0.05), spec.seconds) for signal in spec.signals]
        self._latest = math.nan  # the highest time since the last restart
        self._restart(math.nan)

    def push(self, time: float, values: Iterable[tuple[int, float]]) -> Window | None:
        """Add (signal index, finite value) pairs sampled at one time. Returns the window this closes."""
        values = list(values)
        closed = None
        if self._interrupted(time, values):
            self.breaks += not math.isnan(self._latest)
            self._restart(time)
        elif time >= self._start(self._count + 1) - EDGE:
            closed = self._close()
        self._latest = max(self._latest, time)
        for index, value in values:
            self._last[index] = time
            if len(self._values[index]) < self._room[index]:
                self._times[index].append(time)
                self._values[index].append(value)
        return closed

    def _interrupted(self, time: float, values: list[tuple[int, float]]) -> bool:
        """Sensors may lag each other by up to a window, but each one's own time only moves forward."""
        if not abs(time - self._latest) <= self.spec.seconds + EDGE:
            return True
        return any(time < self._last[index] - self._jitter[index] for index, _ in values)

    def _start(self, count: int) -> float:
        return self._origin + count * self.spec.seconds

    def _restart(self, time: float) -> None:
        self._origin = self._latest = time
        self._count: int = 0  # windows closed since the origin
        self._last: list[float] = [-math.inf] * len(self.spec.signals)
        self._empty()

    def _empty(self) -> None:
        self._times: list[list[float]] = [[] for _ in self.spec.signals]
        self._values: list[list[float]] = [[] for _ in self.spec.signals]

    def _close(self) -> Window | None:
        row, missing = [], []
        for signal, times, values in zip(self.spec.signals, self._times, self._values, strict=True):
            features = summarise(signal, times, values, self.spec.seconds)
            row += features
            if math.isnan(features[0]):
                missing.append(signal.name)
        self._empty()
        self._count += 1
        if len(missing) == len(self.spec.signals):
            return None
        return Window(self._start(self._count - 1), self._start(self._count), row, missing)
