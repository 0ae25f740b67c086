"""What users store beyond a plain bundle and state, and how to ask it for answers. All data is simulated.

`write` and `answers` use only what the first release offered, so that any release can run them.
"""

import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd

from edgepc import CircuitClassifier
from edgepc_device import Runtime
from support.sensors import sensor_table

NETWORK = {"structure": "rat", "depth": 1, "repetitions": 1, "units": 2, "epochs": 4, "validation": 0}
CONFIGURATION = """\
bundle = "raw"
state = "raw-state"
rule = "flow"
half_life = 500
save_every = 30
history = 2
false_alarms = 0.05
"""
MQTT_CONFIGURATION = """\
bundle = "raw"

[mqtt]
broker = "mqtt://127.0.0.1:1883"
prefix = "mower17"
username = "mower17"
queue = 100

[mqtt.signals]
az = "mower17/imu/az"
"""


def table(*arguments):
    """Rounded, so that every processor makes the same bytes: a checkpoint is bound to its rows."""
    X, y = sensor_table(*arguments)
    return X.iloc[:, :3].round(3), y


def log(roughness, seed, seconds):
    rng = np.random.default_rng(seed)
    time = np.arange(seconds * 40) / 40
    signals = {"az": rng.normal(9.8, roughness, len(time)), "current": rng.normal(2, 0.1, len(time))}
    return pd.DataFrame({"time": time, **signals}).round(4)


def samples(frame):
    return [{"t": row.pop("time"), "signals": row} for row in frame.to_dict("records")]


def command(folder, module, *arguments, messages=()):
    lines = "".join(json.dumps(message) + "\n" for message in messages)
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments], input=lines, cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(folder):
    _write_fleet(folder)
    _write_raw_signals(folder)
    _write_checkpoint(folder)
    (folder / "agent.toml").write_text(CONFIGURATION)
    (folder / "mqtt.toml").write_text(MQTT_CONFIGURATION)


def _write_fleet(folder):
    CircuitClassifier(random_state=0).fit(*table(90)).export(folder / "first")
    CircuitClassifier(random_state=1).fit(*table(90, 0, 9)).export(folder / "retrained")
    for seed, state in enumerate(("mower-a", "mower-b")):
        runtime = Runtime.load(folder / "first", folder / state)
        runtime.update(*table(40, 2, seed, ("grass", "gravel", "paving", "moss")))
        runtime.save()
    command(folder, "edgepc", "merge", "first", "mower-a", "mower-b", "-o", "merged")
    carry = ("--state", "carried", "--carry-from", "first", "mower-a")
    command(folder, "edgepc_device.agent", "retrained", *carry)


def _write_raw_signals(folder):
    logs = folder / "logs"
    logs.mkdir()
    runs = []
    for seed, (ground, roughness) in enumerate([("grass", 0.5), ("gravel", 0.7)] * 2):
        log(roughness, seed, 20).to_csv(logs / f"{seed}.csv", index=False)
        runs.append({"run": seed, "file": f"{seed}.csv", "label": ground})
    pd.DataFrame(runs).to_csv(logs / "runs.csv", index=False)
    command(folder, "edgepc", "train", "--logs", "logs/runs.csv", "--window", "1", "-o", "raw")
    shutil.rmtree(logs)
    lesson = [*samples(log(1.2, 7, 8)), {"from": 0, "to": 8, "label": "moss"}]
    command(folder, "edgepc_device.agent", "raw", "--state", "raw-state", messages=lesson)


def _write_checkpoint(folder):
    """Training is interrupted while it writes its third checkpoint."""
    sync = mock.Mock(wraps=os.fsync, side_effect=[mock.DEFAULT, mock.DEFAULT, KeyboardInterrupt])
    with mock.patch("os.fsync", sync):
        try:
            _train_network(folder)
        except KeyboardInterrupt:
            (folder / "checkpoint.partial").unlink(missing_ok=True)


def _train_network(folder):
    checkpoint = str(folder / "checkpoint")
    return CircuitClassifier(checkpoint=checkpoint, **NETWORK).fit(*table(90))


def _predictions(model):
    rows = table(4, 1, 5)[0]
    rows.iloc[0, 1] = np.nan
    return {"proba": model.predict_proba(rows).tolist(), "log_prob": model.score_samples(rows).tolist()}


def runtime_answers(bundle, state=None):
    runtime = Runtime.load(bundle, state)
    return {"classes": runtime.classes, "updates": runtime.status()["updates"], **_predictions(runtime)}


def merged(folder):
    return runtime_answers(folder / "merged")


def carried(folder):
    return runtime_answers(folder / "retrained", folder / "carried")


def raw_signals(folder):
    """Through the stored configuration, whose short history shows in the status."""
    messages = [*samples(log(0.8, 8, 4)), {"op": "status"}]
    output = command(folder, "edgepc_device.agent", "--config", "agent.toml", messages=messages)
    return [json.loads(line) for line in output.splitlines()]


def checkpoint(folder):
    """With no seed, only a run that resumes can give the stored answers."""
    return _predictions(_train_network(folder))


ANSWERS = [merged, carried, raw_signals, checkpoint]
