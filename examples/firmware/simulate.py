"""Write simulated logs for the example firmware: runs at the factory, and a drive in another garden."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import pandas as pd

RATE = 50  # samples a second
RUN_SECONDS = 60
STRETCH_SECONDS = 20

# How each ground shakes the robot, in Hz and in m/s², and the amperes that it takes.
FACTORY = {"grass": (3.0, 0.4, 2.4), "gravel": (11.0, 1.0, 2.0), "paving": (18.0, 0.3, 1.2)}
GARDEN = {
    "grass": (9.0, 0.8, 2.2),
    "gravel": (16.0, 0.6, 1.5),
    "paving": (18.0, 0.3, 1.2),
    "sand": (1.5, 0.2, 3.5),
}


def drive(ground: tuple[float, float, float], seconds: int, rng: np.random.Generator) -> pd.DataFrame:
    pitch, shake, current = ground
    count = seconds * RATE
    phase = np.cumsum(rng.normal(pitch, 0.3 * pitch, count)) * 2 * np.pi / RATE
    return pd.DataFrame(
        {
            "ax": rng.normal(0, 0.2, count) + 0.5 * shake * np.cos(phase),
            "az": rng.normal(9.8, 0.2, count) + shake * np.sin(phase),
            "current": rng.normal(current, 0.5, count),
        }
    )


def write(log: pd.DataFrame, path: Path) -> None:
    log.insert(0, "time", np.arange(len(log)) / RATE)
    path.parent.mkdir(parents=True, exist_ok=True)
    log.round(3).to_csv(path, index=False)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name, ground in FACTORY.items():
        for run in range(2):
            write(drive(ground, RUN_SECONDS, rng), folder / "runs" / name / f"run{run}.csv")
    route = list(GARDEN) * 3
    stretches = [drive(GARDEN[name], STRETCH_SECONDS, rng).assign(label=name) for name in route]
    write(pd.concat(stretches, ignore_index=True), folder / "garden.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
