import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from edgepc.report import metrics


def test_scores_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    truth, proba = generator.integers(4, size=300), generator.dirichlet(np.ones(4), 300)
    predicted = proba.argmax(axis=1)
    assert metrics.accuracy(truth, proba) == reference.accuracy_score(truth, predicted)
    assert metrics.log_loss(truth, proba) == pytest.approx(reference.log_loss(truth, proba))
    np.testing.assert_array_equal(
        metrics.confusion(truth, proba), reference.confusion_matrix(truth, predicted)
    )
    scores = metrics.class_scores(truth, proba)
    np.testing.assert_allclose(
        [scores.precision, scores.recall, scores.f1, scores.rows],
        reference.precision_recall_fscore_support(truth, predicted),
    )


def test_calibration_error_weighs_each_bin_by_its_rows():
    proba = np.array([[1, 0], [1, 0], [1, 0], [0.3, 0.7]])
    error = metrics.expected_calibration_error(np.array([0, 0, 1, 1]), proba)
    assert error == pytest.approx(3 / 4 * (1 - 2 / 3) + 1 / 4 * (1 - 0.7))


@pytest.mark.parametrize("right", [0, 13, 20])
def test_the_interval_is_wilsons(right):
    expected = binomtest(right, 20).proportion_ci(method="wilson")
    assert metrics.accuracy_interval(right / 20, 20) == pytest.approx(tuple(expected), abs=1e-4)
