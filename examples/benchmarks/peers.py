"""What an engineer would otherwise use to learn on a device, behind one interface.

Labels are class indices. Every peer standardises by its training rows and takes the mean for a missing
value, except where it has a better way.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neural_network import MLPClassifier
from typing_extensions import Self

from edgepc_device.model.circuit import Floats, Ints


class Peer:
    one_scale = False  # for all features, as pixels want

    def fit(self, X: Floats, y: Ints) -> Self:
        self._centre = np.nanmean(X, axis=0)
        spread = np.nanstd(X, axis=0)
        if self.one_scale:
            spread[:] = np.sqrt(np.mean(spread**2))
        self._scale = np.where(spread > 0, spread, 1)
        self._classes = int(y.max()) + 1
        self._start(self._standard(X), y)
        return self

    def update(self, X: Floats, y: Ints) -> None:
        self._learn(self._standard(X), y)

    def predict_proba(self, X: Floats) -> Floats:
        return self._proba(self._standard(X))

    def _standard(self, X: Floats) -> Floats:
        return np.nan_to_num((X - self._centre) / self._scale)

    def _start(self, X: Floats, y: Ints) -> None:
        raise NotImplementedError

    def _learn(self, X: Floats, y: Ints) -> None:
        raise NotImplementedError

    def _proba(self, X: Floats) -> Floats:
        raise NotImplementedError


class StreamingLDA(Peer):
    """Running class means and one running covariance (Hayes and Kanan). A new label adds a class."""

    def __init__(self, shrinkage: float = 1e-3) -> None:
        self._shrinkage = shrinkage

    def _start(self, X: Floats, y: Ints) -> None:
        self._counts = np.zeros(0)
        self._sums = np.zeros((0, X.shape[1]))
        self._products = np.zeros((X.shape[1],) * 2)
        self._learn(X, y)

    def _learn(self, X: Floats, y: Ints) -> None:
        added = max(0, int(y.max()) + 1 - len(self._counts))
        self._counts = np.pad(self._counts, (0, added))
        self._sums = np.pad(self._sums, ((0, added), (0, 0)))
        np.add.at(self._counts, y, 1)
        np.add.at(self._sums, y, X)
        self._products += X.T @ X

    def _proba(self, X: Floats) -> Floats:
        means = self._sums / np.maximum(self._counts, 1)[:, None]
        covariance = (self._products - self._sums.T @ means) / self._counts.sum()
        covariance = (1 - self._shrinkage) * covariance + self._shrinkage * np.eye(len(covariance))
        weights = np.linalg.solve(covariance, means.T)
        return softmax(
            np.where(self._counts > 0, X @ weights - (means.T * weights).sum(axis=0) / 2, -np.inf), axis=1
        )


class Neighbours(Peer):
    """Keeps every row. Distances skip the query's missing values, and votes are weighted by nearness."""

    def __init__(self, k: int = 5, one_scale: bool = False) -> None:
        self._k = k
        self.one_scale = one_scale

    def _start(self, X: Floats, y: Ints) -> None:
        self._rows = X
        self._labels = y

    def _learn(self, X: Floats, y: Ints) -> None:
        self._rows = np.vstack([self._rows, X])
        self._labels = np.concatenate([self._labels, y])

    def predict_proba(self, X: Floats) -> Floats:
        rows = self._standard(X)
        missing = np.isnan(X)
        squares = euclidean_distances(rows, self._rows, squared=True)
        if missing.any():
            squares -= missing @ (self._rows**2).T
        nearest = np.argpartition(squares, self._k, axis=1)[:, : self._k]
        votes = 1 / np.sqrt(np.maximum(np.take_along_axis(squares, nearest, axis=1), 1e-12))
        proba = np.zeros((len(X), self._classes))
        np.add.at(
            proba,
            (np.arange(len(X))[:, None], self._labels[nearest]),
            votes / votes.sum(axis=1, keepdims=True),
        )
        return proba


