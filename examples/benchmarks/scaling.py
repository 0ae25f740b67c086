"""How the default model's time and memory grow with the rows, features and classes, on simulated tables."""

from __future__ import annotations

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from edgepc import CircuitClassifier
from edgepc_device import Runtime
from examples.benchmarks.timing import race
from examples.tables import markdown

# (rows, features, classes). The second of each pair has ten times as much of one thing.
PAIRS = {
    "rows": [(20_000, 30, 5), (200_000, 30, 5)],
    "features": [(2_000, 200, 5), (2_000, 2_000, 5)],
    "classes, and their rows": [(2_000, 30, 5), (20_000, 30, 50)],
}


def measure(rows: int, features: int, classes: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    y = np.arange(rows + 500) % classes
    X = rng.normal(0, 3 / features**0.5, (classes, features))[y] + rng.normal(size=(len(y), features))
    X += rng.normal(size=(len(y), 5)) @ rng.normal(0, 0.5, (5, features))
    model = CircuitClassifier(random_state=0)
    tracemalloc.start()  # It slows Python down, so the time comes from a second run.
    model.fit(X[:rows], y[:rows])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    begun = time.perf_counter()
    model.fit(X[:rows], y[:rows])
    seconds = time.perf_counter() - begun
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder)
        runtime, size = Runtime.load(folder), Path(folder, "table.safetensors").stat().st_size
    return {
        "training, s": seconds,
        "training's peak, MB": peak / 1e6,
        "table, MB": size / 1e6,
        "one row, µs": race(lambda: runtime.predict_proba(X[:1]))[0] * 1e6,
        "accuracy": float(np.mean(runtime.predict(X[rows:]) == y[rows:])),
    }


def main() -> None:
    table: list[dict[str, object]] = []
    with threadpool_limits(1):
        measure(1000, 4, 2)  # loads the kernels
        for name, sizes in PAIRS.items():
            small, large = (measure(*size) for size in sizes)
            for size, result in zip(sizes, (small, large), strict=True):
                table.append({"rows, features, classes": ", ".join(map(str, size)), **result})
            ratios = {key: f"{large[key] / small[key]:.1f} times" for key in small if key != "accuracy"}
            table.append({"rows, features, classes": f"**ten times the {name}**", **ratios})
    print(markdown(table))


if __name__ == "__main__":
    main()
