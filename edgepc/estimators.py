"""The scikit-learn estimators."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from edgepc.frames import filled_frame, new_frame
from edgepc.pipeline import train
from edgepc.training.settings import Settings
from edgepc_device.inference.engine import Engine
from edgepc_device.inference.queries import Queries
from edgepc_device.learning.learner import Learner
from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import Model
from edgepc_device.model.schema import as_matrix
from edgepc_device.model.vocabulary import Vocabulary
from edgepc_device.runtime import Runtime
from edgepc_export import write_bundle


def _table(X: Any) -> Any:
    """X, if it is a data frame or lists, whose cells the schema checks. Otherwise a checked array."""
    if hasattr(X, "columns") or (isinstance(X, list | tuple) and len(X)):
        return X
    if issparse(X):
        raise ValueError("sparse input is not supported: call X.toarray()")
    return check_array(as_matrix(X) if np.ma.isMaskedArray(X) else X, dtype=None, ensure_all_finite=False)


class _Circuit(Queries, BaseEstimator, Settings):
    def _fit(self, X: Any, y: Any, groups: Any, rule: str) -> Self:
        model = train(_table(X), y, self, groups=groups).model
        schema = model.schema
        self._learner = Learner(model, rule)
        self.n_features_in_ = len(schema)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names.words, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _rows(self, X: Any) -> Any:
        X = _table(X)
        if isinstance(X, np.ndarray) and X.shape[1] != self.n_features_in_:
            expected = f"{type(self).__name__} is expecting {self.n_features_in_} features as input"
            raise ValueError(f"X has {X.shape[1]} features, but {expected}.")
        return X

    def _fitted(self) -> Learner:
        check_is_fitted(self)
        return self._learner

    def _engine(self) -> Engine:
        return self._fitted().rule.engine

    @property
    def _runtime(self) -> Runtime:
        return Runtime(self._fitted())

    def score_samples(self, X: Any) -> Floats:
        """log p(x) of each row, in the units of the input, with missing values marginalised."""
        return self._runtime.score_samples(self._rows(X))

    def _evidence(self, X: Any) -> Floats:
        return super()._evidence(self._rows(X))

    def _result(self, rows: Floats, X: Any, repeats: int) -> Any:
        schema = self._learner.schema
        if isinstance(X, pd.DataFrame):
            return filled_frame(schema, rows, X.iloc[np.arange(len(X)).repeat(repeats)])
        return new_frame(schema, rows) if X is None and schema.named else super()._result(rows, X, repeats)

    def export(self, path: str | Path) -> None:
        """Write the bundle, with what `partial_fit` has learned. An older bundle there is replaced."""
        write_bundle(fitted_model(self), path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learner")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def fitted_model(estimator: _Circuit) -> Model:
    """A snapshot of what `export` would write."""
    return estimator._fitted().adapted()


class CircuitClassifier(ClassifierMixin, _Circuit):
    """A probabilistic circuit for each class. `docs/reference/python.md` lists the parameters.

    `X` is an array or a data frame. Text and categorical columns are categories, and NaN is missing.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train from scratch. Validation never splits a group, such as the rows of one run."""
        return self._fit(X, self._labels(y), groups, "flow")

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from more rows, as the device does. The first call trains.

        A class joins `classes_` with its first row. If `classes` is given, other labels are refused.
        """
        labels = self._labels(y)
        if classes is not None:
            allowed = Vocabulary(classes)
            for label in labels.tolist():
                if allowed.find(label) is None:
                    raise ValueError(f"the label {label!r} is not among `classes`")
        if not self.__sklearn_is_fitted__():
            return self.fit(X, labels)
        self._runtime.update(self._rows(X), labels)
        return self

    def _labels(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        labels = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
        return labels if labels.ndim == 1 else column_or_1d(labels, warn=True)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted, and after them any that `partial_fit` added."""
        return self._fitted().classes.array

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        return self._runtime.predict(self._rows(X))

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes): the calibrated probability of each class, in the order of `classes_`."""
        return self._runtime.predict_proba(self._rows(X))


class CircuitDensity(DensityMixin, _Circuit):
    """A probabilistic circuit for p(x). It takes the same parameters and tables as `CircuitClassifier`."""

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train from scratch. `y` is ignored. Validation never splits a group."""
        return self._fit(X, None, groups, "grow" if self.structure == "learnspn" else "flow")

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn from more rows: a LearnSPN grows, and the others follow `flow`. The first call trains."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        self._runtime.update(self._rows(X))
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-density of the rows."""
        return float(self.score_samples(X).mean())
