"""The default model's choice of settings: beside LDA, within some RAM, and on wide tables."""

import re

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from edgepc import CircuitClassifier, CircuitDensity
from edgepc.estimators import fitted_model
from edgepc.structures.mixture import fit as mixture
from edgepc.training.settings import in_bytes
from edgepc_device.model.circuit import Kind
from edgepc_export.c import ram_needed


def gardens(count, seed):
    """Four classes with one covariance, which each garden shifts along the same few directions."""
    world = np.random.default_rng(0)
    rng = np.random.default_rng(seed)
    means = world.normal(0, 0.7, (4, 20))
    directions = world.normal(size=(4, 20))
    garden = np.arange(count * 200) // 200
    y = np.arange(count * 200) % 4
    shifts = rng.normal(size=(count, 4, 4)) @ directions
    return means[y] + shifts[garden, y] + rng.normal(size=(len(y), 20)), y, garden


def test_where_one_covariance_is_right_the_default_is_level_with_lda():
    X, y, garden = gardens(6, 1)
    new, truth, _ = gardens(20, 2)
    ours = CircuitClassifier(random_state=0).fit(X, y, garden).score(new, truth)
    assert ours > LinearDiscriminantAnalysis("lsqr", "auto").fit(X, y).score(new, truth) - 0.01


def test_where_it_is_wrong_the_default_keeps_its_components():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = X[:, 0] * X[:, 1] > 0
    model = CircuitClassifier(random_state=0).fit(X[:1000], y[:1000], np.arange(1000) // 100)
    assert model.score(X[1000:], y[1000:]) > 0.9


@pytest.mark.parametrize("constants", [0, 12])
@pytest.mark.slow
def test_a_model_shrinks_to_its_ram_and_the_least_that_is_named_will_do(constants):
    X, y, _ = gardens(3, 1)
    X = np.hstack([X, np.ones((len(X), constants))])
    with pytest.raises(ValueError, match="smallest model") as refusal:
        CircuitClassifier(ram="1k").fit(X, y)
    least = re.search(r"needs (\d+k)", str(refusal.value))[1]
    sizes = []
    for ram in (least, "12k"):
        model = CircuitClassifier(ram=ram, random_state=0).fit(X, y)
        sizes.append(ram_needed(fitted_model(model)))
        assert sizes[-1] <= in_bytes(ram) and model.score(X, y) > 0.7
    assert sizes[0] < sizes[1]


def test_ample_ram_changes_nothing():
    X, _, _ = gardens(1, 1)
    free, bound = (CircuitDensity(ram=ram, random_state=0).fit(X) for ram in (None, 2**20))
    np.testing.assert_array_equal(bound.score_samples(X), free.score_samples(X))


def test_another_structure_is_refused_if_it_does_not_fit():
    X, y, _ = gardens(1, 1)
    with pytest.raises(ValueError, match=r"learnspn model needs \d+k .* use structure mixture"):
        CircuitClassifier(structure="learnspn", epochs=0, ram="2k").fit(X[:60], y[:60])


def test_sizes_are_read_as_people_write_them():
    assert {in_bytes(size) for size in (32768, "32768", "32k", "32 KB", "32KiB", "0.03125M")} == {32768}
    for size in ("lots", -1, "32q", True, ""):
        with pytest.raises(ValueError, match="ram must be"):
            CircuitClassifier(ram=size).fit([[0], [1]], [0, 1])


def test_a_wide_table_of_few_rows_gets_no_covariances(monkeypatch):
    monkeypatch.setattr(mixture, "MOST_THIN_COVARIANCES", 10_000)
    y = np.arange(40) % 10
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(10, 300))[y] + rng.normal(size=(2, 40, 300))
    model = CircuitClassifier(random_state=0).fit(X, y)
    assert Kind.MULTIVARIATE not in fitted_model(model).factory.circuit.kind and model.score(new, y) == 1


def test_learnspn_refuses_a_table_that_is_too_wide():
    with pytest.raises(ValueError, match="at most 5,000, and the table has 5,001"):
        CircuitDensity(structure="learnspn").fit(np.random.default_rng(0).normal(size=(3, 5001)))
