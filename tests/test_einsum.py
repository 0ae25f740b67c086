"""Einsum networks: the torch evaluator, the objectives and the export."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import reference
from edgepc.einsum.plan import make_plan
from edgepc.einsum.training import Training
from edgepc.settings import Settings
from edgepc_device.circuit import Family
from edgepc_device.schema import Feature, Schema
from edgepc_device.validation import validate

INITS = ["random", "leaf", "cluster", "einsum_cluster", "region"]
OBJECTIVES = ["em", "nll", "cross_entropy", "hybrid"]


def mixed_table(features=7, rows=90, missing=0.1, seed=0):
    """Three classes, with real, count and category features in turn."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 3
    described, columns = [], []
    for index in range(features):
        name, size = f"x{index}", 2 + index % 4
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
    plan = make_plan(schema, rows, labels, Settings(**settings))
    return Training(replace(plan, **changes or {}), rows, labels)


def train(*arguments, **settings):
    training = start(*arguments, **settings)
    list(training.epochs())
    return training


@pytest.mark.parametrize("per_class", [True, False])
@pytest.mark.parametrize("features", [1, 2, 3, 7, 11])
@pytest.mark.parametrize("init", INITS)
def test_every_shape_exports_the_function_that_torch_computes(init, features, per_class):
    schema, rows, labels = mixed_table(features, missing=0.1 * (features % 2))
    training = train(schema, rows, labels, init=init, per_class=per_class, depth=3, epochs=1)
    circuit = training.circuit()
    validate(circuit)
    expected = reference.log_likelihood(circuit, rows[:2])
    assert expected.shape == (2, 3)
    np.testing.assert_allclose(training.log_likelihood(rows[:2]), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("init", INITS)
def test_cuda_repeats_itself_and_agrees_with_the_cpu(init, objective):
    schema, rows, labels = mixed_table(rows=240)
    settings = {"init": init, "objective": objective, "batch_size": 40}
    cpu, cuda, again = (train(schema, rows, labels, device=d, **settings) for d in ("cpu", "auto", "cuda"))
    assert cuda.network.parameters.is_cuda
    np.testing.assert_array_equal(cuda.circuit().stats, again.circuit().stats)
    np.testing.assert_allclose(cuda.log_likelihood(rows), cpu.log_likelihood(rows), rtol=1e-3, atol=1e-2)
