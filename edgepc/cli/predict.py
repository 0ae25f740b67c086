"""Write a prediction for each row, as CSV on standard output.

The columns are the predicted label, log_prob (log p(x), which is low for an unusual row) and each class's
probability, as p_CLASS. A density gives log_prob alone.

  edgepc predict mower rows.csv --keep time > predictions.csv
"""

from __future__ import annotations

import csv
import re
import sys
from argparse import ArgumentParser, Namespace

from edgepc.cli import options

_FORMULA = re.compile(r"[=@\t\r]|[-+](?![0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?\Z)")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    parser.add_argument("--keep", **options.columns_option("columns to copy to the output, such as an id"))
    options.add_table_options(parser)


def run(arguments: Namespace) -> None:
    from edgepc.cli.inputs import open_model, read_rows, read_windows, window_spec
    from edgepc.report.scoring import batches
    from edgepc_device import Runtime

    learner = open_model(arguments.bundle, arguments.state)
    runtime = Runtime(learner)
    if arguments.logs:
        if arguments.keep:
            raise ValueError("--keep is for tables. With --logs, each window's run and end time are written.")
        spec = window_spec(learner.rule.bundle, arguments.bundle)
        table, keep = read_windows(arguments.data, spec, arguments).X.reset_index(), ["run", "t"]
    else:
        table, keep = (
            read_rows(arguments.data, learner.rule.bundle, arguments, arguments.keep),
            arguments.keep,
        )
    labels = [_as_text(word) for word in runtime.classes]
    header = ["label", "log_prob", *(f"p_{word}" for word in runtime.classes)] if labels else ["log_prob"]
    kept = [f"input_{name}" if name in header else _as_text(name) for name in keep]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*kept, *header])
    for batch in batches(table, "predicting"):
        features = batch[runtime.features]
        columns = [[_as_text(cell) for cell in batch[name]] for name in keep]
        numbers = [runtime.score_samples(features)]
        if labels:
            proba = runtime.predict_proba(features)
            columns.append([labels[index] for index in proba.argmax(axis=1)])
            numbers += list(proba.T)
        columns += [[f"{number:.6g}" for number in column.tolist()] for column in numbers]
        writer.writerows(zip(*columns, strict=True))


def _as_text(cell: object) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    text = str(cell) if cell == cell else ""
    return f"'{text}" if _FORMULA.match(text) else text
