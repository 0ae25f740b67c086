"""LearnSPN on simulated tables."""

import itertools

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import stats

from edgepc import CircuitClassifier, CircuitDensity
from edgepc.estimators import fitted_model
from edgepc_device.learning.kernels.dependence import dependent_groups
from edgepc_device.model.circuit import Anchor, Family, Kind
from support import reference
from support.sensors import sensor_table


def density(X, **settings):
    return CircuitDensity(structure="learnspn", random_state=0, **settings).fit(X)


def circuit_of(estimator):
    return fitted_model(estimator).factory.circuit


def two_blocks(rows, seed=0):
    """Bits 0 to 2 are noisy copies of one coin, and bits 3 to 5 of another."""
    rng = np.random.default_rng(seed)
    return (rng.integers(2, size=(rows, 2)).repeat(3, axis=1) ^ (rng.random((rows, 6)) < 0.1)).astype(float)


def mixed_table(rows, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=rows)
    table = pd.DataFrame(
        {
            "ground": np.array(["grass", "moss", "sand"], object)[kind],
            "wet": (rng.random(rows) < np.array([0.1, 0.9, 0.5])[kind]).astype(float),
            "current": rng.normal(3.0 * kind, 0.5),
            "speed": rng.normal(-2.0 * kind, 0.5),
            "pressure": rng.normal(101325, 0.5, rows),
        }
    )
    return table.mask(rng.random(table.shape) < missing)


@pytest.mark.parametrize("leaves", ["auto", "bernoulli", "categorical"])
def test_independent_blocks_become_the_factors_of_a_distribution(leaves):
    model = density(two_blocks(3000), leaves=leaves)
    circuit = circuit_of(model)
    states = np.array(list(itertools.product([0.0, 1.0], repeat=6)))
    assert circuit.kind[-1] == Kind.PRODUCT
    assert sorted(circuit.scope(child).tolist() for child in circuit.link_lists[-1]) == [[0, 1, 2], [3, 4, 5]]
    learned = np.exp(reference.log_likelihood(circuit, states)[:, 0])
    ones = states.reshape(-1, 2, 3).sum(axis=2)
    truth = ((0.9**ones * 0.1 ** (3 - ones) + 0.1**ones * 0.9 ** (3 - ones)) / 2).prod(axis=1)
    assert learned.sum() == pytest.approx(1)
    assert stats.entropy(truth, learned) < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_the_g_test_agrees_with_scipy_at_its_threshold(seed):
    rng = np.random.default_rng(seed)
    first = rng.integers(3, size=400)
    x = np.column_stack([first, np.where(rng.random(400) < 0.3, first, rng.integers(3, size=400))]) * 1.0
    table = pd.crosstab(x[50:, 0], x[50:, 1])
    x[:50, seed % 2] = np.nan
    g = stats.chi2_contingency(table, lambda_="log-likelihood").statistic
    evidence = (np.sqrt((g - 4) / 2 + 1) - 1) ** 2  # solves g = 4 + 2 sqrt(4 e) + 2 e
    family = np.full(2, int(Family.CATEGORY))
    size = np.full(2, 3)
    groups = [dependent_groups(x, family, size, np.arange(2), evidence * step) for step in (0.999, 1.001)]
    assert [len(set(found)) for found in groups] == [1, 2]


def test_tied_values_and_the_order_of_rows_make_no_dependence():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(500.0), rng.normal(size=500) * (rng.random(500) < 0.1)])
    real = np.zeros(2, np.int64)
    assert dependent_groups(x, real, real, np.arange(2), 2.0).tolist() == [0, 1]


@pytest.mark.parametrize("leaves", ["auto", "gaussian"])
def test_a_mixed_table_with_gaps_comes_close_to_its_true_density(leaves):
    model = density(mixed_table(2000, missing=0.2), leaves=leaves)
    test = mixed_table(2000, seed=1)
    coins = (2 * stats.bernoulli.entropy(0.1) + stats.bernoulli.entropy(0.5)) / 3
    truth = -(np.log(3) + coins + 3 * stats.norm.entropy(scale=0.5))
    assert model.score(test) == pytest.approx(truth, abs=0.15)


