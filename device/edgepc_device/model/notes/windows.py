"""Which window features a bundle takes. `frontends/windows.py` computes them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

MOST_BANDS = 4
MOST_OVERLAP = 100  # windows that may be open at once: each costs a full set of features
MOST_SAMPLES = 1_000_000  # that all signals together may put in one window, at their usual rates


@dataclass(frozen=True)
class Signal:
    """One number that a sensor reports again and again."""

    name: str
    rate: float  # samples a second in training
    floor: float  # added to spreads and band amplitudes, so that a constant signal has a logarithm
    spread: bool  # whether a window holds enough samples for a spread
    edges: tuple[float, ...]  # in Hz, ascending: each band lies between two neighbours
    sensor: str = ""  # the file or topic that it came from; empty in bundles of format 1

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


@dataclass(frozen=True)
class WindowSpec:
    """What travels in a bundle, so that the device computes what training did."""

    seconds: float
    signals: tuple[Signal, ...]
    ignored: tuple[str, ...] = ()  # columns of the logs that were left out, which samples may still carry
    hop: float = math.nan  # seconds from the start of one window to that of the next; by default `seconds`

    def __post_init__(self) -> None:
        if math.isnan(self.hop):
            object.__setattr__(self, "hop", self.seconds)
        if not 0 < self.seconds < math.inf:
            raise ValueError(f"a window must last more than 0 seconds, not {self.seconds}")
        if not self.seconds / MOST_OVERLAP <= self.hop <= self.seconds:
            raise ValueError(
                f"the hop between windows of {self.seconds:g} s must be from "
                f"{self.seconds / MOST_OVERLAP:g} to {self.seconds:g} s, not {self.hop:g}"
            )
        if not all(signal.rate > 0 and 0 < signal.floor < math.inf for signal in self.signals):
            raise ValueError("a signal's rate or floor is unusable")
        if not sum(signal.rate for signal in self.signals) * self.seconds <= MOST_SAMPLES:
            raise ValueError(f"a window may hold {MOST_SAMPLES:,} samples: choose a shorter one")

    @cached_property
    def features(self) -> list[str]:
        return [name for signal in self.signals for name in signal.features]

    @property
    def overlap(self) -> int:
        """The most windows that one sample counts in. Windows this many hops apart share no sample."""
        return math.ceil(round(self.seconds / self.hop, 6))

    def to_notes(self) -> dict[str, Any]:
        signals = [asdict(signal) | {"edges": list(signal.edges)} for signal in self.signals]
        return {"seconds": self.seconds, "hop": self.hop, "signals": signals, "ignored": list(self.ignored)}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> WindowSpec:
        try:
            signals = [Signal(**s | {"edges": tuple(map(float, s["edges"]))}) for s in notes["signals"]]
            return cls(notes["seconds"], tuple(signals), tuple(notes["ignored"]), notes.get("hop", math.nan))
        except (KeyError, TypeError) as error:
            raise ValueError(f"the window specification is unusable: {error!r}") from None
