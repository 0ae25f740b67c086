"""Accuracy and calibration after a shift, beside the online peers. River takes most of the time."""

from __future__ import annotations

import argparse
import copy
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from edgepc import CircuitClassifier
from edgepc.progress import progress
from edgepc.report import metrics
from edgepc_device import Runtime
from edgepc_device.model.circuit import Floats, Ints
from examples.benchmarks import peers
from examples.benchmarks.shift_report import CURVE, Results, report
from examples.benchmarks.shift_sets import SETS, Episode, Table, read_episodes


class Edgepc:
    """The defaults, exported and adapted through `Runtime.update`."""

    def fit(self, X: Floats, y: Ints) -> Self:
        with tempfile.TemporaryDirectory() as folder:
            CircuitClassifier(random_state=0).fit(X, y).export(folder)
            self._runtime = Runtime.load(folder)
        return self

    def update(self, X: Floats, y: Ints) -> None:
        self._runtime.update(X, y)

    def predict_proba(self, X: Floats) -> Floats:
        return self._runtime.predict_proba(X)


# A peer gets the best of its settings on each set. edgepc has none to choose from.
METHODS: dict[str, list[Callable[[], Any]]] = {
    "edgepc": [Edgepc],
    "streaming LDA": [partial(peers.StreamingLDA, shrinkage) for shrinkage in (1e-4, 1e-2, 0.1, 0.5)],
    "nearest neighbours": [
        partial(peers.Neighbours, *given) for given in product((1, 3, 5, 15), (False, True))
    ],
    "naive Bayes": [partial(peers.NaiveBayes, smoothing) for smoothing in (1e-4, 1e-2, 0.3)],
    "MLP with SGD": [partial(peers.Network, *given) for given in product((1e-4, 1e-3, 1e-2), (False, True))],
    "River ARF": [partial(peers.AdaptiveForest, detect_drift) for detect_drift in (True, False)],
    "refitted forest": [peers.RefittedForest],
}
SLOW = ("River ARF", "refitted forest")  # These are tuned on the first episode only.
SOFTENINGS = [
    (power, floor) for power in np.geomspace(1 / 32, 4, 15) for floor in np.geomspace(1e-12, 0.1, 23)
]


def adapted(model: Any, stream: Table) -> Any:
    model = copy.deepcopy(model)
    model.update(*stream)
    return model


def soften(proba: Floats, power: float, floor: float) -> Floats:
    raised = (proba + floor) ** power
    return raised / raised.sum(axis=1, keepdims=True)


def tune(
    candidates: list[Callable[[], Any]], episodes: list[Episode]
) -> tuple[Callable[[], Any], tuple[float, float]]:
    """A peer's setting and calibration, from a third of each stream. Stretches of one label stay together."""
    answers = defaultdict(list)
    labels = []
    for episode in episodes:
        X, y = episode.stream
        held = np.cumsum(np.diff(y, prepend=y[0]) != 0) % 3 == 2
        labels.append(y[held])
        for make in candidates:
            answers[make].append(
                adapted(make().fit(*episode.train), (X[~held], y[~held])).predict_proba(X[held])
            )
    truth = np.concatenate(labels)
    best = max(candidates, key=lambda make: metrics.accuracy(truth, np.vstack(answers[make])))
    proba = np.vstack(answers[best])
    return best, min(SOFTENINGS, key=lambda pair: metrics.log_loss(truth, soften(proba, *pair)))


def score(model: Any, episode: Episode, softening: tuple[float, float], seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    X, y = episode.stream
    test, truth = episode.test
    scores = {}

    def measure(stage: str, model: Any) -> None:
        proba = soften(model.predict_proba(test), *softening)
        scores[f"{stage} accuracy"] = metrics.accuracy(truth, proba)
        scores[f"{stage} log loss"] = metrics.log_loss(truth, proba)
        scores[f"{stage} calibration error"] = metrics.expected_calibration_error(truth, proba)
        scores[f"{stage} home"] = metrics.accuracy(episode.home[1], model.predict_proba(episode.home[0]))

    measure("frozen", model)
    learning = copy.deepcopy(model)
    ends = [round(share * len(y)) for share in CURVE]
    for share, first, end in zip(CURVE[1:], ends, ends[1:], strict=False):
        learning.update(X[first:end], y[first:end])
        if share < 1:
            scores[f"accuracy at {share}"] = metrics.accuracy(truth, learning.predict_proba(test))
    measure("adapted", learning)
    classes = episode.train[1].max() + 1
    for percent in (10, 30):
        wrong = np.where(
            rng.random(len(y)) < percent / 100, (y + rng.integers(1, classes, len(y))) % classes, y
        )
        scores[f"{percent}% wrong"] = metrics.accuracy(truth, adapted(model, (X, wrong)).predict_proba(test))
    stream, probe = (np.where(rng.random(rows.shape) < 0.3, np.nan, rows) for rows in (X, test))
    scores["30% missing"] = metrics.accuracy(truth, adapted(model, (stream, y)).predict_proba(probe))
    return scores


def run(method: str, episodes: list[Episode]) -> dict[str, float]:
    tuning = episodes[:1] if method in SLOW else episodes
    make, softening = (Edgepc, (1.0, 0.0)) if method == "edgepc" else tune(METHODS[method], tuning)
    scores = defaultdict(list)
    for seed, episode in enumerate(episodes):
        for name, value in score(make().fit(*episode.train), episode, softening, seed).items():
            scores[name].append(value)
    labels = float(np.mean([len(episode.stream[1]) for episode in episodes]))
    return {"labels": labels} | {name: float(np.mean(values)) for name, values in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds shift/")
    parser.add_argument("--out", type=Path, default=Path("out/shift"), help="default: %(default)s")
    parser.add_argument(
        "--only", nargs="+", choices=METHODS, help="run these, and reuse the others' results in --out"
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    sets = {name: read_episodes(arguments.data, name) for name in SETS}
    with threadpool_limits(1):
        for method in arguments.only or METHODS:
            scores = {name: run(method, sets[name]) for name in progress(SETS, method)}
            (arguments.out / f"{method}.json").write_text(json.dumps(scores, indent=1))
    files = {method: arguments.out / f"{method}.json" for method in METHODS}
    results: Results = {
        method: json.loads(file.read_text()) for method, file in files.items() if file.exists()
    }
    report(results, arguments.out / "shift.png")


if __name__ == "__main__":
    main()
