"""Scoring a runtime on rows, before, while and after it learns a stream."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgepc.data.tables import place_of
from edgepc.data.tables.checks import UNKNOWN, find_words
from edgepc.progress import progress
from edgepc.report import metrics
from edgepc_device import Runtime
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.model import MAX_CLASSES
from edgepc_device.model.schema import Schema
from edgepc_device.model.vocabulary import Vocabulary, Word, spelling

_BATCH_ROWS = 10_000
_STREAM_STEPS = 20


class Figure(NamedTuple):
    name: str
    form: str
    meaning: str


FIGURES = {
    "accuracy": Figure("accuracy", ".1%", "rows classified right"),
    "log_loss": Figure("log loss", ".3f", "nats; lower is better"),
    "calibration_error": Figure("calibration error", ".1%", "confidence against accuracy"),
    "log_likelihood": Figure("log-likelihood", ",.2f", "nats a row; higher is better"),
}


@dataclass(frozen=True)
class Rows:
    """A table for a model: its features, and its label column unless the model is a density."""

    table: pd.DataFrame
    schema: Schema
    label: str | None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def features(self) -> pd.DataFrame:
        return self.table.drop(columns=self.label) if self.label else self.table

    def matrix(self) -> NDArray[Any]:
        """The features in the form that a runtime takes fastest, for giving it one row at a time."""
        return (
            self.schema.encode(self.features) if self.schema.takes_indices else self.features.to_numpy(object)
        )

    def sample(self, most: int) -> Rows:
        return self if len(self) <= most else replace(self, table=self.table.sample(most, random_state=0))


@dataclass(frozen=True)
class Predictions:
    """A classifier's answers beside the truth. Classes that it lacks come last, with probability 0."""

    classes: list[Word]
    known: int  # how many of the classes the model has
    truth: Ints
    proba: Floats


def batches(table: pd.DataFrame, description: str) -> Iterator[pd.DataFrame]:
    for start in progress(range(0, len(table), _BATCH_ROWS), description):
        yield table.iloc[start : start + _BATCH_ROWS]


def predictions(runtime: Runtime, rows: Rows) -> Predictions:
    known = Vocabulary(runtime.classes)
    truth = find_words(rows.table, str(rows.label), known)
    codes, unknown = pd.factorize(rows.table[rows.label][truth == UNKNOWN].map(spelling).astype(object))
    if len(unknown) > MAX_CLASSES:
        raise ValueError(f"column {rows.label!r} holds {len(unknown):,} labels that the model does not know")
    truth[truth == UNKNOWN] = len(known) + codes
    proba = np.concatenate([runtime.predict_proba(batch) for batch in batches(rows.features, "predicting")])
    return Predictions(
        [*known.words, *unknown], len(known), truth, np.pad(proba, [(0, 0), (0, len(unknown))])
    )


def log_likelihoods(runtime: Runtime, rows: Rows) -> Floats:
    return np.concatenate([runtime.score_samples(batch) for batch in batches(rows.features, "scoring")])


def main_score(runtime: Runtime, rows: Rows) -> float:
    """A classifier's accuracy, or a density's mean log-likelihood."""
    if not rows.label:
        return float(log_likelihoods(runtime, rows).mean())
    answers = predictions(runtime, rows)
    return metrics.accuracy(answers.truth, answers.proba)


@dataclass(frozen=True)
class Scores:
    log_likelihoods: Floats
    answers: Predictions | None

    @classmethod
    def of(cls, runtime: Runtime, rows: Rows) -> Scores:
        return cls(log_likelihoods(runtime, rows), predictions(runtime, rows) if rows.label else None)

    def figures(self) -> dict[str, float]:
        figures = {}
        if self.answers:
            truth, proba = self.answers.truth, self.answers.proba
            figures["accuracy"] = metrics.accuracy(truth, proba)
            figures["log_loss"] = metrics.log_loss(truth, proba)
            figures["calibration_error"] = metrics.expected_calibration_error(truth, proba)
        return figures | {"log_likelihood": float(self.log_likelihoods.mean())}


def learn(runtime: Runtime, stream: Rows) -> Iterator[int]:
    """Learn a stream row by row, as the agent does, pausing at times to give the number of rows so far."""
    # Squares: the first rows change the most.
    pauses = set(np.ceil(len(stream) * np.linspace(0, 1, _STREAM_STEPS + 1) ** 2).astype(int).tolist())
    matrix, labels = stream.matrix(), stream.table[stream.label].tolist() if stream.label else None
    for row in progress(range(len(stream)), "adapting"):
        try:
            runtime.update(matrix[row : row + 1], labels and labels[row : row + 1])
        except ValueError as error:
            raise ValueError(f"{place_of(stream.table, row)}: {error}") from None
        if row + 1 in pauses:
            yield row + 1
