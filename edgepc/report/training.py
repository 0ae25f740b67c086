"""What `edgepc train` says of the model that it has made."""

from __future__ import annotations

import numpy as np

from edgepc.pipeline import Trained
from edgepc.report.content import counted, listed, printable
from edgepc.report.rows import Rows

_MOST_FEATURES = 60
_LONGEST_NAME = 40  # with room for a count after it


def training_lines(rows: Rows, trained: Trained) -> list[str]:
    model = trained.model
    kind = "classifier" if model.classes else "density, without labels,"
    features = []
    for feature in model.schema.features:
        values = f" ({counted(feature.size, 'value')})" if feature.categories else ""
        features.append(printable(feature.name, _LONGEST_NAME) + values if values else feature.name)
    lines = [
        f"trained a {kind} on {counted(len(rows), rows.noun)}",
        f"{counted(len(features), 'feature')}: {listed(features, _MOST_FEATURES)}",
    ]
    if model.classes:
        counts = zip(model.classes.words, np.bincount(trained.data.labels), strict=True)
        classes = [f"{printable(name, _LONGEST_NAME)} ({count:,})" for name, count in counts]
        lines.append(f"{counted(len(classes), 'class')}: {listed(classes)}")
    return lines