def test_counts_come_close_to_their_true_density():
    rng = np.random.default_rng(0)
    chances = rng.random((3, 5))
    rows = rng.binomial(12, chances[rng.integers(3, size=2000)])
    truth = np.log(stats.binom.pmf(rows[1000:, None], 12, chances).prod(axis=2).mean(axis=1)).mean()
    assert density(rows[:1000], leaves="binomial").score(rows[1000:]) == pytest.approx(truth, abs=0.1)


def test_it_keeps_the_clusterings_that_built_it():
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(-5, 1, (300, 3)), rng.normal(5, 1, (100, 3))]
    circuit = circuit_of(density(rows, leaves="gaussian"))
    blocks = circuit.blocks()
    clusters = blocks[-1].clusters
    assert clusters.anchor == Anchor.EDGE
    assert clusters.sizes.tolist() in ([[300, 100]], [[100, 300]])
    large = circuit.inputs.restore(clusters.centroids[clusters.sizes.argmax()])
    np.testing.assert_allclose(large, rows[:300].mean(axis=0), atol=1e-4)
    assert sorted(block.clusters.sizes.item() for block in blocks if block.kind.is_leaf) == [100, 300]


def test_a_classifier_exports_to_onnx(tmp_path):
    model = CircuitClassifier(structure="learnspn", random_state=0).fit(*sensor_table(900))
    X, y = sensor_table(seed=1)
    assert model.score(X, y) > 0.97
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.2)
    model.export(tmp_path / "bundle")
    session = onnxruntime.InferenceSession(tmp_path / "bundle" / "model.onnx")
    [log_prob] = session.run(["log_prob"], {"x": X.to_numpy(np.float32)})
    np.testing.assert_allclose(log_prob, model.score_samples(X), atol=2e-3)


def test_a_seed_fixes_the_result():
    one, other = (circuit_of(density(mixed_table(300, missing=0.1))) for _ in range(2))
    np.testing.assert_array_equal(one.stats, other.stats)


HARD = {
    "one row": lambda rng: rng.normal(size=(1, 3)),
    "one feature": lambda rng: rng.normal(size=(200, 1)),
    "constant column": lambda rng: np.c_[rng.normal(size=(200, 2)), np.full(200, 7.0)],
    "identical columns": lambda rng: rng.normal(size=(200, 1)).repeat(3, axis=1),
    "more features than rows": lambda rng: rng.normal(size=(20, 150)),
    "mostly duplicates": lambda rng: rng.normal(size=(4, 3))[rng.integers(4, size=400)],
    "nearly all missing": lambda rng: np.where(
        rng.random((400, 8)) < 0.95, np.nan, rng.normal(size=(400, 8))
    ),
    "an empty column": lambda rng: np.c_[rng.normal(size=(200, 1)).repeat(2, axis=1), np.full(200, np.nan)],
    "a glitch": lambda rng: np.r_[rng.normal(size=(200, 3)), [[1e12, 0, 0]]],
}


@pytest.mark.parametrize("table", HARD)
def test_hard_tables_give_finite_densities(table):
    rng = np.random.default_rng(0)
    rows = HARD[table](rng)
    model = density(rows)
    assert np.isfinite(model.score_samples(np.r_[rows, rng.normal(size=(5, rows.shape[1]))])).all()
    assert model.score_samples(np.full((1, rows.shape[1]), np.nan)) == pytest.approx(0, abs=1e-4)


def test_a_class_with_one_row_can_be_predicted():
    X, y = sensor_table()
    X.loc[len(X)] = 9.0
    model = CircuitClassifier(structure="learnspn", random_state=0).fit(X, [*y, "ice"])
    assert model.predict(X.tail(1) + 0.1) == ["ice"]
