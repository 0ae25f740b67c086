"""Timing contenders against each other, on one thread."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

ROUNDS = 15
ROUND_SECONDS = 0.03


def race(*contenders: Callable[[], object]) -> list[float]:
    """The median processor seconds of one call of each. They take turns, to meet the same disturbances."""
    calls = []
    for contender in contenders:
        contender()  # compiles, and warms the caches
        calls.append(max(1, int(ROUND_SECONDS / _mean_seconds(contender, 2))))
    rounds = [list(map(_mean_seconds, contenders, calls)) for _ in range(ROUNDS)]
    return np.median(rounds, axis=0).tolist()


def _mean_seconds(contender: Callable[[], object], calls: int) -> float:
    begun = time.process_time()
    for _ in range(calls):
        contender()
    return (time.process_time() - begun) / calls


def one_by_one(rows: Any) -> Iterator[Any]:
    """An endless stream of different rows, so that no branch predictor learns one by heart."""
    return itertools.cycle([rows[index : index + 1] for index in range(len(rows))])


def onnx_session(graph: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"
