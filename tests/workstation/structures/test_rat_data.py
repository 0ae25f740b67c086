"""Awkward tables, given to the estimators with structure rat."""

import numpy as np
import pandas as pd
import pytest

from edgepc import CircuitClassifier, CircuitDensity
from support.rat_cases import INITS, OBJECTIVES

METHODS = [{"init": init} for init in INITS] + [{"objective": objective} for objective in OBJECTIVES[1:]]
every_method = pytest.mark.parametrize("settings", METHODS, ids=lambda settings: str(*settings.values()))


def fit(X, labels, **settings):
    return CircuitClassifier(structure="rat", units=4, random_state=0, **settings).fit(X, labels)


def blobs(rows=120, features=6, seed=0):
    labels = np.arange(rows) % 2
    return np.random.default_rng(seed).normal(size=(rows, features)) + 3 * labels[:, None], labels


@every_method
def test_constant_identical_and_empty_columns(settings):
    X, labels = blobs(features=8)
    X[:, 0], X[labels == 0, 1], X[:, 2], X[:, 7] = 5, 1, X[:, 3], np.nan
    model = fit(X, labels, **settings)
    assert model.score(X, labels) > 0.95
    assert np.isfinite(model.score_samples(np.array([[6, 2, 0, 3, 0, 0, 0, 1], [1e12] * 8]))).all()


@every_method
def test_a_class_with_one_row_among_duplicates(settings):
    X, labels = blobs(rows=10)
    X = np.vstack([X, *[X[:2]] * 20, np.full(6, -4)])
    labels = np.r_[labels, [0, 1] * 20, 2]
    assert fit(X, labels, **settings).score(X, labels) == 1


@every_method
def test_more_features_than_rows(settings):
    model = fit(*blobs(rows=8, features=50), **settings)
    assert model.score(*blobs(features=50, seed=1)) > 0.95


@every_method
def test_mostly_missing_rows(settings):
    X, labels = blobs(rows=600)
    X[np.random.default_rng(0).random(X.shape) < 0.95] = np.nan
    model = fit(X, labels, **settings)
    assert model.score(*blobs(seed=1)) > 0.9
    np.testing.assert_allclose(model.predict_proba([[None] * 6]), 0.5, rtol=1e-5)
    np.testing.assert_allclose(model.score_samples([[None] * 6]), 0, atol=1e-5)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_units_of_measurement_change_nothing(objective):
    X, labels = blobs()
    scale = np.array([0.5, 1e-6] * 3)
    offset = np.array([101325, 0] * 3)
    plain = fit(X, labels, objective=objective).score_samples(X)
    scaled = fit(X * scale + offset, labels, objective=objective).score_samples(X * scale + offset)
    np.testing.assert_allclose(scaled + np.log(scale).sum(), plain, rtol=1e-3, atol=0.01)


@every_method
def test_one_absurd_row_does_no_harm(settings):
    X, labels = blobs()
    X[0] = 1e12
    assert fit(X, labels, **settings).score(*blobs(seed=1)) > 0.97


@pytest.mark.parametrize("leaves", ["binomial", "bernoulli", "categorical"])
def test_values_that_a_class_never_had_get_a_finite_answer(leaves):
    labels = np.arange(40) % 2
    X = np.repeat(labels[:, None], 5, axis=1).astype(np.uint8) * (1 if leaves == "bernoulli" else 9)
    model = fit(X, labels, leaves=leaves)
    assert model.score(X, labels) == 1
    assert np.isfinite(model.score_samples(np.array([[1, 0, 1, 0, 1]]))).all()


def test_a_data_frame_with_text_flags_and_gaps():
    X, labels = blobs(features=1)
    surface = np.where(labels, "gravel", "lawn").astype(object)
    surface[::7] = None
    frame = pd.DataFrame({"noise": X[:, 0] - 3 * labels, "surface": surface, "wet": labels == 1})
    model = fit(frame, labels)
    assert model.score(frame, labels) == 1
    assert model.predict(pd.DataFrame({"noise": [0.0], "surface": ["ice"], "wet": [True]})) == [1]


@pytest.mark.parametrize("objective", ["em", "nll"])
@pytest.mark.parametrize("features", [1, 2])
def test_a_density_integrates_to_one_and_finds_two_modes(features, objective):
    X = 10 + 2 * blobs(rows=400, features=features)[0] + 6 * (np.arange(400) % 2)[:, None]
    model = CircuitDensity(structure="rat", objective=objective, units=4, random_state=0).fit(X)
    axis = np.arange(-30, 60, 0.5)
    grid = np.stack(np.meshgrid(*[axis] * features), -1).reshape(-1, features)
    assert np.exp(model.score_samples(grid)).sum() * 0.5**features == pytest.approx(1, abs=0.02)
    low, between, high = model.score_samples(np.repeat([[10], [16], [22]], features, axis=1))
    assert min(low, high) > between + 1
