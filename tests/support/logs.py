"""Simulated raw logs: a fast accelerometer whose pitch tells the ground, and a slow motor current."""

import numpy as np
import pandas as pd

PITCH = {"grass": 4.0, "gravel": 17.0, "paving": 35.0, "sand": 9.0}


def simulate(label, seconds, seed, start=0.0):
    """The two files of one run, at 100 Hz and 10 Hz."""
    rng = np.random.default_rng(seed)
    fast, slow = np.arange(round(seconds * 100)) / 100, np.arange(round(seconds * 10)) / 10 + 0.003
    wave = np.sin(2 * np.pi * PITCH[label] * fast)
    imu = {"ax": wave + rng.normal(0, 0.3, len(fast)), "az": rng.normal(9.8, 0.2, len(fast))}
    motor = {"current": rng.normal(2 + PITCH[label] / 20, 0.3, len(slow))}
    return tuple(pd.DataFrame({"time": t + start} | v).round(5) for t, v in ((fast, imu), (slow, motor)))


def write_runs(folder, labels, seconds=30):
    lines = ["run,file,label"]
    for run, label in enumerate(labels):
        for sensor, frame in zip(("imu", "motor"), simulate(label, seconds, run), strict=True):
            frame.to_csv(folder / f"{sensor}{run}.csv", index=False)
            lines.append(f"r{run},{sensor}{run}.csv,{label}")
    (folder / "runs.csv").write_text("\n".join(lines) + "\n")
    return folder / "runs.csv"


def sample_messages(frames):
    """The lines of some logs as the agent's raw samples, in order of time."""
    records = [record for frame in frames for record in frame.to_dict("records")]
    return sorted(({"t": r.pop("time"), "signals": r} for r in records), key=lambda message: message["t"])
