"""What a bundle was trained on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Source:
    """Its fields lie at the top of the stored notes. A field that has its default is not stored."""

    label: str | None = None  # the column that held the classes

    def to_notes(self) -> dict[str, Any]:
        return {} if self.label is None else {"label": self.label}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> Source:
        label = notes.get("label")
        return cls(None if label is None else str(label))
