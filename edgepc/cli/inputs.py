"""Loading the model and the rows that a command's arguments name. This module is slow to import."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from edgepc.cli import options
from edgepc.data.logs import WindowTable, read_logs
from edgepc.data.tables import read_table
from edgepc.data.tables.checks import check_values
from edgepc.data.tables.training import with_labels
from edgepc.report.scoring import Rows
from edgepc_device.learning.learner import Learner
from edgepc_device.model.model import Model
from edgepc_device.model.notes.windows import WindowSpec
from edgepc_device.storage.learner import open_learner

_log = logging.getLogger(__name__)

LOG_LABEL = "label"  # the column of a list of runs


def open_model(
    bundle: Path, state: Path | None = None, rule: str | None = None, **rule_options: float | None
) -> Learner:
    """A bundle with its state, which is only read."""
    if state and not state.exists():
        raise ValueError(f"--state: there is no folder {state}. Give the one that the device saves to.")
    learner = open_learner(bundle, state, rule, lock=False, **rule_options)
    if state and not learner.updates:
        _log.warning(f"nothing has been learned into {state}, so this is the bundle alone")
    return learner


def bundle_files(bundle: Path) -> dict[str, int]:
    """Each file's size in bytes."""
    return {path.name: path.stat().st_size for path in sorted(bundle.iterdir()) if path.is_file()}


def read_rows(
    files: Sequence[Path], model: Model, arguments: Namespace, text: Sequence[str], label: str | None = None
) -> pd.DataFrame:
    """The model's features, and the columns in `text`."""
    try:
        table = read_table(
            files,
            text=text,
            ignore=arguments.ignore,
            schema=model.schema,
            label=label,
            dialect=options.dialect(arguments),
        )
    except ValueError as error:
        if model.notes.windows is None:
            raise
        raise ValueError(
            f"{arguments.bundle} was trained on raw logs: to give it a list of runs, add --logs. "
            f"Read as a table of window features, {error}"
        ) from None
    check_values(table, model.schema)
    return table


def read_windows(files: Sequence[Path], window: float | WindowSpec, arguments: Namespace) -> WindowTable:
    if len(files) > 1:
        raise ValueError("--logs takes one table, which lists the logs in its columns run, file and label")
    if getattr(arguments, "label", None) not in (None, LOG_LABEL):
        raise ValueError(f"with --logs, the labels are in the column {LOG_LABEL!r}: leave out --label")
    return read_logs(files[0], window, ignore=arguments.ignore, dialect=options.dialect(arguments))


def labelled_windows(windows: WindowTable) -> pd.DataFrame:
    return windows.X.assign(**{LOG_LABEL: pd.Categorical(np.asarray(windows.y))})


def window_spec(model: Model, bundle: Path) -> WindowSpec:
    if model.notes.windows is None:
        raise ValueError(f"{bundle} was trained on a table, so it cannot take raw logs: leave out --logs")
    return model.notes.windows


def read_labelled(files: Sequence[Path], model: Model, arguments: Namespace) -> Rows:
    """Rows to score or to learn. A classifier gets those that have a label."""
    if arguments.logs:
        windows = read_windows(files, window_spec(model, arguments.bundle), arguments)
        if not len(model.classes):
            return Rows(windows.X, model.schema, None)
        if windows.y is None:
            raise ValueError(f"{files[0]} has no labels: give it a column {LOG_LABEL!r}")
        return Rows(labelled_windows(windows), model.schema, LOG_LABEL)
    if not len(model.classes):
        if arguments.label:
            raise ValueError(f"{arguments.bundle} is a density, which has no classes: leave out --label")
        return Rows(read_rows(files, model, arguments, text=[]), model.schema, None)
    label = arguments.label or model.notes.source.label
    if not isinstance(label, str):
        raise ValueError(f"{arguments.bundle} does not record which column holds the classes: pass --label")
    if arguments.label and model.schema.names.find(label) is not None:
        raise ValueError(f"--label: {label!r} is one of the model's features")
    table = read_rows(files, model, arguments, text=[label], label=None if arguments.label else label)
    return Rows(with_labels(table, label), model.schema, label)
