"""The queries as users call them: on estimators and runtimes, with arrays and data frames."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError

from edgepc import CircuitClassifier, CircuitDensity
from edgepc_device import Runtime
from support.sensors import sensor_table


def table(rows=300, seed=0):
    X, y = sensor_table(rows, seed=seed)
    extra = {"pressure": 101325 + X.ax / 4, "side": np.where(X.ay > 0, "left", "right"), "wet": X.az > 0}
    return X.assign(**extra, gear=pd.Categorical(np.where(X.gyro > 0, 10, 20))), y


@pytest.fixture(scope="module")
def model():
    return CircuitClassifier(random_state=0).fit(*table())


@pytest.mark.parametrize(
    "settings",
    [{}, {"leaves": "gaussian"}, {"structure": "learnspn"}, {"structure": "rat", "units": 6, "epochs": 2}],
    ids=str,
)
@pytest.mark.parametrize("estimator", [CircuitClassifier, CircuitDensity])
def test_every_structure_fills_gaps_better_than_the_mean_and_agrees_with_its_runtime(
    estimator, settings, tmp_path
):
    fitted = estimator(random_state=0, **settings).fit(*table())
    if settings.get("structure") != "learnspn":  # `grow` holds rows back, and an export learns those too
        fitted.partial_fit(*table(30, seed=2))
    fitted.export(tmp_path / "bundle")
    runtime = Runtime.load(tmp_path / "bundle")
    truth = table(60, seed=1)[0]
    X = truth.assign(ax=np.nan, side=None)
    for query in ("complete", "impute"):
        filled = getattr(fitted, query)(X)
        assert np.mean((filled.ax - truth.ax) ** 2) < truth.ax.var(ddof=0)
        assert (filled.side == truth.side).mean() > 0.7
        assert_allclose(getattr(runtime, query)(X)[:, 0].astype(float), filled.ax, atol=1e-3)
    drawn = fitted.sample(2000, random_state=0)
    assert abs(drawn.pressure.median() - truth.pressure.median()) < truth.pressure.std()


def test_a_frame_comes_back_with_its_index_columns_and_types(model):
    types = {"ax": "float32", "speed": "Int16", "wet": "boolean", "side": "category"}
    X = table(20, seed=1)[0].round({"speed": 0}).astype(types).iloc[:, ::-1].assign(note="kept")
    X.index = list("abcdefghijklmnopqrst")
    gaps = np.random.default_rng(0).random(X.shape) < 0.3
    gaps[:, -1] = False
    given = X.mask(gaps)
    before = given.copy()
    for filled in (model.impute(given), model.complete(given), model.sample(X=given)):
        assert filled.notna().all(axis=None)
        assert_frame_equal(filled.mask(gaps), given)
    assert_frame_equal(given, before)
    assert list(model.sample(2, given[:2]).index) == list("aabb")


def test_empty_columns_and_unknown_categories_are_filled_with_values_of_the_feature(model):
    X = table(3)[0].assign(ax=None, side=np.nan, wet=[True, None, False], gear=[10, 30, 20])
    filled = model.impute(X)
    assert filled.ax.dtype == float
    assert set(filled.side) <= {"left", "right"} and set(filled.gear) <= {10, 20}
    assert set(map(type, filled.wet)) == {bool}
    assert model.impute(X[:0]).shape == (0, X.shape[1])


def test_arrays_hold_categories_as_their_values():
    X = np.random.default_rng(0).choice([5, 7], (50, 2))
    fitted = CircuitDensity(leaves="categorical").fit(X)
    filled = fitted.impute([[5, None]])
    assert filled.dtype == float and filled[0, 0] == 5 and filled[0, 1] in (5, 7)
    assert set(fitted.sample(99, random_state=0).flat) == {5, 7}


def test_samples_of_a_class_are_seeded_and_can_be_classified(model):
    drawn = model.sample(200, y="Gravel", random_state=3)
    assert_frame_equal(drawn, model.sample(200, y="gravel", random_state=3))
    assert not drawn.equals(model.sample(200, y="gravel"))
    assert (model.predict(drawn) == "gravel").mean() > 0.9


def test_a_query_is_names_or_booleans_that_follow_the_columns(model):
    X = table(5)[0].iloc[:, ::-1].assign(note="extra")
    expected = model.score_samples(X) - model.score_samples(X.assign(ax=np.nan, side=None))
    flags = X.columns.isin(["ax", "side"])
    frame = pd.DataFrame(np.tile(flags, (5, 1)), columns=X.columns).sort_index(axis=1)
    for query in (["ax", "side"], {"ax", "side"}, flags, flags.tolist(), np.tile(flags, (5, 1)), frame):
        assert_allclose(model.score_conditional(X, query), expected, atol=1e-9)
    assert_array_equal(model.score_conditional(X, []), 0)


def test_queries_leave_learning_as_it_would_have_been(bundle):
    X, y = sensor_table(20, shift=1)
    asked = Runtime.load(bundle)
    left = Runtime.load(bundle)
    queries = itertools.cycle([asked.impute, asked.complete, lambda X: asked.sample(X=X)])
    for index, query in zip(range(len(X)), queries, strict=False):
        row = X[index : index + 1].assign(ax=np.nan)
        assert np.isfinite([query(row.assign(ay=1e30)), query(row)]).all()
        asked.update(row, [y[index]])
        left.update(row, [y[index]])
    assert_array_equal(asked.predict_proba(X), left.predict_proba(X))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m, X: m.score_conditional(X, ["sped"]), "no feature 'sped'. Did you mean 'speed'"),
        (lambda m, X: m.score_conditional(X, [0, 1]), "feature names, or booleans"),
        (lambda m, X: m.score_conditional(X, [True]), r"shape \(10,\) or \(4, 10\)"),
        (lambda m, X: m.impute(X, "gras"), "no class 'gras'. Did you mean 'grass'"),
        (lambda m, X: m.impute(X, ["grass"] * 3), "one for each of the 4 rows"),
        (lambda m, X: m.impute(np.zeros(10)), "Reshape your data"),
        (lambda m, X: m.complete(X.assign(ax=np.inf)), "row 0, feature 'ax'"),
        (lambda m, X: m.sample(5, X.assign(ax=[0, np.inf, 0, 0])), "row 1, feature 'ax'"),
        (lambda m, X: m.sample(X), "Evidence goes in X="),
        (lambda m, X: m.sample(0), "n_samples"),
        (lambda m, X: m.sample(random_state="one"), "random_state"),
        (lambda m, X: CircuitDensity().fit(X).sample(y="grass"), "density model"),
    ],
)
def test_bad_arguments_are_refused(model, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(model, table(4)[0])


def test_an_estimator_must_be_fitted():
    with pytest.raises(NotFittedError):
        CircuitDensity().sample()
