"""The C runtime on this machine, beside `Runtime`: on the shift sets, in a fleet, and on a long stream."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgepc import CircuitClassifier
from edgepc.merge import merge
from edgepc_device import Runtime
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.storage.bundle import read_bundle
from edgepc_export import write_bundle
from edgepc_export.c import write_c
from examples.benchmarks.microcontroller.builds import HERE, run
from examples.benchmarks.shift_sets import Episode, Table

CHIPS = 3
NOISE = 0.05  # standard deviations, added to each pass over a stream so that no row repeats


class HostChip:
    """A model that was trained on an episode, with the two methods of `Runtime` that are used here."""

    def __init__(self, episode: Episode, folder: Path) -> None:
        self.bundle = folder / "bundle"
        CircuitClassifier(random_state=0).fit(*episode.train).export(self.bundle)
        model = read_bundle(self.bundle).model
        self._classes = np.array(model.classes.words)
        write_c(model, folder / "c", new_classes=0)
        sources = [HERE / "host.c", *sorted((folder / "c").glob("*.c"))]
        run(
            "gcc",
            "-std=c99",
            "-O2",
            "-shared",
            "-fPIC",
            f"-I{folder}/c",
            *sources,
            "-lm",
            "-o",
            folder / "c.so",
        )
        self._library = ctypes.CDLL(str(folder / "c.so"))
        self.restart()

    def restart(self) -> None:
        self._library.host_init()

    def predict_proba(self, x: Floats) -> Floats:
        proba = np.zeros((len(x), len(self._classes)), np.float32)
        self._library.host_predict(np.ascontiguousarray(x, np.float32).ctypes, proba.ctypes, len(x))
        return proba.astype(np.float64)

    def update(self, x: Floats, y: Ints) -> None:
        labels = np.searchsorted(self._classes, y).astype(np.int32)
        if error := self._library.host_learn(
            np.ascontiguousarray(x, np.float32).ctypes, labels.ctypes, len(x)
        ):
            raise SystemExit(f"edgepc_update returned {error}")

    def accuracy(self, model: HostChip | Runtime, test: Table) -> float:
        """Of this chip, or of a runtime with the same classes. In %."""
        x, y = test
        return 100 * float(np.mean(self._classes[model.predict_proba(x).argmax(axis=1)] == y))

    def dump(self, path: Path) -> Path:
        if error := self._library.host_save():
            raise SystemExit(f"edgepc_save returned {error}")
        size = 2 * ctypes.c_int.in_dll(self._library, "host_slot_bytes").value
        path.write_bytes(bytes((ctypes.c_char * size).in_dll(self._library, "host_slots")))
        return path


def compare_on_set(name: str, episodes: Sequence[Episode], folder: Path) -> None:
    differences = []
    accuracies = []
    for number, episode in enumerate(episodes):
        chip = HostChip(episode, folder / f"{name}{number}")
        runtime = Runtime.load(chip.bundle)
        x, _ = episode.test
        differences.append(np.abs(chip.predict_proba(x) - runtime.predict_proba(x)).max())
        chip.update(*episode.stream)
        runtime.update(*episode.stream)
        accuracies.append([chip.accuracy(model, episode.test) for model in (chip, runtime)])
    in_c, in_python = np.array(accuracies).T
    print(
        f"{name}: probabilities within {max(differences):.0e} before learning. After the stream, C has "
        f"{in_c.mean():.1f}% and Runtime {in_python.mean():.1f}%; "
        f"no episode differs by more than {np.abs(in_c - in_python).max():.1f} points"
    )


def compare_fleet(episodes: Sequence[Episode], folder: Path) -> None:
    """Each chip learns a third of the stream, one part after the other."""
    accuracies = []
    for number, episode in enumerate(episodes):
        home = folder / f"fleet{number}"
        chip = HostChip(episode, home)
        x, y = episode.stream
        chip.update(x, y)
        alone = chip.accuracy(chip, episode.test)
        dumps = []
        for part, rows in enumerate(np.array_split(np.arange(len(y)), CHIPS)):
            chip.restart()
            chip.update(x[rows], y[rows])
            dumps.append(chip.dump(home / f"chip{part}.bin"))
        write_bundle(merge(read_bundle(chip.bundle), dumps).model, home / "merged")
        accuracies.append([chip.accuracy(Runtime.load(home / "merged"), episode.test), alone])
    merged, single = np.array(accuracies).T
    print(
        f"fleet: {CHIPS} chips' dumps merge to {merged.mean():.1f}%, and one chip that saw all has "
        f"{single.mean():.1f}%. By episode, the merge leads by {np.round(merged - single, 1).tolist()}"
    )


def compare_long_stream(episode: Episode, folder: Path, updates: int) -> None:
    chip = HostChip(episode, folder / "long")
    runtime = Runtime.load(chip.bundle)
    rng = np.random.default_rng(0)
    x, y = episode.stream
    for done in range(0, updates, len(y)):
        rows = (x + NOISE * x.std(axis=0) * rng.standard_normal(x.shape)).astype(np.float32)[: updates - done]
        for model in (chip, runtime):
            model.update(rows, y[: len(rows)])
    in_c, in_python = (chip.accuracy(model, episode.test) for model in (chip, runtime))
    print(f"long stream: after {updates:,} updates, C has {in_c:.1f}% and Runtime {in_python:.1f}%")
