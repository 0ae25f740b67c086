"""Memory and time of the rule `grow`, over a simulated stream that never repeats, learned row by row.

python -m examples.benchmarks.growth [--rows N] [--budget BYTES]
"""

from __future__ import annotations

import argparse
import time

import numpy as np
import psutil

from edgepc import CircuitDensity
from edgepc.estimators import fitted_model
from edgepc_device import Runtime
from edgepc_device.circuit import Floats
from edgepc_device.learner import Learner
from edgepc_device.learnspn.budget import size_in_bytes
from edgepc_device.learnspn.tree import unpack

FEATURES, COMPONENTS = 12, 3
REGIME_ROWS, TEST_ROWS = 2500, 200
STRETCHES = 5


def regime(rng: np.random.Generator, rows: int) -> Floats:
    """Rows from a new mixture of correlated sensors, of which the last two are switches."""
    centres, mixing = rng.normal(0, 3, (COMPONENTS, FEATURES)), rng.normal(0, 0.3, (FEATURES, FEATURES))
    values = centres[rng.integers(COMPONENTS, size=rows)] + rng.normal(size=(rows, FEATURES)) @ mixing
    values[:, -2:] = values[:, -2:] > 0
    return values


def stretch(runtimes: dict[str, Runtime], rng: np.random.Generator, regimes: int) -> list[str]:
    """The cells for the times of `grow`, and for each rule's log-likelihood at the end of a regime."""
    seconds = np.empty((len(runtimes), regimes, REGIME_ROWS))
    scores = np.empty((len(runtimes), regimes))
    for number in range(regimes):
        rows = regime(rng, REGIME_ROWS + TEST_ROWS)
        for which, runtime in enumerate(runtimes.values()):
            times = seconds[which, number]
            for row in range(REGIME_ROWS):
                start = time.perf_counter()
                runtime.update(rows[row : row + 1])
                times[row] = time.perf_counter() - start
            scores[which, number] = runtime.score_samples(rows[REGIME_ROWS:]).mean()
    grow, flow = seconds
    cells = [1e6 * np.median(grow), 1e6 * grow.mean(), grow.mean() / flow.mean(), 1e3 * grow.max()]
    return [f"{cell:.1f}" for cell in (*cells, *scores.mean(axis=1))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--budget", type=int, default=32_768)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    rows = np.concatenate([regime(rng, 500) for _ in range(2)])
    model = fitted_model(CircuitDensity(structure="learnspn", random_state=0).fit(rows))
    grow = Learner(model, "grow", budget=arguments.budget)
    runtimes = {"grow": Runtime(grow), "flow": Runtime(Learner(model, "flow"))}
    for runtime in runtimes.values():  # This compiles the kernels.
        runtime.update(regime(rng, 500))
    columns = ["rows", "blocks", "circuit, kB", "process, MB", "median, µs", "mean, µs", "mean / flow's"]
    columns += ["slowest, ms", "log-likelihood", "flow's"]
    print("|", " | ".join(columns), "|\n|" + " --- |" * len(columns))
    regimes = max(1, arguments.rows // STRETCHES // REGIME_ROWS)
    for number in range(1, STRETCHES + 1):
        cells, circuit = stretch(runtimes, rng, regimes), grow.rule.circuit
        memory = size_in_bytes(unpack(circuit)) / 1e3, psutil.Process().memory_info().rss / 1e6
        sizes = [
            f"{number * regimes * REGIME_ROWS:,}",
            str(len(circuit)),
            *(f"{size:.1f}" for size in memory),
        ]
        print("|", " | ".join(sizes + cells), "|", flush=True)


if __name__ == "__main__":
    main()
