"""The scikit-learn estimators."""

from edgepc.estimators.base import fitted_model
from edgepc.estimators.classifier import CircuitClassifier
from edgepc.estimators.density import CircuitDensity

__all__ = ["CircuitClassifier", "CircuitDensity", "fitted_model"]
