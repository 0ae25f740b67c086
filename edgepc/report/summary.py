"""A classifier's scores in a few lines, for the terminal."""

from __future__ import annotations

import numpy as np

from edgepc.report import findings, metrics
from edgepc.report.content import Table, percent, printable
from edgepc.report.scoring import Predictions
from edgepc.report.text import table_lines

_MOST_CLASSES = 40


def summary_lines(predictions: Predictions, subject: str) -> list[str]:
    """The accuracy, which `subject` names, beside that of guessing. Then the runs, and each class."""
    commonest, guessing = findings.commonest_class(predictions)
    lines = [
        f"{subject}: {percent(predictions.accuracy)} ({findings.interval(predictions)})",
        f"always guessing the commonest class, {commonest}: {percent(guessing)}",
    ]
    lines += filter(None, [findings.doubt(predictions), findings.run_range(predictions)])
    return [*lines, *(f"  {line}" for line in table_lines(_class_table(predictions)))]


def _class_table(predictions: Predictions) -> Table:
    """Of very many classes, the weakest."""
    scores = metrics.class_scores(predictions.truth, predictions.proba)
    weakest = np.argsort(scores.recall, kind="stable")[:_MOST_CLASSES]
    lines = []
    for index in np.sort(weakest):
        mistake, share = findings.usual_mistake(predictions, predictions.truth == index)
        lines.append(
            [
                printable(predictions.classes[index]),
                f"{scores.rows[index]:,}",
                percent(scores.recall[index]),
                f"{mistake} ({percent(share)})" if mistake else "",
            ]
        )
    title = "class" if len(lines) == len(predictions.classes) else f"weakest {len(lines)} classes"
    return Table([title, f"{predictions.rows.noun}s", "right", "most often taken for"], lines, numeric=[1, 2])
