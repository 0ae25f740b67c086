"""The thesis's Online Adaptation of LearnSPN, with Gaussian leaves and balanced classes, beside other rules.

The sets are Spoken Arabic Digit (Bedda and Hammami), Tamilnadu (Kalyani) and Skin (Bhatt and Dhall).
Without --full, only the smallest size of each runs.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepc import CircuitClassifier
from edgepc.estimators import fitted_model
from edgepc_device import Runtime
from edgepc_device.learning.learner import Learner
from examples.papers.common import Run, panels
from examples.papers.learnspn_data import load

RULES = ("centroid", "flow", "grow")
STEPS = 5
TEST_ROWS = 10_000
# The rows to train on, and those to adapt with.
SIZES = {
    "spoken_arabic": ((1000, 30_000, 120_000), 1000),
    "tamilnadu": ((1000, 10_000), 2000),
    "skin": ((1000, 30_000), 200),
}

Table = tuple[NDArray[Any], NDArray[Any]]


def balanced(x: NDArray[Any], y: NDArray[Any]) -> Table:
    """Shuffled rows in which the classes take turns, for as long as the smallest lasts."""
    rng = np.random.default_rng(0)
    labels = np.unique(y)
    members = [rng.permutation(np.flatnonzero(y == label)) for label in labels]
    order = np.column_stack([rows[: min(map(len, members))] for rows in members]).ravel()
    return x[order].astype(np.float64), y[order]


def split(run: Run, name: str) -> tuple[Table, Table]:
    """Rows to learn from, and rows to test on."""
    if name == "spoken_arabic":
        x, y, x_test, y_test = load(run, f"{name}.npz", "x_train y_train x_test y_test")
        return balanced(x, y), (x_test.astype(np.float64), y_test)
    x, y = balanced(*load(run, f"{name}.npz", "x y"))
    return (x[:-TEST_ROWS], y[:-TEST_ROWS]), (x[-TEST_ROWS:], y[-TEST_ROWS:])


def curves(pool: Table, test: Table, trained: int, added: int) -> dict[str, list[float]]:
    """Each rule's accuracy in percent, before the added rows and after each step through them."""
    x, y = pool
    result = {}
    # No EM: the thesis adapts the circuit as LearnSPN's clusterings left it.
    estimator = CircuitClassifier(structure="learnspn", leaves="gaussian", epochs=0, random_state=0)
    model = fitted_model(estimator.fit(x[:trained], y[:trained]))
    for rule in RULES:
        runtime = Runtime(Learner(model, rule))
        scores = [100 * estimator.score(*test)]
        for rows in np.array_split(trained + np.arange(added), STEPS):
            runtime.update(x[rows], y[rows])
            scores.append(100 * float(np.mean(runtime.predict(test[0]) == test[1])))
        result[rule] = scores
    return result


def main() -> None:
    run = Run.from_arguments("learnspn_adaptation", __doc__)
    results = {}
    for name, (sizes, added) in SIZES.items():
        pool, test = split(run, name)
        for trained in sizes if run.full else sizes[:1]:
            results[name, trained, added] = curves(pool, test, trained, added)
    run.report(
        [
            {"set": name, "rows": f"{trained:,} + {added:,}", "frozen": scores[RULES[0]][0]}
            | {rule: scores[rule][-1] for rule in RULES}
            for (name, trained, added), scores in results.items()
        ]
    )
    figure, grid = panels(len(SIZES) if run.full else 1, len(SIZES))
    for (name, trained, added), scores in results.items():
        axes = grid[SIZES[name][0].index(trained)][list(SIZES).index(name)]
        for rule in RULES:
            axes.plot(np.linspace(0, added, STEPS + 1), scores[rule], label=rule)
        axes.set(title=f"{name}, {trained:,} rows", xlabel="added rows", ylabel="accuracy, %")
    for axes in figure.axes:
        axes.set_visible(axes.has_data())
    grid[0][0].legend()
    run.save(figure)


if __name__ == "__main__":
    main()
