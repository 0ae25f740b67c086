"""The alarm on SKAB's water pump: each run's first 400 rows train a density, which watches the rest."""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgepc import pipeline
from edgepc.training.settings import Settings
from edgepc_device import Stream
from edgepc_device.model.circuit import Floats
from edgepc_export import write_bundle
from examples.tables import markdown

TRAINING_ROWS = 400
RESPONSE_ROWS = 60  # after which an operator accepts a false alarm, in one of the healthy run's cases

Flags = NDArray[np.bool_]


class Run(NamedTuple):
    sensors: pd.DataFrame
    times: Floats
    faulty: Flags


def read_run(file: Path) -> Run:
    table = pd.read_csv(file, sep=";", parse_dates=["datetime"])
    moments = table.pop("datetime")
    faulty = table["anomaly"].to_numpy() == 1 if "anomaly" in table else np.zeros(len(table), bool)
    sensors = table.drop(columns=["anomaly", "changepoint"], errors="ignore")
    return Run(sensors, (moments - moments[0]).dt.total_seconds().to_numpy(), faulty)


def runs_with_faults(data: Path) -> list[Run]:
    files = [file for kind in ("valve1", "valve2", "other") for file in (data / "skab" / kind).glob("*.csv")]
    return [read_run(file) for file in sorted(files)]


@contextmanager
def watching(run: Run, training_rows: int, *, timed: bool = True) -> Iterator[Stream]:
    times = run.times[:training_rows] if timed else None
    trained = pipeline.train(run.sensors[:training_rows], None, Settings(random_state=0), times=times)
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(trained.model, Path(folder, "bundle"))
        with Stream.load(Path(folder, "bundle"), watch=True) as stream:
            yield stream


def alarms(stream: Stream, run: Run, first: int, *, accepting: bool = False) -> Flags:
    """Whether the alarm is on at each row from the first on."""
    raised: list[bool] = []
    for row, time in zip(run.sensors.to_numpy()[first:], run.times[first:], strict=True):
        raised.append(bool(stream.row(row, t=time).alarm))
        if accepting and raised[-RESPONSE_ROWS:] == [True] * RESPONSE_ROWS:
            stream.accept()
    return np.array(raised)


def score(results: list[tuple[Flags, Flags]]) -> dict[str, object]:
    raised = np.concatenate([raised for raised, _ in results])
    faulty = np.concatenate([faulty for _, faulty in results])
    return {
        "F1": f"{2 * (raised & faulty).sum() / (raised.sum() + faulty.sum()):.3f}",
        "false alarms": f"{raised[~faulty].mean():.1%}",
        "missed": f"{1 - raised[faulty].mean():.1%}",
    }


def watch_all(runs: list[Run], *, timed: bool) -> list[tuple[Flags, Flags]]:
    results = []
    for run in runs:
        with watching(run, TRAINING_ROWS, timed=timed) as stream:
            results.append((alarms(stream, run, TRAINING_ROWS), run.faulty[TRAINING_ROWS:]))
    return results


def healthy(run: Run, training_rows: int, *, accepting: bool) -> dict[str, object]:
    with watching(run, training_rows) as stream:
        raised = alarms(stream, run, training_rows, accepting=accepting)
    return {
        "healthy rows that train": training_rows,
        "an alarm is accepted": f"after {RESPONSE_ROWS} rows" if accepting else "never",
        "rows under an alarm": f"{raised.mean():.1%}",
        "alarms": int((np.diff(raised.astype(int), prepend=0) == 1).sum()),
        "minutes": round((run.times[-1] - run.times[training_rows]) / 60),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    logging.disable(logging.WARNING)

    runs = runs_with_faults(data)
    results = watch_all(runs, timed=True)
    cases = {
        "all 34": results,
        "the 17 that chose the settings": results[::2],
        "the other 17": results[1::2],
        "all 34, trained without --time": watch_all(runs, timed=False),
    }
    print(markdown([{"runs": name} | score(part) for name, part in cases.items()]))

    run = read_run(data / "skab" / "anomaly-free" / "anomaly-free.csv")
    lengths = (TRAINING_ROWS, len(run.times) // 2)
    print(markdown([healthy(run, rows, accepting=flag) for rows in lengths for flag in (False, True)]))


if __name__ == "__main__":
    main()
