"""Scores of a classifier. `truth` holds class indices, and `proba` has shape (rows, classes)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Floats, Ints

Mask = NDArray[np.bool_]

# One confident mistake would otherwise make the log loss infinite.
SMALLEST_PROBABILITY = 1e-15
BINS = 15  # of confidence, in calibration

# A 95% interval reaches up to this quantile, which lies this many deviations above a normal's mean.
_UPPER_QUANTILE = 0.975
_DEVIATIONS = 1.96


def accuracy(truth: Ints, proba: Floats) -> float:
    return float(np.mean(proba.argmax(axis=1) == truth))


def accuracy_interval(share: float, rows: float) -> tuple[float, float]:
    """Wilson's 95% interval. It takes the rows as independent, which windows of one run are not."""
    pull = _DEVIATIONS**2 / rows  # towards one half
    centre = (share + pull / 2) / (1 + pull)
    half_width = (share * (1 - share) * pull + pull**2 / 4) ** 0.5 / (1 + pull)
    return max(0.0, centre - half_width), min(1.0, centre + half_width)


def interval_over_runs(right: Mask, run_of_row: Ints) -> tuple[float, float]:
    """A 95% interval for the accuracy on more runs like these, of which there must be two or more.

    The rows of a run are right or wrong together. So this finds how many independent rows would give an
    accuracy that varies as much as the runs say, and takes Wilson's interval for that many.
    """
    from scipy.special import stdtrit  # slow to load, and `predict` does not need it

    _, run_of_row, sizes = np.unique(run_of_row, return_inverse=True, return_counts=True)
    runs = len(sizes)
    share = float(right.mean())
    surplus = np.bincount(run_of_row, right) - share * sizes  # each run's right rows, beyond its share
    variance = runs / (runs - 1) * float(surplus @ surplus) / len(right) ** 2
    independent_rows = float(len(right))
    if variance > 0:
        independent_rows = min(independent_rows, share * (1 - share) / variance)
    # Few runs give only a rough variance, which Student's t allows for.
    independent_rows *= (_DEVIATIONS / stdtrit(runs - 1, _UPPER_QUANTILE)) ** 2
    return accuracy_interval(share, independent_rows)


def log_loss(truth: Ints, proba: Floats) -> float:
    """The mean of -log p(true class | x), in nats."""
    of_truth = proba[np.arange(len(truth)), truth]
    return float(np.mean(-np.log(np.maximum(of_truth, SMALLEST_PROBABILITY))))


def confusion(truth: Ints, proba: Floats) -> Ints:
    """(true class, predicted class): how many rows."""
    classes = proba.shape[1]
    pairs = truth.astype(np.int64) * classes + proba.argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


@dataclass(frozen=True)
class ClassScores:
    """One entry per class. A share of no rows is NaN."""

    rows: Ints
    precision: Floats
    recall: Floats
    f1: Floats


def class_scores(truth: Ints, proba: Floats) -> ClassScores:
    counts = confusion(truth, proba)
    right = counts.diagonal()
    true = counts.sum(axis=1)
    predicted = counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return ClassScores(true, right / predicted, right / true, 2 * right / (true + predicted))


@dataclass(frozen=True)
class Reliability:
    """One entry per bin of confidence that holds a row."""

    rows: Ints
    confidence: Floats  # the mean probability of the predicted class
    accuracy: Floats


def reliability(truth: Ints, proba: Floats) -> Reliability:
    confidence = proba.max(axis=1)
    right = proba.argmax(axis=1) == truth
    bins = np.clip(np.ceil(confidence * BINS), 1, BINS)
    _, where, rows = np.unique(bins, return_inverse=True, return_counts=True)
    return Reliability(rows, np.bincount(where, confidence) / rows, np.bincount(where, right) / rows)


def expected_calibration_error(truth: Ints, proba: Floats) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    table = reliability(truth, proba)
    return float(np.average(np.abs(table.confidence - table.accuracy), weights=table.rows))


def answered_and_wrong(truth: Ints, proba: Floats, least_confidence: float) -> tuple[Ints, Ints]:
    """For each true class: how many rows get an answer that is this sure, and how many a wrong one."""
    answered = proba.max(axis=1) >= least_confidence
    wrong = answered & (proba.argmax(axis=1) != truth)
    classes = proba.shape[1]
    return np.bincount(truth[answered], minlength=classes), np.bincount(truth[wrong], minlength=classes)
