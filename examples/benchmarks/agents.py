"""What the agent's benchmarks share: the terrain bundle, its rows as messages, and the agent's command."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from edgepc import CircuitClassifier

AGENT = [sys.executable, "-m", "edgepc_device.agent"]


def train_terrain(data: Path, bundle: Path, **settings: Any) -> None:
    table = pd.read_csv(data / "terrain_csv" / "train.csv")
    labels = table.pop("terrain")
    CircuitClassifier(random_state=0, **settings).fit(table, labels).export(bundle)


def terrain_messages(data: Path, part: str) -> list[dict[str, Any]]:
    """The labelled rows of "stream" or "test"."""
    records = pd.read_csv(data / "terrain_csv" / f"{part}.csv").to_dict("records")
    return [{"id": index, "label": row.pop("terrain"), "x": row} for index, row in enumerate(records)]


def as_lines(messages: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(message) + "\n" for message in messages).encode()
