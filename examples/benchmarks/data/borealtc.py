"""BorealTC, by LaRocque et al.: a wheeled robot's IMU and motors on five terrains."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from examples.benchmarks.data.episodes import Indices, ShiftSet, Split, rows_of

TERRAINS = ("ASPHALT", "FLOORING", "ICE", "SANDY_LOAM", "SNOW")
SIGNALS = {"imu": ["wx", "wy", "wz", "ax", "ay", "az"], "pro": ["curL", "curR", "velL", "velR"]}
FEATURES = [
    *(f"{signal}_{statistic}" for statistic in ("mean", "std", "absdiff") for signal in SIGNALS["imu"]),
    *(f"{signal}_{statistic}" for statistic in ("mean", "std") for signal in SIGNALS["pro"]),
]
IMU_SAMPLES_PER_SECOND = 100
EPISODES = 5
SAMPLE_LOGS = (("ASPHALT", "04"), ("SANDY_LOAM", "02"), ("SNOW", "01"))


class Run(NamedTuple):
    name: str
    terrain: int
    logs: dict[str, pd.DataFrame]  # by sensor, indexed by seconds


def read_runs(source: Path) -> list[Run]:
    runs = []
    for terrain, folder in enumerate(TERRAINS):
        for file in sorted((source / folder).glob("imu_*.csv")):
            number = file.stem.removeprefix("imu_")
            logs = {
                sensor: pd.read_csv(source / folder / f"{sensor}_{number}.csv", index_col="time")[signals]
                for sensor, signals in SIGNALS.items()
            }
            runs.append(Run(f"{folder}/{number}", terrain, logs))
    return runs


def windows(run: Run) -> np.ndarray:
    """The `FEATURES` of each whole second that both sensors cover."""
    rows = []
    seconds = min(len(run.logs["imu"]) // IMU_SAMPLES_PER_SECOND, int(run.logs["pro"].index[-1]))
    for second in range(seconds):
        imu = _samples_in(second, run.logs["imu"])
        motors = _samples_in(second, run.logs["pro"])
        roughness = np.abs(np.diff(imu, axis=0)).mean(axis=0)
        statistics = [imu.mean(axis=0), imu.std(axis=0), roughness, motors.mean(axis=0), motors.std(axis=0)]
        rows.append(np.concatenate(statistics))
    return np.array(rows, np.float32)


def _samples_in(second: int, log: pd.DataFrame) -> np.ndarray:
    first, end = log.index.searchsorted([second, second + 1])
    return log.to_numpy()[first:end]


def terrain_set(runs: list[Run], rng: np.random.Generator) -> ShiftSet:
    tables = [windows(run) for run in runs]
    run_of_row = np.repeat(np.arange(len(runs)), [len(table) for table in tables])
    terrain_of_run = np.array([run.terrain for run in runs])
    splits = [_deal_runs(terrain_of_run, run_of_row, rng) for _ in range(EPISODES)]
    return ShiftSet(np.vstack(tables), terrain_of_run[run_of_row], splits)


def _deal_runs(terrain_of_run: Indices, run_of_row: Indices, rng: np.random.Generator) -> Split:
    """Of each terrain's runs, a quarter (two at least) train, two fifths test, and the rest stream."""
    old: list[int] = []
    stream: list[int] = []
    test: list[int] = []
    for terrain in range(len(TERRAINS)):
        runs = rng.permutation(np.flatnonzero(terrain_of_run == terrain))
        stream_start = max(2, len(runs) // 4)
        test_start = round(0.6 * len(runs))
        old.extend(runs[:stream_start])
        stream.extend(runs[stream_start:test_start])
        test.extend(runs[test_start:])
    run_after_run = [rows_of(run, run_of_row) for run in rng.permutation(sorted(stream))]
    return Split(rows_of(old, run_of_row), np.concatenate(run_after_run), rows_of(test, run_of_row))


def save_signals(runs: list[Run], path: Path) -> None:
    """All raw samples, one sensor's under each other."""
    arrays: dict[str, Any] = {
        "class_names": TERRAINS,
        "run_names": [run.name for run in runs],
        "run_y": np.array([run.terrain for run in runs], np.uint8),
    }
    for sensor, signals in SIGNALS.items():
        samples = pd.concat([run.logs[sensor] for run in runs], keys=range(len(runs)), names=["run"])
        arrays[sensor] = samples.to_numpy(np.float32)
        arrays[f"{sensor}_t"] = samples.index.get_level_values("time").to_numpy(np.float32)
        arrays[f"{sensor}_run"] = samples.index.get_level_values("run").to_numpy(np.int16)
        arrays[f"{sensor}_names"] = signals
    np.savez(path, **arrays)


def save_tables(terrain_file: Path, folder: Path) -> None:
    """The first episode of the terrain set, as the tables that a user would have."""
    folder.mkdir(exist_ok=True)
    with np.load(terrain_file) as arrays:
        table = pd.DataFrame(arrays["x"], columns=FEATURES)
        table["terrain"] = np.char.lower(TERRAINS)[arrays["y"]]
        for part in ("train", "stream", "test"):
            table.iloc[arrays[f"{part}_0"]].to_csv(folder / f"{part}.csv", index=False, float_format="%.5g")


def copy_sample_logs(source: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for terrain, number in SAMPLE_LOGS:
        for sensor in SIGNALS:
            name = f"{sensor}_{number}.csv"
            shutil.copyfile(source / terrain / name, folder / f"{terrain}_{name}")
