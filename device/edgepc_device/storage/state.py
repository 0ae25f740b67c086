"""The folder that keeps a state through a power cut."""

from __future__ import annotations

import fcntl
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edgepc_device.learning.state import State
from edgepc_device.model.circuit import Arrays
from edgepc_device.model.validation import require
from edgepc_device.storage import codec
from edgepc_device.storage.bundle import Bundle
from edgepc_device.storage.dump import read_dump
from edgepc_device.storage.files import (
    DamagedError,
    interpreting,
    pack,
    sync_folder,
    unpack,
    write_atomically,
)

logger = logging.getLogger(__name__)

_GENERATION = re.compile(r"state-([0-9]+)\.safetensors(\.damaged)?")


class StateFolder:
    """Numbered generations of one state. Reading changes nothing, so it is safe beside a running agent."""

    def __init__(self, path: str | Path, bundle: Bundle) -> None:
        self.path, self._bundle = Path(path).absolute(), bundle  # the process may change folder
        self._lock: int | None = None
        self._good: Path | None = None  # the generation last read or written
        self._damaged: list[Path] = []  # newer ones that could not be read

    def read(self) -> State | None:
        """The newest undamaged generation, or None if nothing was ever saved."""
        if self.path.is_file():  # A microcontroller's flash, which can be read but not saved to.
            return read_dump(self.path, self._bundle)
        while True:
            generations = self._generations()
            try:
                return self._read_newest(generations)
            except FileNotFoundError:
                if generations == self._generations():
                    raise

    def lock(self) -> None:
        """Keep other writers out until `unlock`, or the end of this process."""
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file, and a state is a folder. A chip's dump is only read.")
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        for folder in created:
            sync_folder(folder.parent)
        lock = os.open(self.path, os.O_RDONLY)  # the folder itself, so that a full disk can still be locked
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise ValueError(
                f"{self.path} is in use by another process: each needs its own state folder"
            ) from None
        self._lock = lock

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def write(self, state: State) -> None:
        """Add a generation, which is durable on return. An `OSError` leaves the earlier ones as they were."""
        metadata, arrays = codec.encode(state.model, self._bundle.model)
        metadata |= {
            name: getattr(state, name)
            for name in ("device", "updates", "rule", "class_rows", "scores", "notes")
        }
        arrays |= {f"rule.{name}": array for name, array in state.arrays.items()}
        data = pack("state", {"bundle": self._bundle.checksum, **metadata}, arrays)
        with self._locked():
            older = [path for path in self._generations() if path not in self._damaged]
            if older and older[0] != self._good:
                raise ValueError(f"{self.path} was saved by someone else since it was loaded: load it again")
            numbers = [
                int(found[1]) for path in self.path.iterdir() if (found := _GENERATION.fullmatch(path.name))
            ]
            newest = self.path / f"state-{max(numbers, default=0) + 1:08d}.safetensors"
            try:
                # The lock allows one name for the draft, so power cuts leave no pile of them.
                write_atomically(newest, data, draft=self.path / "saving")
            finally:
                if newest.exists():  # It is ours, also if the folder could not be synced.
                    self._good = newest
            for path in self._damaged:
                if path.exists():
                    path.rename(path.with_name(f"{path.name}.damaged"))
            self._damaged = []
            for path in older[1:]:
                path.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if self._lock is not None:
            yield
            return
        self.lock()
        try:
            yield
        finally:
            self.unlock()

    def _generations(self) -> list[Path]:
        """Newest first."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file, and a state is a folder")
        matches = (
            [_GENERATION.fullmatch(path.name) for path in self.path.iterdir()] if self.path.exists() else []
        )
        numbered = sorted((int(found[1]), found[0]) for found in matches if found and not found[2])
        return [self.path / name for _, name in reversed(numbered)]

    def _read_newest(self, generations: list[Path]) -> State | None:
        self._good, self._damaged = None, []
        for path in generations:
            try:
                metadata, arrays, _ = unpack("state", path)
            except DamagedError as error:
                logger.warning("%s. Falling back to the generation before it; the file is kept.", error)
                self._damaged.append(path)
                continue
            self._good = path
            return self._decode(path, metadata, arrays)
        # Before the very first generation comes the bundle itself. Any other loss is the user's to accept.
        if generations and [path.name for path in generations] != [f"state-{1:08d}.safetensors"]:
            raise DamagedError(
                f"every generation in {self.path} is damaged: restore a copy, or use a new folder"
            )
        return None

    def _decode(self, path: Path, metadata: dict[str, Any], arrays: Arrays) -> State:
        if metadata.get("bundle") != self._bundle.checksum:
            raise ValueError(
                f"{self.path} was learned on another bundle ({metadata.get('bundle')!s:.12}), not on "
                f"{self._bundle.path} ({self._bundle.checksum:.12}). Use that bundle, or a new state folder."
            )
        with interpreting(path):
            model = codec.decode(metadata, arrays, self._bundle.model)
            class_rows, scores = list(map(int, metadata["class_rows"])), list(map(float, metadata["scores"]))
            require(len(class_rows) == len(model.class_prior), "the rows per class do not fit the classes")
            require(len(scores) == 3 and np.isfinite(scores).all(), "the running scores are unusable")
            given, local = self._bundle.model, model.local
            require(
                model.classes.words[: len(given.classes)] == given.classes.words,
                "its classes are not the bundle's",
            )
            in_order = local is not None and np.array_equal(local.classes, np.arange(len(class_rows)))
            require(
                metadata["updates"] == 0 or (metadata["updates"] > 0 and in_order),
                "it has no usable local branch",
            )
            own = {name.removeprefix("rule."): a for name, a in arrays.items() if name.startswith("rule.")}
            device, updates, rule = str(metadata["device"]), int(metadata["updates"]), str(metadata["rule"])
            return State(device, updates, rule, model, class_rows, scores, own, dict(metadata["notes"]))
