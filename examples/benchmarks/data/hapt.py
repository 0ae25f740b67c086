"""HAPT, by Reyes-Ortiz et al.: a phone's accelerometer and gyroscope on people who do six activities."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

SAMPLES_PER_SECOND = 50
SENSORS = ("acc", "gyro")
SIGNALS = ["ax", "ay", "az", "gx", "gy", "gz"]
# The higher numbers are the changes from one posture to another, which we leave without a label.
ACTIVITIES = {1: "walking", 2: "upstairs", 3: "downstairs", 4: "sitting", 5: "standing", 6: "laying"}


def save_runs(source: Path, folder: Path) -> None:
    """A log for each recording in `source`, and `runs.csv`, as `edgepc train --logs` reads them."""
    folder.mkdir(exist_ok=True)
    runs = [file.stem.removeprefix("acc_") for file in source.glob("acc_*.txt")]
    for run in runs:
        _read_log(source, run).to_parquet(folder / f"{run}.parquet", index=False)
    lines = []
    for experiment, person, activity, first, last in np.loadtxt(source / "labels.txt", int):
        run = f"exp{experiment:02}_user{person:02}"
        if run in runs and activity in ACTIVITIES:
            lines.append(
                {
                    "run": run,
                    "file": f"{run}.parquet",
                    "label": ACTIVITIES[activity],
                    "from": (first - 1) / SAMPLES_PER_SECOND,  # The authors count samples from 1.
                    "to": last / SAMPLES_PER_SECOND,
                    "group": f"user{person:02}",
                }
            )
    pd.DataFrame(lines).to_csv(folder / "runs.csv", index=False)


def _read_log(source: Path, run: str) -> pd.DataFrame:
    samples = np.hstack([np.loadtxt(source / f"{sensor}_{run}.txt") for sensor in SENSORS])
    # The source prints float32 values at length. Their seven true digits decide how a tie is rounded.
    log = pd.DataFrame(np.char.mod("%.7g", samples).astype(float).round(4), columns=SIGNALS)
    log.insert(0, "time", log.index / SAMPLES_PER_SECOND)
    return log
