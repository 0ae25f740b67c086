"""Deciding, from training rows, what each feature and each class is."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgepc_device.model.circuit import Family, Ints
from edgepc_device.model.model import MAX_CLASSES
from edgepc_device.model.schema import Feature, NotANumberError, Schema, as_matrix
from edgepc_device.model.validation import MAX_VALUES
from edgepc_device.model.vocabulary import Vocabulary, Word, as_word, is_missing, spelling


def distinct_words(values: Iterable[object]) -> tuple[Word, ...]:
    """The labels or categories among some values, sorted, each in the type in which it came first."""
    words: dict[str, Word] = {}
    for value in dict.fromkeys(values):
        if not is_missing(value):
            words.setdefault(spelling(value), as_word(value))
    return tuple(sorted(words.values(), key=lambda word: (isinstance(word, str), word)))


def encode_labels(y: NDArray[Any]) -> tuple[Vocabulary, Ints]:
    """The classes, and each row's index among them."""
    codes, distinct = pd.factorize(y)
    if any(isinstance(label, float | np.floating) and label > np.floor(label) for label in distinct):
        raise ValueError("Unknown label type: continuous. Labels are text or whole numbers.")
    blank = [code for code, label in enumerate(distinct) if not str(label).strip()]
    if (unlabelled := np.isin(codes, [-1, *blank])).any():
        raise ValueError(f"y has no label (it is NaN or empty) in row {unlabelled.argmax()}: drop such rows")
    if len(distinct) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(distinct)} different labels, and a model may have {MAX_CLASSES} classes"
        )
    classes = Vocabulary(distinct_words(distinct))
    return classes, np.array([classes.find(label) for label in distinct], int)[codes]


def describe(X: Any, leaves: str) -> tuple[Schema, NDArray[Any]]:
    """The schema of a training table, and its encoded rows. A matrix of numbers is not copied."""
    frame = hasattr(X, "columns")
    if frame:
        names = [str(name).strip() for name in X.columns]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"more than one column is called {twice!r}")
        columns = [np.asarray(X[name]) for name in X.columns]
        declared = [list(getattr(X[name].dtype, "categories", ())) for name in X.columns]
    else:
        X = as_matrix(X)
        names, columns, declared = [f"x{i}" for i in range(X.shape[1])], list(X.T), [[]] * X.shape[1]
    if not columns or not len(columns[0]):
        raise ValueError("there is nothing to train on: X has no rows or no features")
    features = [_feature(*column, leaves) for column in zip(names, columns, declared, strict=True)]
    if leaves == "auto" and any(feature.categories == (0, 1) for feature in features):
        # Where every other number is a flag, so is a column that happens to be all 0 or all 1.
        real = [index for index, feature in enumerate(features) if feature.family == Family.REAL]
        if all(np.isin(pd.Series(columns[index]).dropna(), (0, 1)).all() for index in real):
            features = [
                Feature(f.name, Family.CATEGORY, 0, (0, 1)) if f.family == Family.REAL else f
                for f in features
            ]
    # Counts share one range, as pixels do: most of them never reach it in a given sample.
    trials = max((feature.trials for feature in features), default=0)
    features = [Feature(f.name, f.family, trials) if f.family == Family.COUNT else f for f in features]
    schema = Schema(features, named=frame)
    rows = X if not frame and X.dtype.kind in "fiu" and schema.takes_indices else schema.encode(X)
    schema.check(rows)
    return schema, rows


def _feature(name: str, column: NDArray[Any], declared: list[object], leaves: str) -> Feature:
    if column.dtype.kind in "mMc":
        raise ValueError(f"feature {name!r} has type {column.dtype}: drop it, or turn it into real numbers")
    if declared:
        return _category(name, declared)
    if column.dtype.kind not in "fiub":
        cells = pd.Series(column, dtype=object).dropna()
        if _is_text(name, cells):
            return _category(name, cells.tolist())
        column = Feature(name).encode_column(column)
    if leaves == "bernoulli":
        return Feature(name, Family.COUNT, trials=1)
    seen = column[np.isfinite(column)]
    if leaves == "binomial":
        return Feature(
            name, Family.COUNT, trials=int(np.clip(np.ceil(float(seen.max(initial=0))), 1, MAX_VALUES - 1))
        )
    if leaves == "categorical":
        return _category(name, np.unique(seen).tolist() or [0])
    flag = column.dtype.kind == "b" or (
        leaves == "auto" and 0 < (seen == 1).sum() == (seen != 0).sum() < len(seen)
    )
    return Feature(name, Family.CATEGORY, categories=(0, 1)) if flag else Feature(name)


def _is_text(name: str, cells: pd.Series) -> bool:
    """Whether cells are words rather than numbers. Numbers with a stray word among them are neither."""
    numeric = np.array(
        [isinstance(cell, numbers.Real) and not isinstance(cell, bool) for cell in cells], bool
    )
    if numeric.all():
        return False
    readable = pd.to_numeric(cells.astype(str), errors="coerce").notna().to_numpy()
    if 2 * readable.sum() <= len(cells):
        return True
    place = int((numeric if readable.all() else readable).argmin())
    raise NotANumberError(
        f"row {cells.index[place]}, feature {name!r}: {cells.iloc[place]!r:.60} is not a number, but most of "
        "the column reads as numbers. Each cell of the argument must be a string in a text feature and a "
        "number in a numeric one: convert the column, or make it a pandas categorical."
    )


def _category(name: str, values: list[object]) -> Feature:
    try:
        words = distinct_words(values)
    except (TypeError, ValueError) as error:
        raise NotANumberError(f"feature {name!r}: {error}") from None
    if len(words) > MAX_VALUES:
        raise ValueError(
            f"feature {name!r} has {len(words)} different values, and a category may have {MAX_VALUES}. "
            "If it is an id or a time, leave it out."
        )
    flag = all(isinstance(word, bool) for word in words)
    return Feature(name, Family.CATEGORY, categories=(0, 1) if flag else Vocabulary(words).words)
