"""What training and merging note in a bundle, beside the circuit. Each note has a module here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgepc_device.model.notes.ledger import LedgerEntry
from edgepc_device.model.notes.novelty import NoveltyCalibration
from edgepc_device.model.notes.smoothing import Smoothing
from edgepc_device.model.notes.source import Source
from edgepc_device.model.notes.watch import WatchCalibration
from edgepc_device.model.notes.windows import WindowSpec

# The notes that a bundle may lack. Each is stored under the name of its field.
_OPTIONAL: dict[str, Any] = {
    "novelty": NoveltyCalibration,
    "smoothing": Smoothing,
    "watch": WatchCalibration,
    "windows": WindowSpec,
}
_LEDGER = "absorbed_rows"


@dataclass(frozen=True, eq=False)
class Notes:
    source: Source = field(default_factory=Source)
    windows: WindowSpec | None = None  # None in a bundle that was trained on a table
    novelty: NoveltyCalibration | None = None
    smoothing: Smoothing | None = None  # None if training had no runs in time
    watch: WatchCalibration | None = None  # None in a bundle of format 1
    ledger: Mapping[str, LedgerEntry] = field(default_factory=dict)  # by device id

    @property
    def fresh_share(self) -> float:
        """The share of a row's samples that the row before did not have. It is below 1 if windows overlap."""
        return self.windows.hop / self.windows.seconds if self.windows else 1.0

    @property
    def smoothing_or_usual(self) -> Smoothing:
        return self.smoothing or Smoothing.usual(self.fresh_share)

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
