"""How a microcontroller lays out its state in a flash slot: `edgepc_saved` in `device/c/edgepc_state.h`."""

from __future__ import annotations

import hashlib
import json
from functools import cached_property
from typing import Any

import numpy as np

from edgepc_device.learning.fleet.pooling import split
from edgepc_device.learning.rules.spread import Spreads, pooled_spreads, spreads_of
from edgepc_device.model.circuit import Circuit, starts
from edgepc_device.model.model import Branch, Model
from edgepc_device.storage.chip_records import record_floats

MAGIC = b"EdPC"
SLOT_VERSION = 1
NAME_BYTES = 32  # of a class that a chip starts, with the closing zero
UNUSED = -1
WORD = 4  # bytes
WRITE_UNIT = 32  # bytes: the largest unit in which common microcontrollers program their own flash

HEADER = np.dtype(
    [
        ("magic", "S4"),
        ("version", "<u4"),
        ("model", "<u8"),
        ("size", "<u4"),
        ("sequence", "<u4"),
        ("body_checksum", "<u4"),
        ("header_checksum", "<u4"),
    ]
)
# A field of these two has the name of the array that a state of the rule `flow` keeps it in.
TRACK_RECORD = np.dtype(
    [("learned", "<u4"), ("run_label", "<i4")]
    + [
        (name, "<f4")
        for name in ("run_trust", "run_objections", "doubted", "usual_fit", "fit_rows", "surprise")
    ]
)
CLASS_ARRAYS = ("taught", "lost_trust", "objections")
CLASS_RECORD = np.dtype([("rows", "<u4"), *((name, "<f4") for name in CLASS_ARRAYS), ("overruled", "<i4")])
_LEARNER = np.dtype([("shape", "<i4"), ("given_share", "<f4"), ("pseudo_share", "<f4"), ("rows", "<f4")])
# Of `edgepc_gauges` and `edgepc_feature_gauge`. The alarm's gauges stay on the chip.
_GAUGE_WORDS = 3
_BAND_WORDS = 5


def fingerprint(model: Model) -> int:
    """Binds a chip's state to its model. Stored dumps depend on this, so it must never change."""
    names = [feature.name for feature in model.schema.features]
    digest = hashlib.sha256(json.dumps([names, model.classes.words]).encode())
    for branch in model.branches:
        circuit = branch.circuit
        inputs = circuit.inputs
        structure = [circuit.kind, circuit.width, circuit.links, inputs.warp]
        for array in [*structure, circuit.stats, circuit.priors, inputs.centre, inputs.scale]:
            digest.update(array.astype("<f8").tobytes())
    return int.from_bytes(digest.digest()[:8], "little")


def piece_floats(piece: Circuit) -> int:
    return int(record_floats(piece) @ piece.width)


def origin_of(model: Model) -> Branch:
    """The branch that the local branch begins as a copy of."""
    return model.local or model.factory


class SlotLayout:
    """The local branch has a learner for each piece of its origin, and one for each class that may start."""

    def __init__(self, model: Model, new_classes: int, learns: bool = True) -> None:
        self.model = model
        self.new_classes = new_classes
        self.learns = learns
        self.classes = len(model.class_prior) + new_classes
        self.pieces = split(origin_of(model).circuit) if learns else []
        self.bands = len(model.notes.watch.bands) if model.notes.watch else 0
        self.learners = len(self.pieces) + new_classes
        given = [piece_floats(piece) for piece in self.pieces]
        self.largest_piece_floats = max(given, default=0)
        self.record_starts = starts(np.array(given + [self.largest_piece_floats] * new_classes, np.int64))

    @cached_property
    def pools(self) -> Spreads:
        """The bundle's spreads that learning changes, in the order of the slot."""
        if not self.learns:
            return {}
        circuit = origin_of(self.model).circuit
        spreads = spreads_of(circuit)
        return {scope: spreads[scope] for scope in pooled_spreads(circuit, circuit.stats, spreads)}

    @cached_property
    def spread_starts(self) -> list[int]:
        return starts(np.array([len(spread) for spread in self.pools.values()], np.int64)).tolist()

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """C has no empty arrays, so each has at least one entry."""
        fields: list[Any] = [
            ("header", HEADER),
            ("new_classes", "<u4"),
            ("device", "u1", (16,)),
            ("updates", "<u8"),
            ("trust", "<f4"),
            ("scores", "<f4", (3,)),
            ("record", TRACK_RECORD),
            ("classes", CLASS_RECORD, (self.classes,)),
            ("names", "u1", (max(self.new_classes, 1), NAME_BYTES)),
            ("learners", _LEARNER, (max(self.learners, 1),)),
            ("spreads", "<f4", (max(self.spread_starts[-1], 1),)),
            ("records", "<f4", (max(int(self.record_starts[-1]), 1),)),
            ("gauges", "<u4", (_GAUGE_WORDS + self.classes + _BAND_WORDS * max(self.bands, 1),)),
        ]
        padding = WRITE_UNIT - np.dtype(fields).itemsize % WRITE_UNIT
        return np.dtype([*fields, ("padding", "<u4", (padding // WORD,))])
