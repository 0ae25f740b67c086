"""The data files of the LearnSPN experiments. The README beside this file lists what each must hold."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.papers.common import Run


def load(run: Run, file: str, keys: str) -> list[NDArray[Any]]:
    """The arrays with these names, which spaces separate."""
    if run.data is None or not (run.data / file).exists():
        raise SystemExit(f"this experiment downloads nothing: pass --data DIR, where DIR/{file} holds {keys}")
    with np.load(run.data / file) as archive:
        return [archive[key] for key in keys.split()]
