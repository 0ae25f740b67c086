"""Einsum networks as the thesis trains and scores them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.special import logsumexp

from edgepc.structures.rat.plan import make_plan
from edgepc.structures.rat.training import Training
from edgepc.training.fitting import TrainingSet
from edgepc.training.settings import Settings
from edgepc_device.model.circuit import Family, Floats
from edgepc_device.model.model import Model
from edgepc_device.model.schema import Feature, Schema
from edgepc_device.model.vocabulary import Vocabulary
from examples.datasets import load_images
from examples.papers.common import Run

THESIS = Settings(
    structure="rat",
    leaves="binomial",
    init="random",
    objective="nll",
    depth=3,
    repetitions=2,
    units=10,
    epochs=10,
    batch_size=100,
    learning_rate=0.2,
    validation=0,
    random_state=0,
)


class Score(NamedTuple):
    log_likelihood: float  # the mean of log p(x)
    accuracy: float  # in percent


def pixels(x: NDArray[np.uint8], y: NDArray[np.int64]) -> TrainingSet:
    features = [Feature(f"x{index}", Family.COUNT, trials=255) for index in range(x.shape[1])]
    return TrainingSet(Schema(features, named=False), x, y)


def initialised(data: TrainingSet, **changes: Any) -> Training:
    """With plain SGD and no dropout. A standard network that is trained by `nll` never sees a label."""
    settings = replace(THESIS, **changes)
    labelled = settings.per_class or settings.objective != "nll"
    plan = replace(make_plan(data, settings), optimiser="sgd", dropout=0, temperature=1, labelled=labelled)
    return Training(plan, data)


def trained(data: TrainingSet, **changes: Any) -> Training:
    training = initialised(data, **changes)
    for _ in training.epochs():
        pass
    return training


def score(training: Training, test: TrainingSet) -> Score:
    by_class: Floats = training.log_likelihood(test.rows)
    mixed = logsumexp(by_class, axis=1, b=1 / by_class.shape[1])
    return Score(float(mixed.mean()), 100 * float(np.mean(by_class.argmax(axis=1) == test.labels)))


def load(name: str, run: Run, rows: int) -> tuple[TrainingSet, TrainingSet]:
    """The first training rows of an image set, and all its test rows."""
    images = load_images(name, run.data)
    return pixels(images.x_train[:rows], images.y_train[:rows]), pixels(images.x_test, images.y_test)


def image_sets(run: Run, others: Sequence[str], rows: int) -> dict[str, tuple[TrainingSet, TrainingSet]]:
    """MNIST, with `rows` rows and 2,000 test rows. In a full run, 50,000 rows of every set that is found."""
    if not run.full:
        train, test = load("mnist", run, rows)
        return {"mnist": (train, test.subset(np.arange(len(test.rows)) < 2000))}
    found = {"mnist": load("mnist", run, 50_000)}
    for name in others:
        try:
            found[name] = load(name, run, 50_000)
        except SystemExit as absent:
            print(f"leaving out {name}: {absent}", file=sys.stderr)
    return found


def columns(result: Score) -> dict[str, object]:
    return {"log-likelihood": f"{result.log_likelihood:,.0f}", "accuracy, %": result.accuracy}


def draw(pair: Sequence[Axes], x: Sequence[float], scores: Sequence[Score], label: str, along: str) -> None:
    """One line in each of two plots: log-likelihood and accuracy."""
    for axes, values, name in zip(
        pair, zip(*scores, strict=True), ("log-likelihood", "accuracy, %"), strict=True
    ):
        axes.plot(x, values, marker=".", label=label)
        axes.set(xlabel=along, ylabel=f"test {name}")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    pair[0].legend(fontsize="small")


def model_of(training: Training, data: TrainingSet) -> Model:
    """The network as the runtime takes it. As in the thesis, it is not calibrated."""
    return Model.trained(data.schema, Vocabulary(np.unique(data.labels)), training.circuit())
