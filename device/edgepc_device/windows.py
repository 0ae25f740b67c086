"""Window features: how raw samples become rows. Training and the agent both use `WindowStream`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edgepc_device.circuit import Floats

MOST_BANDS = 4
MOST_SAMPLES = 1_000_000  # that all signals together may put in one window, at their usual rates
# A sample this close before the end of a window opens the next, however its time was rounded.
EDGE = 1e-5
SLACK = 1e-3  # seconds by which a window may stick out of a labelled range, for the same reason


@dataclass(frozen=True)
class Signal:
    """One number that a sensor reports again and again."""

    name: str
    rate: float  # samples a second in training
    floor: float  # added to spreads and band amplitudes, so that a constant signal has a logarithm
    spread: bool  # whether a window holds enough samples for a spread
    edges: tuple[float, ...]  # in Hz, ascending: each band lies between two neighbours

    @classmethod
    def fitted(cls, name: str, rate: float, extent: float, seconds: float) -> Signal:
        """A signal with the features that its rate allows: octaves down from half of that rate."""
        samples = rate * seconds
        # The lowest band reaches down to 0 Hz, and spans at least two of the window's frequencies.
        bands = min(MOST_BANDS, int(math.log2(samples / 2))) if samples >= 16 else 0
        edges = (0.0, *(rate / 2**octave for octave in range(bands, 0, -1))) if bands else ()
        return cls(name, rate, 2e-4 * extent or 1e-9, samples >= 4, edges)

    @property
    def features(self) -> list[str]:
        bands = [f"band{index}" for index in range(1, len(self.edges))]
        return [f"{self.name}_{kind}" for kind in ["level", *["spread"] * self.spread, *bands]]

    def summarise(self, times: list[float], values: list[float], seconds: float) -> list[float]:
        """This signal's features in one window. They are missing if most of its samples are."""
        if len(values) < max(1, 0.4 * self.rate * seconds):
            return [math.nan] * len(self.features)
        samples = np.array(values)
        level = float(samples.mean())
        if not self.spread:
            return [level]
        samples -= level
        powers = [samples @ samples / len(samples)]
        if self.edges:
            powers += self._band_powers(samples, self._period(times, seconds)).tolist()
        return [level, *(math.log(math.sqrt(power) + self.floor) for power in powers)]

    def _period(self, times: list[float], seconds: float) -> float:
        """The mean time between samples, gaps aside. Jitter and bursts cancel out in it."""
        steps = np.diff(times)
        steps = steps[steps <= max(seconds / 8, 4 / self.rate)]
        period = float(steps.mean()) if len(steps) else 0.0
        # Long bursts, each stamped with one time, say nothing about the rate.
        return period if period * self.rate > 0.1 else 1 / self.rate

    def _band_powers(self, samples: Floats, period: float) -> Floats:
        # Samples count as evenly spaced: interpolating to a grid would damp the highest bands.
        count = len(samples)
        power = np.abs(np.fft.rfft(samples)) ** 2 * (2 / count**2)
        tops = (np.arange(len(power)) + 0.5) / (count * period)
        powers = np.diff(np.interp(self.edges, tops, np.cumsum(power), left=0))
        unheard = np.array(self.edges[1:]) * period > 0.75  # the sensor now runs too slowly for these
        return np.where(unheard, np.nan, np.maximum(powers, 0))


@dataclass(frozen=True)
class WindowSpec:
    """What travels in a bundle, so that the device computes what training did."""

    seconds: float
    signals: tuple[Signal, ...]
    ignored: tuple[str, ...] = ()  # columns of the logs that were left out, which samples may still carry

    def __post_init__(self) -> None:
        if not 0 < self.seconds < math.inf:
            raise ValueError(f"a window must last more than 0 seconds, not {self.seconds}")
        if not all(signal.rate > 0 and 0 < signal.floor < math.inf for signal in self.signals):
            raise ValueError("a signal's rate or floor is unusable")
        if not sum(signal.rate for signal in self.signals) * self.seconds <= MOST_SAMPLES:
            raise ValueError(f"a window may hold {MOST_SAMPLES:,} samples: choose a shorter one")

    @cached_property
    def features(self) -> list[str]:
        return [name for signal in self.signals for name in signal.features]

    def to_notes(self) -> dict[str, Any]:
        signals = [asdict(signal) | {"edges": list(signal.edges)} for signal in self.signals]
        return {"seconds": self.seconds, "signals": signals, "ignored": list(self.ignored)}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> WindowSpec:
        try:
            signals = [Signal(**s | {"edges": tuple(map(float, s["edges"]))}) for s in notes["signals"]]
            return cls(notes["seconds"], tuple(signals), tuple(notes["ignored"]))
        except (KeyError, TypeError) as error:
            raise ValueError(f"the window specification is unusable: {error!r}") from None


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
            features = signal.summarise(times, values, self.spec.seconds)
            row += features
            if math.isnan(features[0]):
                missing.append(signal.name)
        self._empty()
        self._count += 1
        if len(missing) == len(self.spec.signals):
            return None
        return Window(self._start(self._count - 1), self._start(self._count), row, missing)
