"""Which of a device's rows a merge has counted, so that none is counted twice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LedgerEntry:
    updates: int = 0  # of the device when it was merged, as in `Model.absorbed`
    rows: Mapping[str, float] = field(default_factory=dict)  # that counted, by the spelling of their class

    def to_notes(self) -> dict[str, Any]:
        return {"updates": self.updates, "rows": dict(self.rows)}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> LedgerEntry:
        return cls(int(notes["updates"]), {name: float(rows) for name, rows in notes["rows"].items()})
