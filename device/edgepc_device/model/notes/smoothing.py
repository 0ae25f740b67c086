"""How to filter the class over time, as training measured it. `stream/smoothing.py` does so."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

# Where training had no runs to measure it on. A higher rate gains little less where classes last long, and
# a lower one loses much where they do not.
USUAL_CHANGE = 0.2


@dataclass(frozen=True)
class Smoothing:
    change: float  # the chance that the class is drawn anew between one row and the next
    weight: float  # of a row's evidence, which is below 1 where a row partly repeats the one before

    def __post_init__(self) -> None:
        if not (0 < self.change <= 1 and 0 < self.weight <= 1):
            raise ValueError("the smoothing is unusable")

    @classmethod
    def usual(cls, fresh_share: float) -> Smoothing:
        """For rows of which this share is new, as it is below 1 in windows that overlap."""
        return cls(USUAL_CHANGE * fresh_share, fresh_share)

    def to_notes(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> Smoothing:
        return cls(float(notes["change"]), float(notes["weight"]))
