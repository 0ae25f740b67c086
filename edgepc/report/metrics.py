"""Scores of a classifier. `truth` holds class indices, and `proba` has shape (rows, classes)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgepc_device.model.circuit import Floats, Ints

# One confident mistake would otherwise make the log loss infinite.
SMALLEST_PROBABILITY = 1e-15
BINS = 15  # of confidence, in calibration


def accuracy(truth: Ints, proba: Floats) -> float:
    return float(np.mean(proba.argmax(axis=1) == truth))


def accuracy_interval(share: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval. It takes the rows as independent, which windows of one run are not."""
    z = 1.96
    centre = share + z**2 / (2 * rows)
    half = z * (share * (1 - share) / rows + z**2 / (4 * rows**2)) ** 0.5
    return max(0.0, (centre - half) / (1 + z**2 / rows)), min(1.0, (centre + half) / (1 + z**2 / rows))


def log_loss(truth: Ints, proba: Floats) -> float:
    """The mean of -log p(true class | x), in nats."""
    return float(np.mean(-np.log(np.maximum(proba[np.arange(len(truth)), truth], SMALLEST_PROBABILITY))))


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
    right, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return ClassScores(true, right / predicted, right / true, 2 * right / (true + predicted))


@dataclass(frozen=True)
class Reliability:
    """One entry per bin of confidence that holds a row."""

    rows: Ints
    confidence: Floats  # the mean probability of the predicted class
    accuracy: Floats


def reliability(truth: Ints, proba: Floats) -> Reliability:
    confidence, right = proba.max(axis=1), proba.argmax(axis=1) == truth
    _, where, rows = np.unique(
        np.clip(np.ceil(confidence * BINS), 1, BINS), return_inverse=True, return_counts=True
    )
    return Reliability(rows, np.bincount(where, confidence) / rows, np.bincount(where, right) / rows)


def expected_calibration_error(truth: Ints, proba: Floats) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    table = reliability(truth, proba)
    return float(np.average(np.abs(table.confidence - table.accuracy), weights=table.rows))
