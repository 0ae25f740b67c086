"""What users can store since format version 2, and how to ask it for answers. All data is simulated."""

import json
import shutil
import tempfile
from pathlib import Path

from edgepc_device import Runtime, Stream
from edgepc_device.storage.bundle import read_bundle
from support.chip import Chip
from support.stored_cases import command, log, runtime_answers, samples, table

ERROR_CODE = -9999


def write(folder):
    """Into a folder that `stored_cases.write` has filled."""
    _write_watched_signals(folder)
    _write_guesses(folder)
    _write_dump(folder)


def _glitchy_log(*arguments):
    frame = log(*arguments)
    frame.loc[::50, "current"] = ERROR_CODE
    return frame


def _write_watched_signals(folder):
    for seed, (ground, roughness) in enumerate([("grass", 0.5), ("gravel", 0.7)] * 3):
        (folder / "logs" / ground).mkdir(parents=True, exist_ok=True)
        _glitchy_log(roughness, seed, 30).to_csv(folder / "logs" / ground / f"run{seed}.csv", index=False)
    windows = ("--window", "1", "--hop", "0.5")
    command(folder, "edgepc", "train", "--logs", "logs", "--label-from", "folder", *windows, "-o", "hopping")
    shutil.rmtree(folder / "logs")
    lesson = [*samples(_glitchy_log(0.6, 7, 20)), {"from": 0, "to": 20, "label": "grass"}]
    _watch(folder, lesson)


def _watch(folder, messages):
    flags = ("--state", "hopping-state", "--smooth", "--watch")
    output = command(folder, "edgepc_device.agent", "hopping", *flags, messages=messages)
    return [json.loads(line) for line in output.splitlines()]


def _write_guesses(folder):
    rows, labels = table(120, 1, 3)
    with Stream.load(folder / "first", folder / "guessing") as stream:
        for time, place in enumerate(labels.argsort(kind="stable")):
            stream.row(rows.iloc[place].tolist(), id=time, t=time)
        assert stream.consolidate().learned


def _write_dump(folder):
    rows, labels = table(40, 2, 4)
    classes = Runtime.load(folder / "first").classes
    with tempfile.TemporaryDirectory() as scratch:
        chip = Chip.of(read_bundle(folder / "first").model, Path(scratch, "model"))
        chip.learn(rows, [classes.index(label) for label in labels])
        chip.dump(folder / "chip.dump")


def watched_signals(folder):
    return _watch(folder, samples(_glitchy_log(0.6, 8, 4)))


def guesses(folder):
    return runtime_answers(folder / "first", folder / "guessing")


def dump(folder):
    return runtime_answers(folder / "first", folder / "chip.dump")


ANSWERS = [watched_signals, guesses, dump]
