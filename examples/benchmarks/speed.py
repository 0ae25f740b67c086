"""Prediction and learning through the public API, beside ONNX Runtime and River, on one thread."""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification

from edgepc import CircuitClassifier
from edgepc_device import Runtime
from edgepc_device.model.circuit import Floats, Kind
from edgepc_device.storage.bundle import read_bundle
from examples.benchmarks.limits import bytes_per_second, multiply_adds_per_second
from examples.benchmarks.peers import AdaptiveForest, as_dict
from examples.benchmarks.shift_sets import read_episodes
from examples.benchmarks.timing import duration, onnx_session, race
from examples.tables import markdown

BATCH = 1000
Row = dict[str, object]


def one_by_one(rows: Any) -> Iterator[Any]:
    """An endless stream of different rows, so that no branch predictor learns one by heart."""
    return itertools.cycle([rows[index : index + 1] for index in range(len(rows))])


def compare(
    work: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]
) -> tuple[Row, float]:
    mine, other = race(ours, theirs)
    return {
        "work": work,
        "edgepc": duration(mine),
        "against": peer,
        "its time": duration(other),
        "times as fast": other / mine,
    }, mine


def against_onnx(name: str, bundle: Path, runtime: Runtime, rows: Floats) -> tuple[list[Row], Row]:
    """The races for one row and for a batch, and how near each comes to the machine's limits."""
    session, rows = onnx_session(bundle), np.ascontiguousarray(rows[:BATCH], np.float64)
    singles = rows.astype(np.float32)

    def theirs(x: Any) -> Any:
        return session.run(["proba"], {"x": x})[0]

    np.testing.assert_allclose(runtime.predict_proba(rows), theirs(singles), atol=1e-2)
    mine, other = one_by_one(rows), one_by_one(singles)
    single, row_seconds = compare(
        f"one row, {name}",
        lambda: runtime.predict_proba(next(mine)),
        "ONNX Runtime",
        lambda: theirs(next(other)),
    )
    batch, batch_seconds = compare(
        f"{BATCH:,} rows, {name}",
        partial(runtime.predict_proba, rows),
        "ONNX Runtime",
        partial(theirs, singles),
    )
    work = multiply_adds(bundle)
    limits: Row = {
        "model": name,
        "table, KB": round((bundle / "table.safetensors").stat().st_size / 1024),
        "multiply-adds a row": work,
        "one row: time to read the parameters": duration(reading := 4 * work / bytes_per_second(4 * work)),
        "share of the call": f"{reading / row_seconds:.0%}",
        "batch: share of peak arithmetic": f"{BATCH * work / multiply_adds_per_second() / batch_seconds:.0%}",
    }
    return [single, batch], limits


def multiply_adds(bundle: Path) -> int:
    """The fewest that one row needs, which is also the number of parameters that it must read."""
    total = 0
    for branch in read_bundle(bundle).model.branches:
        circuit = branch.circuit
        share = np.select([circuit.kind == Kind.GAUSSIAN, circuit.kind == Kind.BINOMIAL], [2 / 3, 1 / 2], 1)
        total += int((share * circuit.unit_stats) @ circuit.width)
    return total


def terrain(data: Path, folder: Path) -> tuple[list[Row], list[Row]]:
    episode = read_episodes(data, "terrain")[0]
    model, (rows, labels) = CircuitClassifier(random_state=0).fit(*episode.train), episode.test
    model.export(folder / "fresh")
    races, fresh = against_onnx("terrain, fresh", folder / "fresh", Runtime.load(folder / "fresh"), rows)
    model.partial_fit(*episode.stream).export(folder / "adapted")
    runtime = Runtime.load(folder / "fresh")
    runtime.update(*episode.stream)
    more, adapted = against_onnx("terrain, adapted", folder / "adapted", runtime, rows)
    races += more

    whole = one_by_one(rows)
    for count in (1, 3):  # A dead IMU axis takes its level, spread and roughness with it.
        dead = one_by_one(np.where(np.isin(np.arange(rows.shape[1]), [3, 9, 15][:count]), np.nan, rows))
        work = f"one row with {count} dead feature{'s' * (count > 1)}"
        races.append(
            compare(
                work,
                partial(predict_next, runtime, dead),
                "a complete row",
                partial(predict_next, runtime, whole),
            )[0]
        )

    order = np.random.default_rng(0).permutation(len(rows))
    stream = itertools.cycle([(rows[index : index + 1], [int(labels[index])]) for index in order])
    forest = AdaptiveForest().forest
    for row, label in itertools.chain(zip(*episode.train, strict=True), zip(*episode.stream, strict=True)):
        forest.learn_one(as_dict(row), int(label))
    as_dicts = itertools.cycle([(as_dict(rows[index]), int(labels[index])) for index in order])

    def predict_and_learn() -> None:
        row, label = next(stream)
        runtime.predict_proba(row)
        runtime.update(row, label)

    def river() -> None:
        row, label = next(as_dicts)
        forest.predict_proba_one(row)
        forest.learn_one(row, label)

    races.append(compare("predict and learn one row", predict_and_learn, "River's ARFClassifier", river)[0])
    races.append(
        compare(
            "learn one row",
            lambda: runtime.update(*next(stream)),
            "our prediction",
            partial(predict_next, runtime, whole),
        )[0]
    )
    return races, [fresh, adapted]


def predict_next(runtime: Runtime, rows: Iterator[Floats]) -> Floats:
    return runtime.predict_proba(next(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with shift/ and mnist.npz")
    data = parser.parse_args().data
    mnist = np.load(data / "mnist.npz")
    networks: dict[str, tuple[Any, dict[str, Any]]] = {
        "small RAT": (
            make_classification(3000, 32, n_informative=16, n_classes=5, random_state=0),
            {"depth": 2, "repetitions": 4, "units": 8},
        ),
        "MNIST RAT": (
            (mnist["x_train"][:3000].reshape(3000, -1), mnist["y_train"][:3000]),
            {"depth": 3, "repetitions": 10, "units": 10, "leaves": "binomial"},
        ),
    }
    with tempfile.TemporaryDirectory() as scratch:
        races, limits = terrain(data, Path(scratch))
        for name, ((X, y), settings) in networks.items():
            model = CircuitClassifier(structure="rat", init="region", epochs=1, random_state=0, **settings)
            model.fit(X[BATCH:], y[BATCH:]).export(bundle := Path(scratch, name))
            more, limit = against_onnx(name, bundle, Runtime.load(bundle), X)
            races, limits = races + more, [*limits, limit]
    print(markdown(races), markdown(limits), sep="\n")
    print(f"Peak: {multiply_adds_per_second() / 1e9:.0f} billion float32 multiply-adds a second.")


if __name__ == "__main__":
    main()
