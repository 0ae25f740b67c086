"""The page that answers "should I ship this?"."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgepc.data.tables import place_of
from edgepc.report import charts, metrics, probes
from edgepc.report.content import (
    Headline,
    Report,
    Section,
    Table,
    byte_size,
    counted,
    listed,
    percent,
    printable,
)
from edgepc.report.scoring import FIGURES, Predictions, Rows, Scores
from edgepc_device import Runtime

_LEAST_LIKELY_ROWS = 10
_NOTABLE_GAP = 0.05  # between confidence and accuracy


@dataclass(frozen=True)
class Evaluation:
    """What `edgepc evaluate` found."""

    name: str
    sources: str  # the files, in words
    bundle_bytes: int
    runtime: Runtime  # after any adaptation
    rows: Rows
    scores: Scores
    frozen: Scores | None  # the bundle alone, if a state or a stream changed it
    curve: Sequence[tuple[int, float]]  # rows learned from the stream, and the main score by then


def evaluation_report(evaluation: Evaluation) -> Report:
    answers = evaluation.scores.answers
    sections = _classifier_sections(evaluation, answers) if answers else _density_sections(evaluation)
    return Report(f"Evaluation of {evaluation.name}", evaluation.sources, _headlines(evaluation), sections)


def _headlines(evaluation: Evaluation) -> list[Headline]:
    now = evaluation.scores.figures()
    frozen = evaluation.frozen.figures() if evaluation.frozen else None
    headlines = []
    for key, (name, form, meaning) in FIGURES.items():
        if key in now:
            detail = f"frozen: {frozen[key]:{form}}" if frozen else meaning
            headlines.append(Headline(name.capitalize(), f"{now[key]:{form}}", detail))
    micros = 1e6 * probes.seconds_per_row(evaluation.runtime, evaluation.rows)
    latency = f"{micros:.3g} µs" if micros < 999 else f"{micros / 1000:,.1f} ms"
    return [
        *headlines,
        Headline("Size", byte_size(evaluation.bundle_bytes), "the bundle on disk"),
        Headline("Latency", latency, "a row, on this host"),
    ]


def _classifier_sections(evaluation: Evaluation, answers: Predictions) -> list[Section]:
    truth, proba = answers.truth, answers.proba
    losses, measured = probes.sensor_losses(evaluation.runtime, evaluation.rows)
    return [
        Section("What to know before shipping", points=_findings(evaluation, answers, losses), wide=True),
        *_adaptation(evaluation, "accuracy"),
        Section(
            "Confusion matrix",
            "The colour is the share of the true class's rows.",
            picture=charts.confusion_matrix(metrics.confusion(truth, proba), answers.classes),
        ),
        Section(
            "Scores per class",
            "Recall: how many of a class's rows are found. Precision: how often that answer is right.",
            table=_class_table(answers, evaluation.frozen.answers if evaluation.frozen else None),
        ),
        Section(
            "Calibration",
            "Below the diagonal, the model is surer than it should be.",
            picture=charts.calibration(metrics.reliability(truth, proba)),
        ),
        Section(
            "When a sensor is missing",
            f"Its features are marginalised out. Measured on {counted(measured, 'row')}.",
            picture=charts.sensor_losses(list(losses), [100 * loss for loss in losses.values()]),
        ),
    ]


def _findings(evaluation: Evaluation, answers: Predictions, losses: dict[str, float]) -> list[str]:
    truth, proba, names = answers.truth, answers.proba, [printable(name) for name in answers.classes]
    accuracy, counts = metrics.accuracy(truth, proba), metrics.confusion(truth, proba)
    low, high = metrics.accuracy_interval(accuracy, len(truth))
    rows = counts.sum(axis=1)
    points = [
        f"It is right on {percent(accuracy)} of {counted(len(truth), 'row')} (95% interval {percent(low)} to "
        f"{percent(high)}, if the rows are independent). Always answering “{names[rows.argmax()]}” would "
        f"score {percent(rows.max() / len(truth))}."
    ]
    if evaluation.frozen:
        gain = accuracy - evaluation.frozen.figures()["accuracy"]
        points.append(f"Adaptation {'gains' if gain >= 0 else 'loses'} {abs(100 * gain):.1f} points.")
    if accuracy < 1:
        recall = metrics.class_scores(truth, proba).recall
        weakest = int(np.nanargmin(recall))
        rival = np.where(np.arange(len(names)) == weakest, -1, counts[weakest]).argmax()
        points.append(
            f"The weakest class is “{names[weakest]}”: {percent(recall[weakest])} of its rows are found, and "
            f"{percent(counts[weakest, rival] / rows[weakest])} are taken for “{names[rival]}”."
        )
    if unknown := answers.classes[answers.known :]:
        points.append(
            f"The model has never seen these classes, so their rows are all wrong: {listed(unknown)}."
        )
    if untested := [name for name, count in zip(names, rows, strict=True) if not count]:
        points.append(f"No row tests these classes: {listed(untested)}.")
    confidence = float(proba.max(axis=1).mean())
    if abs(confidence - accuracy) > _NOTABLE_GAP:
        points.append(
            f"It is {'over' if confidence > accuracy else 'under'}confident: it gives its answers a mean "
            f"probability of {percent(confidence)}. Allow for that in any threshold."
        )
    sensor, loss = next(iter(losses.items()))
    if loss > 0:
        points.append(
            f"It depends most on {printable(sensor)}, without which it loses {100 * loss:.1f} points."
        )
    return points


def _class_table(answers: Predictions, frozen: Predictions | None) -> Table:
    scores = metrics.class_scores(answers.truth, answers.proba)
    header = ["class", "rows", "precision", "recall", "F1"]
    columns = [scores.precision, scores.recall, scores.f1]
    if frozen:  # Its classes may be in another order, so it is scored row by row.
        found = np.bincount(answers.truth, frozen.proba.argmax(axis=1) == frozen.truth, len(answers.classes))
        header.append("frozen recall")
        columns.append(found / np.where(scores.rows, scores.rows, np.nan))
    rows = [
        [printable(name), f"{count:,}", *map(percent, shares)]
        for name, count, *shares in zip(answers.classes, scores.rows, *columns, strict=True)
    ]
    return Table(header, rows, numeric=range(1, len(header)))


def _adaptation(evaluation: Evaluation, figure: str) -> list[Section]:
    if not (evaluation.curve and evaluation.frozen):
        return []
    learned, scores = zip(*evaluation.curve, strict=True)
    name = FIGURES[figure].name
    chart = charts.adaptation_curve(learned, scores, evaluation.frozen.figures()[figure], name)
    return [
        Section(
            "Adaptation", f"The {name} on the test rows, as the stream is learned.", picture=chart, wide=True
        )
    ]


def _density_sections(evaluation: Evaluation) -> list[Section]:
    values = evaluation.scores.log_likelihoods
    least = np.argsort(values, kind="stable")[:_LEAST_LIKELY_ROWS]
    rows = [[place_of(evaluation.rows.table, row), f"{values[row]:,.2f}"] for row in least]
    return [
        *_adaptation(evaluation, "log_likelihood"),
        Section(
            "Log-likelihood of the rows",
            "The lowest 1% are counted in the first bar.",
            picture=charts.histogram(np.maximum(values, np.quantile(values, 0.01)), "log-likelihood"),
        ),
        Section("The least likely rows", table=Table(["row", "log-likelihood"], rows, numeric=[1])),
    ]
