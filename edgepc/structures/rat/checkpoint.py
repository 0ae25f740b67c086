"""The file from which an interrupted run resumes."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch
from torch import Tensor

from edgepc.structures.rat.plan import Plan
from edgepc.training.fitting import TrainingSet
from edgepc_device.storage.files import write_atomically

_WAY_OUT = "Delete it to start again, or name another file."
_ROWS_AT_ONCE = 1024  # are copied for hashing


@dataclass
class Position:
    """How far a run has come."""

    seed: int
    epoch: int = 0
    best_epoch: int = 0
    best_score: list[float] | None = None


class Checkpoint:
    """Every process reads it, and only the first writes it."""

    def __init__(self, path: Path, plan: Plan, data: TrainingSet) -> None:
        self._path = path
        self._run = _name_of_run(plan, data)

    def check_writable(self) -> None:
        if not os.access(self._path.parent, os.W_OK):
            raise ValueError(f"cannot write the checkpoint {self._path}: its folder is missing or read-only")

    def is_of_this_run(self) -> bool:
        return self._path.exists() and self._read()[0].get("run") == self._run

    def load(self) -> tuple[Position, dict[str, Tensor]] | None:
        if not self._path.exists():
            return None
        notes, tensors = self._read()
        if notes.get("run") != self._run:
            raise ValueError(
                f"the checkpoint {self._path} is of a run with other rows or settings. {_WAY_OUT}"
            )
        if notes.get("checksum") != _checksum(notes.get("position", ""), tensors):
            raise ValueError(f"the checkpoint {self._path} is damaged. {_WAY_OUT}")
        return Position(**json.loads(notes["position"])), tensors

    def _read(self) -> tuple[dict[str, str], dict[str, Tensor]]:
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                names = file.keys()
                return file.metadata() or {}, {name: file.get_tensor(name) for name in names}
        except (OSError, safetensors.SafetensorError) as error:
            raise ValueError(f"{self._path} is not a checkpoint ({error}). {_WAY_OUT}") from None

    def save(self, position: Position, tensors: dict[str, Tensor]) -> None:
        text = json.dumps(vars(position))
        tensors = {name: tensor.cpu() for name, tensor in tensors.items()}
        notes = {"run": self._run, "position": text, "checksum": _checksum(text, tensors)}
        # A fixed name, so that a run which is killed again and again leaves one draft at most.
        draft = self._path.with_name(self._path.name + ".partial")
        write_atomically(self._path, safetensors.torch.save(tensors, notes), draft)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def _name_of_run(plan: Plan, data: TrainingSet) -> str:
    """A hash of what decides the result. It covers `repr(plan)`, so a new field orphans old checkpoints."""
    portable = replace(plan, device="", checkpoint=None)
    digest = hashlib.sha256(repr(portable).encode())
    for first in range(0, len(data.rows), _ROWS_AT_ONCE):
        digest.update(data.rows[first : first + _ROWS_AT_ONCE].tobytes())
    digest.update(data.labels.astype(np.int64).tobytes())
    if data.groups is not None:
        digest.update(data.groups.astype(np.int64).tobytes())
    if data.weights is not None:
        digest.update(data.weights.tobytes())
    return digest.hexdigest()


def _checksum(position: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(position.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()