class NaiveBayes(Peer):
    """Gaussian naive Bayes from running moments. It marginalises missing values."""

    def __init__(self, smoothing: float = 1e-2) -> None:
        self._smoothing = smoothing

    def _standard(self, X: Floats) -> Floats:
        return (X - self._centre) / self._scale

    def _start(self, X: Floats, y: Ints) -> None:
        self._moments = np.zeros((self._classes, 3, X.shape[1]))
        self._learn(X, y)

    def _learn(self, X: Floats, y: Ints) -> None:
        np.add.at(self._moments, y, np.nan_to_num(np.stack([~np.isnan(X), X, X**2], axis=1)))

    def _proba(self, X: Floats) -> Floats:
        mean, square = np.moveaxis(self._moments[:, 1:] / np.maximum(self._moments[:, :1], 1), 1, 0)
        variance = square - mean**2 + self._smoothing
        return softmax(-np.nansum((X[:, None] - mean) ** 2 / variance + np.log(variance), axis=2) / 2, axis=1)


class Network(Peer):
    """A multilayer perceptron, trained by Adam and then fine-tuned by one step of SGD for each row."""

    def __init__(self, rate: float = 1e-2, one_scale: bool = False) -> None:
        self._rate = rate
        self.one_scale = one_scale

    def _start(self, X: Floats, y: Ints) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trained = MLPClassifier((100,), max_iter=100, learning_rate_init=3e-3, random_state=0).fit(X, y)
        self._weights = trained.coefs_
        self._biases = trained.intercepts_

    def _forward(self, X: Floats) -> tuple[Floats, Floats]:
        hidden = np.maximum(X @ self._weights[0] + self._biases[0], 0)
        logits = hidden @ self._weights[1] + self._biases[1]
        return hidden, softmax(
            logits if self._classes > 2 else np.concatenate([0 * logits, logits], axis=-1), axis=-1
        )

    def _learn(self, X: Floats, y: Ints) -> None:
        for row, label in zip(X, y, strict=True):
            hidden, error = self._forward(row)
            error[label] -= 1
            error = self._rate * error[-len(self._biases[1]) :]
            back = (self._weights[1] @ error) * (hidden > 0)
            for layer, (given, blame) in enumerate([(row, back), (hidden, error)]):
                self._weights[layer] -= np.outer(given, blame)
                self._biases[layer] -= blame

    def _proba(self, X: Floats) -> Floats:
        return self._forward(X)[1]


class AdaptiveForest(Peer):
    """River's adaptive random forest. It sees the training rows shuffled, and skips missing values."""

    def __init__(self, detect_drift: bool = True) -> None:
        from river import drift, forest

        quiet = (
            {} if detect_drift else {"drift_detector": drift.NoDrift(), "warning_detector": drift.NoDrift()}
        )
        self.forest: Any = forest.ARFClassifier(seed=0, **quiet)

    def _standard(self, X: Floats) -> Floats:
        return (X - self._centre) / self._scale

    def _start(self, X: Floats, y: Ints) -> None:
        order = np.random.default_rng(0).permutation(len(X))
        self._learn(X[order], y[order])

    def _learn(self, X: Floats, y: Ints) -> None:
        for row, label in zip(map(as_dict, X), y.tolist(), strict=True):
            self.forest.learn_one(row, label)

    def _proba(self, X: Floats) -> Floats:
        answers = [self.forest.predict_proba_one(as_dict(row)) for row in X]
        return np.array([[answer.get(label, 0.0) for label in range(self._classes)] for answer in answers])


def as_dict(row: Floats) -> dict[int, float]:
    return {feature: value for feature, value in enumerate(row.tolist()) if value == value}


class RefittedForest(Neighbours):
    """Not online: keeps every row, and trains a random forest on them all before it answers."""

    def predict_proba(self, X: Floats) -> Floats:
        forest = RandomForestClassifier(random_state=0).fit(self._rows, self._labels)
        return forest.predict_proba(self._standard(X))
