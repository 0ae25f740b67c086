"""A model's answers to some rows, beside the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgepc.data.tables.checks import UNKNOWN, find_words
from edgepc.report import metrics
from edgepc.report.metrics import Mask
from edgepc.report.rows import Rows
from edgepc_device import Runtime
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.model import MAX_CLASSES
from edgepc_device.model.vocabulary import Vocabulary, Word, spelling


class Figure(NamedTuple):
    name: str
    form: str
    meaning: str


FIGURES = {
    "accuracy": Figure("accuracy", ".1%", "classified right"),
    "log_loss": Figure("log loss", ".3f", "nats; lower is better"),
    "calibration_error": Figure("calibration error", ".1%", "confidence against accuracy"),
    "log_likelihood": Figure("log-likelihood", ",.2f", "nats a row; higher is better"),
}


@dataclass(frozen=True, eq=False)
class Watched:
    """What `--watch` adds to each row's answer."""

    alarm: Mask
    sure: Mask  # all false from a density
    causes: Sequence[Sequence[str]]  # the features that the alarm names
    stuck: Sequence[Sequence[str]]  # the signals that were taken as missing, because they stuck at one value

    def subset(self, rows: Ints) -> Watched:
        causes = [self.causes[row] for row in rows]
        stuck = [self.stuck[row] for row in rows]
        return Watched(self.alarm[rows], self.sure[rows], causes, stuck)


@dataclass(frozen=True, eq=False)
class Answers:
    """What a model says of each row."""

    log_likelihoods: Floats
    proba: Floats  # (rows, classes); a density has no classes
    watched: Watched | None = None

    def subset(self, rows: Ints) -> Answers:
        watched = self.watched.subset(rows) if self.watched else None
        return Answers(self.log_likelihoods[rows], self.proba[rows], watched)


def answer_rows(runtime: Runtime, rows: Rows) -> Answers:
    """Answer each row on its own. `replay.answer` can take time into account."""
    log_likelihoods = [runtime.score_samples(batch.features) for batch in rows.batches("scoring")]
    proba = _proba(runtime, rows) if runtime.classes else np.empty((len(rows), 0))
    return Answers(np.concatenate(log_likelihoods), proba)


def _proba(runtime: Runtime, rows: Rows) -> Floats:
    return np.concatenate([runtime.predict_proba(batch.features) for batch in rows.batches("predicting")])


@dataclass(frozen=True, eq=False)
class Predictions:
    """A classifier's answers beside the truth. Classes that it lacks come last, with probability 0."""

    rows: Rows
    classes: list[Word]
    known: int  # how many of the classes the model has
    truth: Ints
    proba: Floats

    @classmethod
    def of(cls, rows: Rows, classes: Sequence[Word], proba: Floats) -> Predictions:
        assert rows.labels is not None
        column = str(rows.labels.name)
        truth = find_words(rows.labels.to_frame(), column, Vocabulary(classes))
        is_unknown = truth == UNKNOWN
        codes, unknown = pd.factorize(rows.labels[is_unknown].map(spelling).astype(object))
        if len(unknown) > MAX_CLASSES:
            raise ValueError(f"column {column!r} holds {len(unknown):,} labels that the model does not know")
        truth[is_unknown] = len(classes) + codes
        padded = np.pad(proba, [(0, 0), (0, len(unknown))])
        return cls(rows, [*classes, *unknown], len(classes), truth, padded)

    @property
    def unknown_classes(self) -> list[Word]:
        return self.classes[self.known :]

    @cached_property
    def guesses(self) -> Ints:
        return self.proba.argmax(axis=1)

    @cached_property
    def right(self) -> Mask:
        return np.asarray(self.guesses == self.truth)

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    def run_accuracies(self) -> Floats:
        """In the order of `rows.run_names`."""
        run_of_row = self.rows.run_of_row
        return np.bincount(run_of_row, self.right) / np.bincount(run_of_row)


@dataclass(frozen=True, eq=False)
class Scores:
    """All that is known of how a model did on some rows."""

    rows: Rows
    answers: Answers
    predictions: Predictions | None  # None from a density

    @classmethod
    def of(cls, rows: Rows, classes: Sequence[Word], answers: Answers) -> Scores:
        return cls(rows, answers, Predictions.of(rows, classes, answers.proba) if classes else None)

    def figures(self) -> dict[str, float]:
        """By the keys of `FIGURES`."""
        figures = {}
        if self.predictions:
            truth = self.predictions.truth
            proba = self.predictions.proba
            figures["accuracy"] = metrics.accuracy(truth, proba)
            figures["log_loss"] = metrics.log_loss(truth, proba)
            figures["calibration_error"] = metrics.expected_calibration_error(truth, proba)
        figures["log_likelihood"] = float(self.answers.log_likelihoods.mean())
        return figures


@dataclass(frozen=True)
class Curve:
    """The `main_score` of some rows, as a stream is learned."""

    scores: dict[int, float]  # by how many rows of the stream had been learned
    frozen: float  # that of the bundle alone


def main_score(runtime: Runtime, rows: Rows) -> float:
    """A classifier's accuracy, or a density's mean log-likelihood, with each row answered on its own."""
    if runtime.classes:
        return Predictions.of(rows, runtime.classes, _proba(runtime, rows)).accuracy
    return float(answer_rows(runtime, rows).log_likelihoods.mean())
