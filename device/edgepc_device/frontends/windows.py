"""Cutting raw samples into windows. Training and the agent both use `WindowStream`."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from edgepc_device.frontends.codes import CodeFilter
from edgepc_device.frontends.features import Samples, has_enough, jitter_of, window_row
from edgepc_device.model.notes.windows import Signal, WindowSpec

# A sample this close before the end of a window opens the next, however its time was rounded.
EDGE = 1e-5
SLACK = 1e-3  # seconds by which a window may stick out of a labelled range, for the same reason
DISORDER = 0.25  # seconds by which a driver's stamps may step back without that being a jump of the clock
# A clock that stands still must not fill the memory, so a window takes only so many samples of a signal:
ROOM_FACTOR = 4  # this many times the usual number,
ROOM_EXTRA = 16  # and this many more, for slow signals.

_Values = list[tuple[int, float]]  # each signal's place in the specification, with its value


class Window(NamedTuple):
    start: float
    end: float
    row: list[float]
    missing: list[str]  # the signals that gave too few samples
    constant: list[str]  # the signals that gave several samples, all of one value


class WindowStream:
    """Cuts samples into windows, one for each hop. A sample counts in those that are open when it comes.

    Parameters
    ----------
    spec : WindowSpec
        The windows' length and hop, and the signals.
    on_code : callable, optional
        Called with a signal and a value whenever that value is set aside as an error code.
    """

    def __init__(self, spec: WindowSpec, on_code: Callable[[Signal, float], None] | None = None) -> None:
        self.spec = spec
        self.breaks = 0  # how often a silence or a jump of the clock has ended a window early
        self._on_code = on_code
        self._filters = [CodeFilter(signal) for signal in spec.signals]
        self._room = [int(ROOM_FACTOR * signal.rate * spec.seconds) + ROOM_EXTRA for signal in spec.signals]
        self._leeway = [min(max(jitter_of(signal.rate), DISORDER), spec.seconds) for signal in spec.signals]
        self._held = [(math.nan, math.nan)] * len(spec.signals)  # the time and value of the last reading
        self._restart(math.nan)

    def _restart(self, time: float) -> None:
        count = len(self.spec.signals)
        self._origin = time
        self._latest = time  # the highest time since the origin
        self._last = [-math.inf] * count  # each signal's last stamp
        self._early: _Values = []
        self._early_time = math.nan
        # The samples since the start of the oldest open window.
        self._times: list[list[float]] = [[] for _ in range(count)]
        self._values: list[list[float]] = [[] for _ in range(count)]
        self._forgotten = [0] * count  # how many samples came before those
        self._closed = 0  # windows since the origin
        self._open = deque([[0] * count])  # for each open window, how many samples came before it
        self._next_edge = self._start(1) - EDGE

    def push(self, time: float, values: Iterable[tuple[int, float]]) -> Window | None:
        """Add the samples of one moment.

        Parameters
        ----------
        time : float
            Their stamp, in seconds.
        values : iterable of (int, float)
            Each signal's place in the specification, and its value, which is not NaN.

        Returns
        -------
        The window that this closes, if any. When a gap closes several at once, the last of them.
        """
        values = list(values)
        # Sensors may lag each other by up to a window, but each one's own time only moves forward.
        if not abs(time - self._latest) <= self.spec.seconds + EDGE:
            self.breaks += not math.isnan(self._latest)
            self._restart(time)
        elif self._is_early(time, values):
            if self._wait_with(time, values):
                return None
            self._follow_jump()
            return self.push(time, values)
        elif self._early:
            self._add(self._early_time, self._early)  # The clock goes on, so only their stamp was wrong.
            self._early = []
        closed = self._advance(time) if time >= self._next_edge else None
        if time > self._latest:
            self._latest = time
        self._add(time, values)
        return closed

    def _is_early(self, time: float, values: _Values) -> bool:
        if time >= self._latest:
            return False
        return any(time < self._last[place] - self._leeway[place] for place, _ in values)

    def _wait_with(self, time: float, values: _Values) -> bool:
        """Keep the first early samples back: the next stamp shows whether the clock has jumped."""
        if self._early and (time != self._early_time or len(self._early) >= len(self.spec.signals)):
            return False
        self._early_time = time
        self._early += values
        return True

    def _follow_jump(self) -> None:
        early, time = self._early, self._early_time
        self.breaks += 1
        self._restart(time)
        self._add(time, early)

    def _add(self, time: float, values: _Values) -> None:
        for place, value in values:
            screen = self._filters[place]
            if not screen.low <= value <= screen.high and screen.sets_aside(value, time, self._last[place]):
                if self._on_code:
                    self._on_code(self.spec.signals[place], value)
            elif len(self._values[place]) < self._room[place]:
                self._times[place].append(time)
                self._values[place].append(value)
                self._held[place] = (time, value)
            self._last[place] = time

    def _start(self, number: float) -> float:
        return self._origin + number * self.spec.hop

    def _end(self, number: int) -> float:
        return self._start(number + self.spec.seconds / self.spec.hop)

    def _advance(self, time: float) -> Window | None:
        """Open the windows that have started by this time, and close those that have ended."""
        if math.ulp(time) > self.spec.hop / 2:  # So late a time swallows the hop, and no window would end.
            self.breaks += 1
            self._restart(time)
            return None
        so_far = [gone + len(kept) for gone, kept in zip(self._forgotten, self._values, strict=True)]
        while time >= self._start(self._closed + len(self._open)) - EDGE:
            self._open.append(so_far)
        window = None
        while time >= self._end(self._closed) - EDGE:
            if time < self._end(self._closed + 1) - EDGE:
                window = self._oldest_window()
            self._drop_oldest()
        next_start = self._start(self._closed + len(self._open))
        self._next_edge = min(next_start, self._end(self._closed)) - EDGE
        return window

    def _drop_oldest(self) -> None:
        self._open.popleft()
        self._closed += 1
        for place, before in enumerate(self._open[0]):
            unneeded = before - self._forgotten[place]
            del self._times[place][:unneeded]
            del self._values[place][:unneeded]
        self._forgotten = self._open[0]

    def _oldest_window(self) -> Window | None:
        end = self._end(self._closed)
        samples = [self._samples(place, end) for place in range(len(self.spec.signals))]
        missing = []
        constant = []
        for signal, (_, values) in zip(self.spec.signals, samples, strict=True):
            if not has_enough(signal, len(values), self.spec.seconds):
                missing.append(signal.name)
            elif len(values) > 1 and values[0] == values[-1] and (values == values[0]).all():
                constant.append(signal.name)
        if len(missing) == len(samples):
            return None
        return Window(self._start(self._closed), end, window_row(self.spec, samples), missing, constant)

    def _samples(self, place: int, end: float) -> Samples:
        """A signal's samples in the oldest window. A slow one's last value holds until the next is due."""
        time, value = self._held[place]
        if not self._values[place] and 0 < end - time <= self.spec.signals[place].hold:
            return Samples(np.array([time]), np.array([value]))
        return Samples(np.array(self._times[place], np.float64), np.array(self._values[place], np.float64))
