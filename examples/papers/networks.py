"""Einsum networks as the thesis trains and scores them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from edgepc.einsum import Training, make_plan
from edgepc.fitting import TrainingSet
from edgepc.settings import Settings
from edgepc_device.circuit import Family, Floats
from edgepc_device.schema import Feature, Schema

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
