"""What a bundle was trained on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Source:
    """Its fields lie at the top of the stored notes. A field that has its default is not stored."""

    label: str | None = None  # the column or signal that held the classes
    label_from: str | None = None  # "file" or "folder", if that name was the class
    time: str | None = None  # the column that held each row's time
    ignored: tuple[str, ...] = ()  # every column that is no feature: the label, the time and those left out
    fingerprint: str = ""  # a sample of the rows' hashes; see `edgepc/report/fingerprint.py`

    def to_notes(self) -> dict[str, Any]:
        stored = asdict(self) | {"ignored": list(self.ignored)}
        return {name: value for name, value in stored.items() if value}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> Source:
        return cls(
            label=_optional_text(notes.get("label")),
            label_from=_optional_text(notes.get("label_from")),
            time=_optional_text(notes.get("time")),
            ignored=tuple(map(str, notes.get("ignored", ()))),
            fingerprint=str(notes.get("fingerprint", "")),
        )


def _optional_text(value: object) -> str | None:
    return None if value is None else str(value)
