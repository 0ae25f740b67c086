"""What scikit-learn's users expect beyond its own checks: weights, generators, and `partial_fit`."""

import doctest
import inspect
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from edgepc import CircuitClassifier, CircuitDensity
from edgepc.estimators import classifier, density, fitted_model
from edgepc_device import Runtime
from support.sensors import sensor_table


@pytest.mark.parametrize("structure", ["mixture", "learnspn", "rat"])
def test_fractional_weights_move_the_density(structure):
    rng = np.random.default_rng(0)
    side = np.arange(600) % 2
    X = rng.normal(6 * side[:, None], 1, (600, 2))
    model = CircuitDensity(structure=structure, random_state=0)
    model.fit(X, sample_weight=np.where(side, 0.09, 0.01))
    assert (model.sample(2000, random_state=0)[:, 0] > 3).mean() == pytest.approx(0.9, abs=0.04)


def test_weighted_moments_match_numpy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 2))
    weights = rng.random(50)
    circuit = fitted_model(CircuitDensity().fit(X, sample_weight=weights)).factory.circuit
    count, *sums = circuit.blocks()[0].stats[0, :3]
    expected = np.average(circuit.inputs.transform(X), axis=0, weights=weights)
    np.testing.assert_allclose(np.array(sums) / count, expected)


def test_a_weight_of_zero_removes_rows_and_their_class():
    X, y = sensor_table()
    weighted = CircuitClassifier(random_state=0).fit(X, y, sample_weight=y != "grass")
    without = CircuitClassifier(random_state=0).fit(X[y != "grass"], y[y != "grass"])
    np.testing.assert_array_equal(weighted.predict_proba(X), without.predict_proba(X))


def test_partial_fit_counts_a_row_as_often_as_its_weight_says():
    X, y = sensor_table()
    new, truth = sensor_table(3, 3, 1)
    model = CircuitClassifier(random_state=0).fit(X, y).partial_fit(new[:1], truth[:1])
    before = fitted_model(model).local.circuit
    after = fitted_model(model.partial_fit(new, truth, sample_weight=[0, 2.5, 1])).local.circuit
    root_counts = [sum(c.blocks()[root].stats.sum() for root in c.root_blocks) for c in (before, after)]
    assert root_counts[1] - root_counts[0] == pytest.approx(3.5, abs=0.01)


def test_class_weight_is_the_prior_on_the_device_too(tmp_path):
    X, y = sensor_table()
    model = CircuitClassifier(class_weight={"grass": 8}).fit(X, y)
    model.export(tmp_path / "bundle")
    (prior,) = Runtime.load(tmp_path / "bundle").predict_proba([[None] * 6])
    np.testing.assert_allclose(prior, np.where(model.classes_ == "grass", 0.8, 0.1), atol=1e-5)
    with pytest.raises(ValueError, match=r"'gras', which is not a class\. Did you mean 'grass'"):
        CircuitClassifier(class_weight={"gras": 8}).fit(X, y)


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_is_a_random_state(generator):
    X, y = sensor_table()
    first, again = (CircuitClassifier(random_state=generator(3)).fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.score_samples(X), again.score_samples(X))


def test_learning_from_one_reused_row_at_a_time_ends_near_fit():
    X, y = sensor_table(200)
    new, truth = sensor_table(seed=1)
    units = np.geomspace(1e-5, 1e5, 6)
    model = CircuitClassifier(random_state=0)
    row = np.empty((1, 6))
    for values, label in zip(X.to_numpy() * units, y, strict=True):
        row[0] = values
        model.partial_fit(row, [label], classes=np.unique(y))
    assert model.score(new.to_numpy() * units, truth) > 0.95


def test_the_first_rows_do_not_fix_a_columns_type():
    X = pd.DataFrame({"soil": ["clay"] * 2 + ["sand", "clay"] * 15, "load": [0, 1, *range(30)]})
    model = CircuitClassifier(random_state=0)
    for first in range(0, 32, 2):
        model.partial_fit(X[first : first + 2], X.soil[first : first + 2])
    soil, load = fitted_model(model).schema.features
    assert soil.categories == ("clay", "sand") and not load.categories


def test_announced_classes_are_sorted_from_the_first_call():
    X, y = sensor_table()
    names = sorted(set(y))
    model = CircuitClassifier(random_state=0)
    for count, name in enumerate(reversed(names), 1):
        model.partial_fit(X[y == name], y[y == name], classes=names[::-1])
        assert model.classes_.tolist() == names
        assert (model.predict_proba(X)[:, :-count] == 0).all()
    assert roc_auc_score(y, model.predict_proba(X), multi_class="ovr") > 0.99


def test_an_unannounced_class_joins_the_end_in_the_bundle_too():
    X, y = sensor_table(30, classes=["b", "c", "a"])
    model = CircuitClassifier().partial_fit(X[y != "a"], y[y != "a"]).partial_fit(X, y)
    assert model.classes_.tolist() == list(fitted_model(model).classes.words) == ["b", "c", "a"]


def test_labels_of_mixed_types_are_scored_or_refused_by_name():
    X, y = sensor_table(classes=[0, 1, 2])
    mixed = ["moss" if label == 2 else int(label) for label in y]
    assert CircuitClassifier().fit(X, mixed).score(X, mixed) > 0.95
    with pytest.raises(ValueError, match="Labels are text or whole numbers"):
        CircuitClassifier().fit(X, [{}, *mixed[1:]])


def test_a_setting_is_reported_with_the_structures_that_take_it(caplog):
    X, y = sensor_table(30)
    CircuitClassifier(epochs=3).fit(X, y)
    assert 'epochs is ignored: it needs structure "rat" or "learnspn", not "auto"' in caplog.text
    with pytest.raises(ValueError, match="device must be auto, cpu, cuda or cuda:N, not 'nonsense'"):
        CircuitClassifier(device="nonsense").fit(X, y)


@pytest.mark.parametrize(("module", "kind"), [(classifier, CircuitClassifier), (density, CircuitDensity)])
def test_help_describes_every_parameter_and_its_example_runs(module, kind):
    for member in (kind, kind.fit, kind.partial_fit, kind.score, kind.score_samples, kind.export):
        described = re.findall(r"^(\w+) : ", inspect.getdoc(member), re.MULTILINE)
        assert set(inspect.signature(member).parameters) - {"self"} <= set(described)
    failed, tried = doctest.testmod(module)
    assert tried and not failed
