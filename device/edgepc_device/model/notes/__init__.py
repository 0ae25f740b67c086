"""What training and merging note in a bundle, beside the circuit. Each note has a module here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgepc_device.model.notes.ledger import LedgerEntry
from edgepc_device.model.notes.novelty import NoveltyCalibration
from edgepc_device.model.notes.source import Source
from edgepc_device.model.notes.windows import WindowSpec

# The notes that a bundle may lack. Each is stored under the name of its field.
_OPTIONAL: dict[str, Any] = {"novelty": NoveltyCalibration, "windows": WindowSpec}
_LEDGER = "absorbed_rows"


@dataclass(frozen=True, eq=False)
class Notes:
    source: Source = field(default_factory=Source)
    windows: WindowSpec | None = None  # None in a bundle that was trained on a table
    novelty: NoveltyCalibration | None = None
    ledger: Mapping[str, LedgerEntry] = field(default_factory=dict)  # by device id

    def check_fit(self, features: Sequence[object]) -> None:
        """Raise `ValueError` unless these can be the notes of a model with these features' names."""
        if self.windows and self.windows.features != list(features):
            raise ValueError("the window specification does not fit the features")
        if self.novelty and len(self.novelty.usual) != len(features):
            raise ValueError("the novelty calibration does not fit the model")

    def to_json(self) -> dict[str, Any]:
        stored = {name: note.to_notes() for name in _OPTIONAL if (note := getattr(self, name))}
        if self.ledger:
            stored[_LEDGER] = {device: entry.to_notes() for device, entry in self.ledger.items()}
        return stored | self.source.to_notes()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Notes:
        optional = {name: kind.from_notes(stored[name]) for name, kind in _OPTIONAL.items() if name in stored}
        ledger = {device: LedgerEntry.from_notes(entry) for device, entry in stored.get(_LEDGER, {}).items()}
        return cls(source=Source.from_notes(stored), ledger=ledger, **optional)
