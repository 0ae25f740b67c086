"""The estimator of p(x)."""

from __future__ import annotations

from typing import Any

from sklearn.base import DensityMixin
from typing_extensions import Self

from edgepc.estimators.base import CircuitEstimator


class CircuitDensity(DensityMixin, CircuitEstimator):
    """A probabilistic circuit for p(x), which says how usual a row is, fills gaps and draws rows.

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

    Attributes
    ----------
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : ndarray of str
        Their names, if training had a data frame.

    Examples
    --------
    >>> import numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(200, 2))
    >>> usual, odd = CircuitDensity(random_state=0).fit(rows).score_samples([[0, 0], [9, 9]])
    >>> bool(usual > odd)
    True
    """

    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train from scratch.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            Text and categorical columns are categories, and NaN is missing.
        y : ignored
        groups : array of shape (rows,), optional
            Where each row came from, such as its run. Validation never splits a group.
        sample_weight : array of shape (rows,), optional
            How much each row counts, relative to the others.

        Returns
        -------
        self
        """
        self._fit(X, None, groups, sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, as the device does: a LearnSPN grows, and the others follow `flow`.

        The first call trains. If it has fewer than 40 rows, the rows are kept, and the model is trained
        again each time that they double, until there are 320.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            Text and categorical columns are categories, and NaN is missing.
        y : ignored
        sample_weight : array of shape (rows,), optional
            How many rows each one counts as. Not for a LearnSPN that grows.

        Returns
        -------
        self
        """
        self._partial_fit(X, None, sample_weight, classes=1)
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-density of the rows.

        Parameters
        ----------
        X : array, data frame or list of rows, of shape (rows, features)
            A data frame's columns are matched by name. NaN is missing.
        y : ignored

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean())

    def _rule(self) -> str:
        return "grow" if self.structure == "learnspn" else "flow"
