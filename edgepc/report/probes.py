"""What a report measures beyond scores: the loss without each sensor, and the time per row."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgepc.progress import progress
from edgepc.report.scoring import Rows, main_score
from edgepc_device import Runtime

_MOST_SENSORS = 40
_MOST_ROWS, _FEWEST_ROWS = 5000, 50
_SENSOR_SECONDS = 20.0  # Marginalising a wide covariance is slow, so a large model gets fewer rows.
_TIMED_ROWS, _TIMING_SECONDS = 500, 1.0


def sensors(features: Sequence[str]) -> dict[str, list[str]]:
    """Features that fail together: ax_mean and ax_std are the sensor ax. Wide tables are cut into runs."""
    by_stem: dict[str, list[str]] = {}
    for name in features:
        by_stem.setdefault(name.rpartition("_")[0] or name, []).append(name)
    groups = {(f"{stem}_*" if len(names) > 1 else names[0]): names for stem, names in by_stem.items()}
    if len(groups) == 1:
        groups = {name: [name] for name in features}
    if len(groups) <= _MOST_SENSORS:
        return groups
    ordered = [name for names in groups.values() for name in names]
    runs = [run.tolist() for run in np.array_split(ordered, _MOST_SENSORS // 2)]
    return {f"{run[0]} to {run[-1]}": run for run in runs}


def sensor_losses(runtime: Runtime, rows: Rows) -> tuple[dict[str, float], int]:
    """The accuracy lost without each sensor, the largest first, and on how many rows that was measured."""

    def without(names: list[str], sample: Rows) -> float:
        table = sample.table.copy()
        table[names] = np.nan
        return main_score(runtime, replace(sample, table=table))

    groups = sensors(runtime.features)
    trial, start = rows.sample(_FEWEST_ROWS), time.perf_counter()
    without(next(iter(groups.values())), trial)
    affordable = _SENSOR_SECONDS * len(trial) / (time.perf_counter() - start) / len(groups)
    sample = rows.sample(int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS)))
    whole = main_score(runtime, sample)
    losses = {name: whole - without(groups[name], sample) for name in progress(list(groups), "sensors")}
    return dict(sorted(losses.items(), key=lambda item: -item[1])), len(sample)


def seconds_per_row(runtime: Runtime, rows: Rows) -> float:
    """The median time that this machine takes to answer for one row."""
    answer: Callable[..., object] = runtime.predict_proba if rows.label else runtime.score_samples
    matrix = rows.sample(_TIMED_ROWS).matrix()
    times, deadline = [], time.perf_counter() + _TIMING_SECONDS
    for index in range(_TIMED_ROWS):
        row, start = matrix[index % len(matrix)][None], time.perf_counter()
        answer(row)
        times.append(time.perf_counter() - start)
        if start > deadline:
            break
    return statistics.median(times)
