"""Reading a bundle, and the content of its table."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from edgepc_device.model import Model
from edgepc_device.storage import codec
from edgepc_device.storage.files import DamagedError, interpreting, pack, unpack

TABLE, GRAPH = "table.safetensors", "model.onnx"
BRANCH_WEIGHTS = "branch_log_weights"  # the graph's (branches, classes, 1) initialiser
NO_WEIGHT = -1e38  # stands for -inf there, which log-sum-exp mishandles


@dataclass(frozen=True, eq=False)
class Bundle:
    path: Path
    model: Model
    checksum: str  # of the table, which includes the graph's hash. A state is bound to it


def pack_table(model: Model, graph: bytes) -> bytes:
    metadata, arrays = codec.encode(model)
    return pack("table", {**metadata, "graph_sha256": hashlib.sha256(graph).hexdigest()}, arrays)


def read_bundle(path: str | Path) -> Bundle:
    """Read and check a bundle. A device that uses only the numba backend may leave the graph out."""
    folder = Path(path)
    if not (folder / TABLE).is_file():
        problem = f"it has no {TABLE}" if folder.is_dir() else "there is no such folder"
        raise ValueError(f"{folder} is not a bundle: {problem}. `edgepc train` writes one.")
    metadata, arrays, checksum = unpack("table", folder / TABLE)
    with interpreting(folder / TABLE):
        model, expected = codec.decode(metadata, arrays), metadata["graph_sha256"]
    if (folder / GRAPH).exists():
        with (folder / GRAPH).open("rb") as graph:
            if hashlib.file_digest(graph, "sha256").hexdigest() != expected:
                raise DamagedError(
                    f"{folder / GRAPH} is damaged, or belongs to another table: copy the bundle again"
                )
    return Bundle(folder, model, checksum)
