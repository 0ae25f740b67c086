"""Awkward tables, trained as Einsum networks and evaluated as the device would."""

import numpy as np
import pandas as pd
import pytest
from einsum_cases import INITS, OBJECTIVES

from edgepc.einsum import fit_rat
from edgepc.features import describe
from edgepc.settings import Settings
from edgepc_device.engine import Engine
from edgepc_device.model import Model
from edgepc_device.vocabulary import Vocabulary

METHODS = [{"init": init} for init in INITS] + [{"objective": objective} for objective in OBJECTIVES[1:]]
every_method = pytest.mark.parametrize("settings", METHODS, ids=lambda settings: str(*settings.values()))


def fit(X, labels, leaves="auto", **settings):
    """A function from rows to log p(x, y)."""
    schema, rows = describe(X, leaves)
    circuit = fit_rat(schema, rows, labels, Settings(**{"units": 4, "random_state": 0, **settings}))
    model = Model.trained(schema, Vocabulary(range(labels.max() + 1)), circuit)
    model.validate()
    engine = Engine(model)
    return lambda X: engine.log_joint(schema.encode(X))


def blobs(rows=120, features=6, seed=0):
    labels = np.arange(rows) % 2
    return np.random.default_rng(seed).normal(size=(rows, features)) + 3 * labels[:, None], labels


def accuracy(log_joint, X, labels):
    return (log_joint(X).argmax(axis=1) == labels).mean()


@every_method
def test_constant_identical_and_empty_columns(settings):
    X, labels = blobs(features=8)
    X[:, 0], X[labels == 0, 1], X[:, 2], X[:, 7] = 5, 1, X[:, 3], np.nan
    log_joint = fit(X, labels, **settings)
    assert accuracy(log_joint, X, labels) > 0.95
    assert np.isfinite(log_joint(np.array([[6, 2, 0, 3, 0, 0, 0, 1], [1e12] * 8]))).all()


@every_method
def test_a_class_with_one_row_among_duplicates(settings):
    X, labels = blobs(rows=10)
    X, labels = np.vstack([X, *[X[:2]] * 20, np.full(6, -4)]), np.r_[labels, [0, 1] * 20, 2]
    assert accuracy(fit(X, labels, **settings), X, labels) == 1


@every_method
def test_more_features_than_rows(settings):
    log_joint = fit(*blobs(rows=8, features=50), **settings)
    assert accuracy(log_joint, *blobs(features=50, seed=1)) > 0.95


@every_method
def test_mostly_missing_rows(settings):
    X, labels = blobs(rows=600)
    X[np.random.default_rng(0).random(X.shape) < 0.95] = np.nan
    log_joint = fit(X, labels, **settings)
    assert accuracy(log_joint, *blobs(seed=1)) > 0.9
    np.testing.assert_allclose(np.exp(log_joint(np.full((1, 6), np.nan))), 0.5, rtol=1e-5)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_units_of_measurement_change_nothing(objective):
    X, labels = blobs()
    scale, offset = np.array([0.5, 1e-6] * 3), np.array([101325, 0] * 3)
    plain = fit(X, labels, objective=objective)(X)
    scaled = fit(X * scale + offset, labels, objective=objective)(X * scale + offset)
    np.testing.assert_allclose(scaled + np.log(scale).sum(), plain, rtol=1e-3, atol=0.01)


@every_method
def test_one_absurd_row_does_no_harm(settings):
    X, labels = blobs()
    X[0] = 1e12
    assert accuracy(fit(X, labels, **settings), *blobs(seed=1)) > 0.97


@pytest.mark.parametrize("leaves", ["binomial", "bernoulli", "categorical"])
def test_values_that_a_class_never_had_get_a_finite_answer(leaves):
    labels = np.arange(40) % 2
    X = np.repeat(labels[:, None], 5, axis=1).astype(np.uint8) * (1 if leaves == "bernoulli" else 9)
    log_joint = fit(X, labels, leaves)
    assert accuracy(log_joint, X, labels) == 1
    assert np.isfinite(log_joint(np.array([[1, 0, 1, 0, 1]]))).all()


def test_a_data_frame_with_text_flags_and_gaps():
    X, labels = blobs(features=1)
    surface = np.where(labels, "gravel", "lawn").astype(object)
    surface[::7] = None
    frame = pd.DataFrame({"noise": X[:, 0] - 3 * labels, "surface": surface, "wet": labels == 1})
    log_joint = fit(frame, labels)
    assert accuracy(log_joint, frame, labels) == 1
    assert log_joint(pd.DataFrame({"noise": [0.0], "surface": ["ice"], "wet": [True]})).argmax() == 1
