"""Writing the plain ONNX graph as a file of its own."""

from __future__ import annotations

from pathlib import Path

from edgepc_device.model.model import Model
from edgepc_device.storage.bundle import TABLE
from edgepc_device.storage.files import write_atomically
from edgepc_export.graph import build_plain_graph

MOST_BATCH_ROWS = 1_000_000


def write_plain_graph(model: Model, path: Path, batch: int | None = None) -> None:
    """`batch` fixes the number of rows in a call. A file that is already there is replaced."""
    if batch is not None and not 1 <= batch <= MOST_BATCH_ROWS:
        raise ValueError(f"a batch must have 1 to {MOST_BATCH_ROWS:,} rows, not {batch}")
    if path.suffix.lower() != ".onnx" or path.is_dir():  # so that no other kind of file is overwritten
        raise ValueError(f"{path} must be a file whose name ends in .onnx")
    if (path.parent / TABLE).exists():
        raise ValueError(f"{path.parent} is a bundle, which has a graph of its own: write to another folder")
    graph = build_plain_graph(model, batch).SerializeToString()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, graph)
