"""The alarm on SKAB's water pump: each run's first 400 rows train a density, which watches the rest."""

from __future__ import annotations

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix

from edgepc import pipeline
from edgepc.pipeline import Trained
from edgepc.training.calibration import bands
from edgepc.training.settings import Settings
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.model import Model
from edgepc_device.stream.alarm import MEMORY
from examples.benchmarks.streams import stream_of
from examples.tables import markdown

TRAINING_ROWS = 400
RESPONSE_ROWS = 60  # after which an operator accepts a false alarm, in one of the healthy run's cases

SETTINGS = (0.5, 0.75, 1.0, 1.25, 1.5)  # of `bands.VALUE_SPREADS`
MOST_FALSE_ALARMS = 0.125  # on the runs that choose. The leaderboard's best has 13.6%.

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


def train(run: Run, rows: int, *, timed: bool = True) -> Trained:
    times = run.times[:rows] if timed else None
    return pipeline.train(run.sensors[:rows], None, Settings(random_state=0), times=times)


def with_setting(trained: Trained, value_spreads: float) -> Model:
    """The model as it would be with another value of the constant that is being chosen."""
    notes = trained.model.notes
    assert notes.watch is not None
    with patch.object(bands, "VALUE_SPREADS", value_spreads):
        watch = replace(notes.watch, bands=bands.feature_bands(trained.data, MEMORY))
    return replace(trained.model, notes=replace(notes, watch=watch))


def alarms(model: Model, run: Run, first: int, *, accepting: bool = False) -> Flags:
    """Whether the alarm is on at each row from the first on."""
    stream = stream_of(model, watch=True)
    raised: list[bool] = []
    for row, time in zip(run.sensors.to_numpy()[first:], run.times[first:], strict=True):
        raised.append(bool(stream.row(row, t=time).alarm))
        if accepting and raised[-RESPONSE_ROWS:] == [True] * RESPONSE_ROWS:
            stream.accept()
    return np.array(raised)


def count(model: Model, run: Run) -> Ints:
    """The confusion matrix of a run: faulty or not, by alarm or not."""
    return confusion_matrix(
        run.faulty[TRAINING_ROWS:], alarms(model, run, TRAINING_ROWS), labels=[False, True]
    )


class Score(NamedTuple):
    f1: float
    false_alarms: float
    missed: float

    @classmethod
    def of(cls, matrices: Ints) -> Score:
        (quiet, false), (missed, found) = matrices.sum(axis=0)
        return cls(
            2 * found / (2 * found + false + missed), false / (false + quiet), missed / (missed + found)
        )

    def cells(self) -> dict[str, object]:
        return {
            "F1": f"{self.f1:.3f}",
            "false alarms": f"{self.false_alarms:.1%}",
            "missed": f"{self.missed:.1%}",
        }


def choose(matrices: Ints) -> int:
    """From matrices by setting and run: the setting with the best F1 among those with few false alarms."""
    scores = [Score.of(by_run) for by_run in matrices]
    return int(np.argmax([score.f1 - (score.false_alarms > MOST_FALSE_ALARMS) for score in scores]))


def faults(runs: list[Run]) -> list[dict[str, object]]:
    trained = [train(run, TRAINING_ROWS) for run in runs]
    pairs = list(zip(trained, runs, strict=True))
    matrices = np.array([[count(with_setting(own, value), run) for own, run in pairs] for value in SETTINGS])
    chosen = [choose(np.delete(matrices, run, axis=1)) for run in range(len(runs))]
    cases = {f"{value}": by_run for value, by_run in zip(SETTINGS, matrices, strict=True)}
    cases["chosen for each run on the other runs"] = matrices[chosen, np.arange(len(runs))]
    cases["as shipped"] = np.array([count(own.model, run) for own, run in pairs])
    untimed = [count(train(run, TRAINING_ROWS, timed=False).model, run) for run in runs]
    cases["trained without --time"] = np.array(untimed)
    return [{"setting": name} | Score.of(by_run).cells() for name, by_run in cases.items()]


def healthy(run: Run, training_rows: int, *, accepting: bool) -> dict[str, object]:
    raised = alarms(train(run, training_rows).model, run, training_rows, accepting=accepting)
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

    print(markdown(faults(runs_with_faults(data))))
    run = read_run(data / "skab" / "anomaly-free" / "anomaly-free.csv")
    lengths = (TRAINING_ROWS, len(run.times) // 2)
    print(markdown([healthy(run, rows, accepting=flag) for rows in lengths for flag in (False, True)]))


if __name__ == "__main__":
    main()
