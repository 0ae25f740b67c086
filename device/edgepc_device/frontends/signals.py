"""Raw samples in messages, on their way to the window stream."""

from __future__ import annotations

import logging
from typing import Any

from edgepc_device.frontends.values import number
from edgepc_device.frontends.windows import Window, WindowStream
from edgepc_device.model.notes.windows import WindowSpec
from edgepc_device.model.vocabulary import Vocabulary, is_missing, suggestion

log = logging.getLogger(__name__)


class Signals:
    def __init__(self, spec: WindowSpec) -> None:
        self.stream = WindowStream(spec)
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
        values = [
            (index, float(value) if isinstance(value, bool) else number(value, f"signal {name!r}"))
            for name, value in samples.items()
            if (index := self.index(name)) is not None and not is_missing(value)
        ]
        if len(dict(values)) < len(values):
            raise ValueError("a signal is given twice, in different spellings")
        if not values:
            return None
        breaks = self.stream.breaks
        window = self.stream.push(time, values)
        if self.stream.breaks > breaks and self.stream.breaks & breaks == 0:  # at powers of two
            log.warning(
                "a silence or a jump of the clock at t = %s ended a window early (%d so far). "
                'All signals need one clock, with "t" in seconds.',
                time,
                self.stream.breaks,
            )
        return window
