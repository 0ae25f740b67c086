"""The classifier."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d
from typing_extensions import Self

from edgepc.estimators.base import CircuitEstimator
from edgepc.pipeline import train
from edgepc.training.columns import column, weight_column
from edgepc.training.features import distinct_words
from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import Model
from edgepc_device.model.vocabulary import Vocabulary, Word, is_missing, suggestion

_SMALLEST_PROBABILITY = np.finfo(np.float64).tiny  # keeps a logarithm finite
_SMALLEST_PRIOR = 1e-30  # stands for a weight of 0, which a bundle cannot hold


@dataclass(kw_only=True, repr=False, eq=False)
class CircuitClassifier(ClassifierMixin, CircuitEstimator):
    """A probabilistic circuit for each class. It answers with values missing, and goes on learning.

    Parameters
    ----------
    structure : {"auto", "mixture", "rat", "learnspn"}, default "auto"
        The shape of the circuit. "auto" is "mixture", which suits tables of sensor features. "rat" is an
        Einsum network, for images and large tables. "learnspn" learns a tree, for discrete tables.
    leaves : {"auto", "gaussian", "multivariate", "binomial", "bernoulli", "categorical"}, default "auto"
        How numeric columns are modelled. Text always gets categorical leaves.
    init : {"auto", "random", "leaf", "cluster", "einsum_cluster", "region"}, default "auto"
        For "rat": where the first parameters come from. "auto" is "region".
    objective : {"em", "nll", "cross_entropy", "hybrid"}, default "em"
        For "rat": what training does. The last two need classes.
    per_class : bool, default True
        For "rat": one network for each class, instead of one for all.
    depth : int, optional
        For "rat": how often the features are halved. By default 3.
    repetitions : int, optional
        For "rat": the random splits in each network. By default 2 for each of its classes.
    units : int, optional
        For "mixture": the most components of a class. By default held-out rows choose, up to 8.
        For "rat": the units of a block. By default 16.
    epochs : int, optional
        For "rat" and "learnspn": the most passes over the rows. 0 only initialises.
    batch_size : int, optional
        For "rat": the rows in one step. By default all for "em", and otherwise 100.
    learning_rate : float, optional
        For "rat": the step of gradient descent. By default 0.03.
    hybrid_weight : float, default 0.5
        For "rat": the share of cross-entropy in the hybrid objective.
    validation : float, default 0.1
        For "rat": the share of rows held out to stop early. 0 runs every epoch.
    reanchor : bool, default False
        Fit the centroids of the learning rule "centroid" to the trained circuit.
    checkpoint : str or path, optional
        For "rat": a file that lets an interrupted run resume.
    device : str, default "auto"
        For "rat": where to train: "auto", "cpu", "cuda" or "cuda:N".
    ram : int or str, optional
        The RAM that the C export may need, learning included: bytes, or a size such as "32k".
        A mixture is made to fit it. Any other structure is refused if it does not.
    random_state : int, RandomState or Generator, optional
        A seed fixes the result.
    class_weight : dict or "balanced", optional
        The prior of each class, relative to 1 for those not listed. Classes are equally likely by default,
        however many rows each has, so "balanced" changes nothing.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : ndarray of str
        Their names, if training had a data frame.

    Examples
    --------
    >>> model = CircuitClassifier(random_state=0)
    >>> model = model.fit([[0.1], [0.2], [2.1], [2.3]], ["grass", "grass", "gravel", "gravel"])
    >>> model.partial_fit([[0.4]], ["grass"]).predict([[0.3], [2.0]]).tolist()
    ['grass', 'gravel']
    """

    class_weight: Mapping[Any, float] | str | None = None

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train from scratch.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            Text and categorical columns are categories, and NaN is missing.
        y : array of shape (rows,)
            Each row's class: text or a whole number.
        groups : array of shape (rows,), optional
            Where each row came from, such as its run. Validation never splits a group.
        sample_weight : array of shape (rows,), optional
            How much each row counts within its class: 3 is as three copies. To favour a class, use
            `class_weight`.

        Returns
        -------
        self
        """
        self._listed: tuple[Word, ...] = ()  # the first of `classes_`, which may have no rows yet
        self._fit(X, self._labels(y), groups, sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, as the device does.

        The first call trains. If it has fewer than 40 rows of some class, the rows are kept, and the model is
        trained again each time that they double, until every class has 320 or all have 10,000.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            Text and categorical columns are categories, and NaN is missing.
        y : array of shape (rows,)
            Each row's class. A new one joins the end of `classes_`.
        classes : array, optional
            All labels that will come. `classes_` then holds them, sorted, and others are refused.
        sample_weight : array of shape (rows,), optional
            How many rows each one counts as.

        Returns
        -------
        self
        """
        labels = self._labels(y)
        before = self._known()
        self._listed = before if classes is None else _listed(classes, before, labels)
        try:
            self._partial_fit(X, labels, sample_weight, classes=max(2, len(self._listed)))
        except Exception:
            self._listed = before
            raise
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted, and after them any that `partial_fit` added unannounced."""
        return self._classes().array

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            A data frame's columns are matched by name. NaN is missing.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self._runtime.predict(self._rows(X))

    def predict_proba(self, X: Any) -> Floats:
        """The calibrated probability of each class. A class without rows so far has 0.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            A data frame's columns are matched by name. NaN is missing.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        proba = self._runtime.predict_proba(self._rows(X))
        learned = self._learner.classes
        classes = self._classes()
        if classes is learned:
            return proba
        listed_proba = np.zeros((len(proba), len(classes)))
        columns = np.array([classes.find(word) for word in learned.words])
        listed_proba[:, columns] = proba
        return listed_proba

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`. Where that is 0, it is about -708, so that sums stay finite.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            A data frame's columns are matched by name. NaN is missing.

        Returns
        -------
        ndarray of shape (rows, classes)
        """
        return np.log(np.maximum(self.predict_proba(X), _SMALLEST_PROBABILITY))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classified rightly.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            A data frame's columns are matched by name. NaN is missing.
        y : array of shape (rows,)
            The true classes. They match as in training, so 1 and "1" are one class.
        sample_weight : array of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        float
        """
        predicted = self.predict_proba(X).argmax(axis=1)
        labels = column("y", self._labels(y), len(predicted))
        classes = self._classes()
        right = predicted == np.array([classes.find(label) for label in labels.tolist()])
        weights = None if sample_weight is None else weight_column(sample_weight, len(predicted))
        return float(np.average(right, weights=weights))

    def _labels(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        labels = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
        return labels if labels.ndim == 1 else column_or_1d(labels, warn=True)

    def _known(self) -> tuple[Word, ...]:
        return self._classes().words if self.__sklearn_is_fitted__() else ()

    def _classes(self) -> Vocabulary:
        learned = self._fitted().classes
        if self._listed == learned.words[: len(self._listed)]:
            return learned
        listed = Vocabulary(self._listed)
        return Vocabulary([*listed.words, *(word for word in learned.words if listed.find(word) is None)])

    def _train(self, X: Any, y: Any, groups: Any, weights: Any) -> Model:
        model = train(X, y, self, groups=groups, weights=weights, class_order=self._listed).model
        prior = _weighted_prior(model, self.class_weight)
        return replace(model, class_prior=prior)


def _listed(announced: Any, known: tuple[Word, ...], labels: NDArray[Any]) -> tuple[Word, ...]:
    """The announced and the known classes, sorted. Labels that are not announced are refused."""
    allowed = Vocabulary(distinct_words(announced))
    for label in labels.tolist():
        if is_missing(label) or allowed.find(label) is None:
            raise ValueError(f"the label {label!r} is not among `classes`")
    return distinct_words([*known, *allowed.words])


def _weighted_prior(model: Model, class_weight: object) -> Floats:
    count = len(model.classes)
    if class_weight is None or class_weight == "balanced":
        return model.class_prior
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r:.60}')
    weights = np.ones(count)
    unknown = []
    for label, weight in class_weight.items():
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(f"class_weight of {label!r} must be a number of at least 0, not {weight!r:.60}")
        index = model.classes.find(label)
        if index is None:
            unknown.append(label)
        else:
            weights[index] = weight
    # A fold may lack a class. But a spare name beside a class without one is a slip.
    if unknown and len(class_weight) - len(unknown) < count:
        nearest = suggestion(str(unknown[0]), map(str, model.classes.words))
        raise ValueError(f"class_weight names {unknown[0]!r:.60}, which is not a class.{nearest}")
    prior = np.maximum(weights, _SMALLEST_PRIOR)
    return prior / prior.sum()
