"""Small tables and training runs for the tests of Einsum networks."""

from dataclasses import replace

import numpy as np

from edgepc.structures.rat.plan import make_plan
from edgepc.structures.rat.training import Training
from edgepc.training.fitting import TrainingSet
from edgepc.training.settings import Settings
from edgepc_device.model.circuit import Family
from edgepc_device.model.schema import Feature, Schema

INITS = ["random", "leaf", "cluster", "einsum_cluster", "region"]
OBJECTIVES = ["em", "nll", "cross_entropy", "hybrid"]


def mixed_table(features=7, rows=90, missing=0.1, seed=0):
    """Three classes, with real, count and category features in turn."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 3
    described = []
    columns = []
    for index in range(features):
        name = f"x{index}"
        size = 2 + index % 4
        if index % 3 == 0:
            described.append(Feature(name))
            columns.append(5 + 3 * (labels + rng.normal(0, 0.5, rows)))
        elif index % 3 == 1:
            described.append(Feature(name, Family.COUNT, trials=size))
            columns.append(rng.binomial(size, 0.1 + 0.4 * labels))
        else:
            described.append(Feature(name, Family.CATEGORY, categories=tuple(range(size))))
            columns.append((labels + (rng.random(rows) < 0.2)) % size)
    table = np.array(columns, float).T
    table[rng.random(table.shape) < missing] = np.nan
    return Schema(described, named=False), table, labels


def start(schema, rows, labels, changes=None, **settings):
    settings = {"units": 3, "repetitions": 2, "epochs": 2, "random_state": 0, "device": "cpu", **settings}
    data = TrainingSet(schema, rows, labels)
    return Training(replace(make_plan(data, Settings(**settings)), **changes or {}), data)


def train(*arguments, **settings):
    training = start(*arguments, **settings)
    list(training.epochs())
    return training
