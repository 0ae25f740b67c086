"""Raw samples in messages, on their way to the window stream."""

from __future__ import annotations

import logging
import math
from collections import Counter
from typing import Any

import numpy as np

from edgepc_device.frontends.values import number
from edgepc_device.frontends.windows import Window, WindowStream
from edgepc_device.model.notes.windows import Signal, WindowSpec
from edgepc_device.model.vocabulary import Vocabulary, is_missing, suggestion

log = logging.getLogger(__name__)


class Signals:
    """Checks samples by name, and tells the log what the window stream could not use."""

    def __init__(self, spec: WindowSpec) -> None:
        self.stream = WindowStream(spec, self._report_code)
        self._set_aside: Counter[str] = Counter()  # samples, by signal
        self.names = [signal.name for signal in spec.signals]
        self._known = Vocabulary([*self.names, *(name for name in spec.ignored if name not in self.names)])

    def index(self, name: str) -> int | None:
        """A signal's place in the specification, or None for a column that training left out."""
        index = self._known.find(name)
        if index is None:
            hint = suggestion(name, self.names) or f" The signals are {', '.join(self.names):.300}."
            raise ValueError(f"there is no signal {name!r:.60}.{hint}")
        return index if index < len(self.names) else None

    def push(self, time: float, samples: Any) -> Window | None:
        """Take a message's samples: all of them, or none if one is wrong."""
        if not isinstance(samples, dict):
            raise ValueError('"signals" must be an object, such as {"ax": 0.1}')
        values = []
        for name, value in samples.items():
            index = self.index(name)
            if index is not None and not is_missing(value):
                values.append((index, self._reading(index, name, value)))
        if len(dict(values)) < len(values):
            raise ValueError("a signal is given twice, in different spellings")
        if not values:
            return None
        breaks = self.stream.breaks
        window = self.stream.push(time, values)
        if self.stream.breaks > breaks and _worth_telling(self.stream.breaks):
            log.warning(
                "a silence or a jump of the clock at t = %s ended a window early (%d so far). "
                'All signals need one clock, with "t" in seconds.',
                time,
                self.stream.breaks,
            )
        return window

    def _reading(self, index: int, name: str, value: Any) -> float:
        if isinstance(value, bool | np.bool_):
            return float(value)
        may_be_infinite = self.stream.spec.signals[index].infinite
        if may_be_infinite and isinstance(value, float | np.floating) and math.isinf(value):
            return float(value)
        return number(value, f"signal {name!r}")

    def _report_code(self, signal: Signal, value: float) -> None:
        self._set_aside[signal.name] += 1
        count = self._set_aside[signal.name]
        if _worth_telling(count):
            log.warning(
                "set aside %.10g in the signal %r as an error code (%d of its samples so far)",
                value,
                signal.name,
                count,
            )


def _worth_telling(count: int) -> bool:
    """At powers of two, so that a lasting fault does not fill the log."""
    return count.bit_count() == 1
