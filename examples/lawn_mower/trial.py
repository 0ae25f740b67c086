"""One seed from start to end: train at the factory, mow for a season, and collect every model's answers."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgepc_device import Runtime
from edgepc_device.model.circuit import Floats, Ints
from examples.benchmarks.peers import StreamingLDA
from examples.lawn_mower import factory
from examples.lawn_mower.garden import NAMES
from examples.lawn_mower.story import Season, factory_drives, first_season
from examples.lawn_mower.streaming import Transcript, messages, stream

DEFAULT = "default model"
EINSUM = "Einsum network"
LDA = "streaming LDA"
SHRINKAGES = (1e-4, 1e-2, 0.1)
FLAGS = {
    DEFAULT: "",
    EINSUM: "--structure rat --init einsum_cluster --depth 2 --repetitions 4 --units 4 --epochs 10",
}


@dataclass(frozen=True, eq=False)
class Answers:
    """The surface that a model named in each second, before it could learn that second. -1 is no answer."""

    frozen: Ints
    adapted: Ints


@dataclass(frozen=True, eq=False)
class Trial:
    seed: int
    gardens: int
    season: Season
    answers: Mapping[str, Answers]
    transcript: Transcript  # of the default model's agent

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Every second but the two whose windows never closed: at the power cut, and at the end."""
        return self.answers[DEFAULT].adapted >= 0

    def accuracy(self, answers: Ints, chosen: NDArray[np.bool_] | bool = True) -> float:
        return float((answers == self.season.truth)[self.scored & chosen].mean())

    def errors_removed(self, name: str, chosen: NDArray[np.bool_] | bool = True) -> float:
        frozen, adapted = (self.accuracy(answers, chosen) for answers in vars(self.answers[name]).values())
        return (adapted - frozen) / (1 - frozen)


def run_trial(seed: int, gardens: int, months: int, out: Path, say: Callable[[str], object]) -> Trial:
    drives = factory_drives(seed, gardens)
    runs = factory.write_logs(drives, out / "factory")
    say(f"the factory drove through {gardens} simulated gardens, and trains on {runs}")
    folders = {name: out / name.split()[0].lower() for name in FLAGS}
    with ThreadPoolExecutor(2 * len(FLAGS)) as pool:
        bundles = {name: pool.submit(factory.train, runs, folders[name], FLAGS[name]) for name in FLAGS}
        season = first_season(seed, months)
        halves = messages(season)

        def mow(name: str) -> Transcript:
            bundle = bundles[name].result()
            state = out / f"{folders[name].name}-state"
            say(f"the {name} is trained, and the season streams to its agent")
            shutil.rmtree(state, ignore_errors=True)  # of an earlier run
            return stream(bundle, state, halves)

        streams = {name: pool.submit(mow, name) for name in FLAGS}
        spec = factory.spec_of(bundles[DEFAULT].result())
        rows = factory.window_rows(spec, season.drive)
        peer = streaming_lda(*factory.training_rows(spec, drives)[:2], rows, season)
        transcripts = {name: future.result() for name, future in streams.items()}
    answers = {name: _answers(folders[name], transcripts[name], rows) for name in FLAGS}
    return Trial(seed, gardens, season, answers | {LDA: peer}, transcripts[DEFAULT])


def _answers(bundle: Path, transcript: Transcript, rows: Floats) -> Answers:
    adapted = np.full(len(rows), -1)
    for second, reply in transcript.windows.items():
        adapted[second] = NAMES.index(reply["label"])
    return Answers(np.array([NAMES.index(name) for name in Runtime.load(bundle).predict(rows)]), adapted)


def follow(model: Runtime | StreamingLDA, rows: Floats, season: Season) -> Answers:
    """The answers of a model in this process, whose classes are the surfaces' indices."""
    frozen = model.predict_proba(rows).argmax(axis=1)
    adapted = frozen.copy()
    ends = [*(label.arrives for label in season.labels[1:]), len(rows)]
    for label, end in zip(season.labels, ends, strict=True):
        model.update(rows[label.start : label.end], np.full(label.end - label.start, label.surface))
        adapted[label.arrives : end] = model.predict_proba(rows[label.arrives : end]).argmax(axis=1)
    return Answers(frozen, adapted)


def streaming_lda(X: Floats, y: Ints, rows: Floats, season: Season) -> Answers:
    """With the shrinkage that does best in hindsight."""
    tried = [follow(StreamingLDA(shrinkage).fit(X, y), rows, season) for shrinkage in SHRINKAGES]
    return max(tried, key=lambda answers: np.sum(answers.adapted == season.truth))
