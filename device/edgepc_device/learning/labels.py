"""From the labels that users give to class indices, with the classes that those labels start."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import MAX_CLASSES, Model
from edgepc_device.model.vocabulary import Vocabulary, is_missing

MAX_NEW_CLASSES = 64  # beyond those of the bundle
MAX_LABEL_LENGTH = 256
PASSED_OVER = -1  # in place of a class: a row with no values, which comes before its class has started


@dataclass(frozen=True)
class Encoded:
    labels: list[int]  # one for each row
    classes: Vocabulary  # the known ones, and then those that these rows start


def encode_labels(y: Any, rows: Floats, classes: Vocabulary, bundle: Model) -> Encoded:
    """Raise `ValueError` if any label is unusable. The rows of a density all get class 0."""
    if not classes.words:
        if y is not None:
            raise ValueError("this is a density model: it takes no labels")
        return Encoded([0] * len(rows), classes)
    values = _as_list(y, len(rows))
    labels = []
    for index, value in enumerate(values):
        label = None if is_missing(value) else classes.find(value)
        if label is None:
            _check_new_label(value, index, classes, bundle)
            label = PASSED_OVER
            if _has_values(rows[index : index + 1], bundle):
                label = len(classes)
                classes = classes.with_word(value)
        labels.append(label)
    if PASSED_OVER in labels:
        bundle.schema.check(rows)
        _check_all_started(values, classes)
    return Encoded(labels, classes)


def _as_list(y: Any, count: int) -> list[Any]:
    if y is None:
        raise ValueError("a classifier learns from labelled rows only: give a label for each row")
    if type(y) is not list:
        y = np.asarray(y, dtype=None if hasattr(y, "dtype") else object).tolist()
    if type(y) is not list or len(y) != count:
        raise ValueError(f"y must be a list of {count} labels, one for each row")
    return y


def _check_new_label(value: object, row: int, classes: Vocabulary, bundle: Model) -> None:
    if is_missing(value) or not str(value).strip():
        raise ValueError(f"row {row} has no label")
    if isinstance(value, float | np.floating) and not float(value).is_integer():
        raise ValueError(f"the label {value} in row {row} is neither text nor a whole number")
    if len(str(value)) > MAX_LABEL_LENGTH:
        raise ValueError(f"the label {value!r:.60} is longer than {MAX_LABEL_LENGTH} characters")
    limit = min(len(bundle.classes) + MAX_NEW_CLASSES, MAX_CLASSES)
    if len(classes) >= limit:
        raise ValueError(
            f"the new label {value!r:.60} would pass the limit of {limit} classes: reset one first"
        )


def _has_values(row: Floats, bundle: Model) -> bool:
    """Whether anything in a row would be learned. A glitch is learned as missing."""
    return not np.isnan(bundle.branches[-1].circuit.inputs.learnable(row)).all()


def _check_all_started(values: list[Any], classes: Vocabulary) -> None:
    for index, value in enumerate(values):
        if classes.find(value) is None:
            raise ValueError(
                f"row {index} cannot start the class {value!r:.60}, since every value is missing or far "
                "out of range: label a row that has readings"
            )
