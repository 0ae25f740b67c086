"""A terrain that training left out: its recall after some labelled rows, and what the others lose."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np

from edgepc import CircuitClassifier
from edgepc_device import Runtime
from edgepc_device.model.circuit import Floats, Ints
from examples.benchmarks.shift_sets import read_episodes
from examples.tables import markdown

LABELS = (5, 20, 50)
RULES = ("flow", "centroid", "grow")


def leave_out(X: Floats, y: Ints, new: int, seed: int) -> list[list[tuple[float, float]]]:
    """For each rule and number of labels: the new class's recall, and the others' loss of accuracy."""
    train, stream, test = np.split(
        np.random.default_rng(seed).permutation(len(y)), [len(y) // 2, len(y) * 7 // 10]
    )
    train, stream, old, fresh = (
        train[y[train] != new],
        stream[y[stream] == new],
        test[y[test] != new],
        test[y[test] == new],
    )
    results = []
    with tempfile.TemporaryDirectory() as folder:
        CircuitClassifier(random_state=seed).fit(X[train], y[train]).export(folder)
        for rule in RULES:
            scores = []
            for count in LABELS:
                runtime = Runtime.load(folder, rule=rule)
                before = np.mean(runtime.predict(X[old]) == y[old])
                for row in stream[:count]:
                    runtime.update(X[row : row + 1], [new])
                scores.append(
                    (
                        np.mean(runtime.predict(X[fresh]) == new),
                        before - np.mean(runtime.predict(X[old]) == y[old]),
                    )
                )
            results.append(scores)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds shift/")
    episode = read_episodes(parser.parse_args().data, "terrain")[0]
    X, y = map(np.concatenate, zip(*vars(episode).values(), strict=True))
    means = 100 * np.mean(
        [leave_out(X, y, new, seed) for new in np.unique(y).tolist() for seed in range(3)], axis=0
    )
    table = [
        {"rule": rule}
        | {
            f"{count} labels: recall, points lost": f"{recall:.1f}%, {loss:.1f}"
            for count, (recall, loss) in zip(LABELS, scores, strict=True)
        }
        for rule, scores in zip(RULES, means, strict=True)
    ]
    print(markdown(table))


if __name__ == "__main__":
    main()
