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


@dataclass
class Position:
    """How far a run has come."""

    seed: int
    epoch: int = 0
    best_epoch: int = 0
    best_score: list[float] | None = None


class Checkpoint:
    def __init__(self, path: Path, plan: Plan, data: TrainingSet) -> None:
        if not os.access(path.parent, os.W_OK):
            raise ValueError(f"cannot write the checkpoint {path}: its folder is missing or read-only")
        self._path = path
        digest = hashlib.sha256(repr(replace(plan, device="", checkpoint=None)).encode())
        for first in range(0, len(data.rows), 1024):
            digest.update(data.rows[first : first + 1024].tobytes())
        for numbers in (data.labels, data.groups):
            digest.update(b"" if numbers is None else numbers.astype(np.int64).tobytes())
        self._run = digest.hexdigest()

    def load(self) -> tuple[Position, dict[str, Tensor]] | None:
        if not self._path.exists():
            return None
        way_out = "Delete it to start again, or name another file."
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                notes, tensors = (
                    file.metadata() or {},
                    {name: file.get_tensor(name) for name in file.offset_keys()},
                )
        except (OSError, safetensors.SafetensorError) as error:
            raise ValueError(f"{self._path} is not a checkpoint ({error}). {way_out}") from None
        if notes.get("run") != self._run:
            raise ValueError(
                f"the checkpoint {self._path} is of a run with other rows or settings. {way_out}"
            )
        if notes.get("checksum") != _checksum(notes.get("position", ""), tensors):
            raise ValueError(f"the checkpoint {self._path} is damaged. {way_out}")
        return Position(**json.loads(notes["position"])), tensors

    def save(self, position: Position, tensors: dict[str, Tensor]) -> None:
        text, tensors = json.dumps(vars(position)), {name: tensor.cpu() for name, tensor in tensors.items()}
        notes = {"run": self._run, "position": text, "checksum": _checksum(text, tensors)}
        partial = self._path.with_name(self._path.name + ".partial")
        with partial.open("wb") as file:
            file.write(safetensors.torch.save(tensors, notes))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._path)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def _checksum(position: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(position.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().data)
    return digest.hexdigest()
