"""The one way from a table to a trained model. The estimators and `edgepc train` both take it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from edgepc.training.calibration import calibrated
from edgepc.training.features import describe, encode_labels
from edgepc.training.fitting import Fit, HeldOut, TrainingSet
from edgepc.training.settings import Settings
from edgepc.training.smoothing import fit_smoothing
from edgepc.training.splits import Unit, smallest_unit
from edgepc_device.learning.kernels.reanchor import reanchored
from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import Model
from edgepc_device.model.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Trained:
    """A model, the rows that it learned, and how it answers rows that it has not seen."""

    model: Model
    data: TrainingSet
    held_out: HeldOut

    @property
    def held_out_proba(self) -> Floats:
        """(len(held_out.rows), classes): the calibrated probabilities of the held-out rows."""
        return self.held_out.proba(self.model.temperature)

    @property
    def held_out_unit(self) -> Unit:
        """What was held out whole: "groups", "runs", "blocks" of time, or only "rows"."""
        return smallest_unit(self.data)


def train(
    X: Any,
    y: Any,
    settings: Settings,
    *,
    groups: Any = None,
    times: Any = None,
    weights: Any = None,
    window: float = 0.0,
) -> Trained:
    """Train a model.

    Parameters
    ----------
    X : data frame, array or list of rows
        The table. Text and categorical columns are categories, and NaN is missing.
    y : array of shape (rows,), or None
        Each row's class. None trains a density.
    settings : Settings
        What to train, and how.
    groups : array of shape (rows,), optional
        Where each row came from, such as its log or its robot. Validation holds out whole groups.
    times : array of shape (rows,), optional
        Each row's time in seconds, if the rows are a sequence. Where the groups are too few, validation
        then holds out runs, or else blocks of time.
    weights : array of shape (rows,), optional
        How many rows each one counts as.
    window : float, default 0
        The seconds of signal behind each row. Validation keeps overlapping rows apart.

    Returns
    -------
    Trained
    """
    settings._check_settings()
    schema, rows = describe(X, settings.leaves)
    if y is None:
        classes = Vocabulary(())
        labels = np.zeros(len(rows), int)
    else:
        classes, labels = encode_labels(_column("y", y, len(rows)))
    if groups is not None:
        groups, _ = pd.factorize(_column("groups", groups, len(rows)), use_na_sentinel=False)
    if times is not None:
        times = _finite_column("times", times, len(rows))
    if weights is not None:
        weights = _finite_column("sample_weight", weights, len(rows))
    data = TrainingSet(schema, rows, labels, groups, times, weights, window)

    fit = _fit_structure(data, settings)
    model = calibrated(data, classes, fit)
    smoothing = fit_smoothing(data, fit.held_out.rows, fit.held_out.proba(model.temperature))
    model = replace(model, notes=replace(model.notes, smoothing=smoothing))
    model.validate()
    if settings.reanchor:
        model = reanchored(model, data.rows, data.labels)
    return Trained(model, data, fit.held_out)


def _column(name: str, values: Any, rows: int) -> NDArray[Any]:
    column = column_or_1d(values)
    if len(column) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(column)}")
    return column


def _finite_column(name: str, values: Any, rows: int) -> Floats:
    column = _column(name, values, rows).astype(np.float64)
    unusable = ~np.isfinite(column)
    if unusable.any():
        raise ValueError(f"{name} is missing or infinite in row {unusable.argmax()}: drop such rows")
    return column


def _fit_structure(data: TrainingSet, settings: Settings) -> Fit:
    name = "mixture" if settings.structure == "auto" else settings.structure
    # Imported here, so that only Einsum networks wait for torch.
    structure = import_module(f"edgepc.structures.{name}.fit")
    return structure.fit(data, settings)
