"""Reading a dump: a file with the bytes of a microcontroller's flash, one slot or both, wherever they lie."""

from __future__ import annotations

import logging
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgepc_device.learning.labels import MAX_NEW_CLASSES
from edgepc_device.learning.state import State
from edgepc_device.model.validation import require
from edgepc_device.storage.bundle import Bundle
from edgepc_device.storage.chip_state import from_slot
from edgepc_device.storage.files import DamagedError, interpreting
from edgepc_device.storage.slot import HEADER, MAGIC, SLOT_VERSION, WORD, SlotLayout, fingerprint

logger = logging.getLogger(__name__)

LARGEST_DUMP = 256 << 20  # bytes, which is more than the whole flash of a microcontroller
MOST_HEADERS = 64  # A chip has two for each model. The limit keeps a strange file from taking long.
_SEQUENCES = 2**32
_HEADER_START = re.compile(MAGIC + rb"[\x01-\xff]\0\0\0")  # the magic, and any version


class _Found(NamedTuple):
    header: np.void
    data: memoryview  # the whole slot, unless the file ends early

    @property
    def is_whole(self) -> bool:
        body = self.data[HEADER.itemsize :]
        return len(self.data) == self.header["size"] and zlib.crc32(body) == self.header["body_checksum"]


def read_dump(path: Path, bundle: Bundle) -> State:
    """The newest whole state in a dump of a chip that ran this bundle."""
    if path.stat().st_size > LARGEST_DUMP:
        raise ValueError(
            f"{path} is over {LARGEST_DUMP >> 20} MB: dump only the two slots of the chip's flash"
        )
    found = _newest(path, _of_this_model(path, list(_slots(path.read_bytes())), bundle))
    with interpreting(path):
        new_classes = int.from_bytes(found.data[HEADER.itemsize :][:WORD], "little")
        require(new_classes <= MAX_NEW_CLASSES, "it has room for too many classes")
        layout = SlotLayout(bundle.model, new_classes)
        require(layout.dtype.itemsize == len(found.data), "its size does not fit the bundle")
        return from_slot(np.frombuffer(found.data, layout.dtype).reshape(()), layout)


def _slots(data: bytes) -> Iterator[_Found]:
    """Every place with a whole header. The magic alone also occurs in the firmware's code."""
    for match in islice(_HEADER_START.finditer(data), MOST_HEADERS):
        start = match.start()
        if start + HEADER.itemsize > len(data):
            return
        header = np.frombuffer(data, HEADER, 1, start)[0]
        if zlib.crc32(header.tobytes()[:-WORD]) == header["header_checksum"]:
            yield _Found(header, memoryview(data)[start : start + int(header["size"])])


def _of_this_model(path: Path, slots: list[_Found], bundle: Bundle) -> list[_Found]:
    if not slots:
        raise ValueError(
            f"{path} is a file, and a state is a folder, or a raw binary dump of flash that `edgepc_save` "
            "has written to. This file holds no saved slot."
        )
    wanted = fingerprint(bundle.model)
    own = [found for found in slots if found.header["model"] == wanted]
    if not own:
        raise ValueError(
            f"{path} was learned on another bundle, not on {bundle.path}. "
            "Use the bundle that the chip's firmware was exported from."
        )
    if (version := max(found.header["version"] for found in own)) > SLOT_VERSION:
        raise ValueError(
            f"{path} has slot version {version}, and this edgepc reads {SLOT_VERSION}: upgrade it"
        )
    return own


def _newest(path: Path, slots: list[_Found]) -> _Found:
    whole = [found for found in slots if found.is_whole]
    if not whole:
        size = int(slots[0].header["size"])
        raise DamagedError(f"{path} is cut short or damaged: dump both slots again, each of {size:,} bytes")
    if len(whole) < len(slots):
        logger.warning("a slot in %s is cut short or damaged. Using the other one.", path)
    newest = whole[0]
    for found in whole[1:]:
        lead = (int(found.header["sequence"]) - int(newest.header["sequence"])) % _SEQUENCES
        if lead < _SEQUENCES // 2:
            newest = found
    return newest
