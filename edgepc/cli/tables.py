"""Reading the tables that a command's arguments name. This module is slow to import."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from edgepc.cli import options
from edgepc.cli.columns import rejoined
from edgepc.data.logs.recordings import as_seconds
from edgepc.data.tables import column_names, read_table
from edgepc.data.tables.checks import check_values
from edgepc.data.tables.training import with_labels
from edgepc.report.content import counted
from edgepc.report.rows import Rows
from edgepc_device.model.circuit import Floats
from edgepc_device.model.notes.source import Source
from edgepc_device.model.schema import Schema

_log = logging.getLogger(__name__)

# Time may step back where a new run starts. If it does so at more of the steps than this, the rows are
# shuffled, or the newest comes first.
_MOST_STEPS_BACK = 0.25


def read_tables(
    files: Sequence[Path],
    source: Source,
    arguments: Namespace,
    *,
    schema: Schema | None = None,
    predicting: bool = False,
) -> Rows:
    """Rows for a model with this schema, or else for training. `source` says where labels and times are.

    For `predicting`, rows that lack their label stay, and the columns of --keep are read too.
    """
    rejoin_names(arguments, files[:1], [feature.name for feature in schema.features] if schema else [])
    roles = [name for name in (source.label, source.time) if name is not None]
    keep = arguments.keep if predicting else []
    categories = arguments.category if schema is None else []
    table = read_table(
        files,
        text=[*categories, *roles, *keep],
        ignore=arguments.ignore,
        schema=schema,
        label=None if schema is None or arguments.label else source.label,
        dialect=options.dialect(arguments),
    )
    if schema:
        check_values(table, schema)
    if source.label is not None and not predicting:
        table = with_labels(table, source.label)
    rows = Rows(
        features=table[list(schema.names.words)] if schema else table.drop(columns=roles),
        labels=None if source.label is None else table[source.label],
        kept=table[list(dict.fromkeys(keep))],
    )
    if source.time is not None:
        rows = _in_order_of_time(replace(rows, times=_seconds(table, source.time)), source.time)
    return rows


def rejoin_names(arguments: Namespace, files: Sequence[Path], known: Sequence[str] = ()) -> None:
    """Undo the splitting of flags such as --ignore where it cut a name in `known`, or of a file's column."""
    flags = [
        flag for flag in ("ignore", "category", "keep", "signals") if len(getattr(arguments, flag, ())) > 1
    ]
    if flags:
        columns = [*known, *(name for file in files for name in header_of(file, arguments))]
        for flag in flags:
            setattr(arguments, flag, rejoined(getattr(arguments, flag), columns))


def has_column(file: Path, name: str, arguments: Namespace) -> bool:
    return name.casefold() in map(str.casefold, header_of(file, arguments))


def header_of(file: Path, arguments: Namespace) -> list[str]:
    """A table's column names. None of a pipe, which can be read only once."""
    return column_names(file, options.dialect(arguments)) if file.is_file() else []


def _seconds(table: pd.DataFrame, column: str) -> Floats:
    words = table[column].cat.categories
    numbers = pd.to_numeric(words, errors="coerce").to_numpy(np.float64)
    if not np.isfinite(numbers).all():
        return as_seconds(table, column)
    return np.append(numbers, np.nan)[table[column].cat.codes]


def _in_order_of_time(rows: Rows, column: str) -> Rows:
    """The rows that have a time. Those of a file that is not in order are sorted."""
    assert rows.times is not None
    times = rows.times
    timed = ~np.isnan(times)
    if not timed.any():
        raise ValueError(f"{rows.run_names[0]}: no row has a time in column {column!r}")
    if not timed.all():
        first = rows.place(int(timed.argmin()))
        _log.warning(f"left out {counted(int((~timed).sum()), 'row')} with no time. The first is {first}.")
    order = []
    for file, members in zip(rows.run_names, rows.runs(), strict=True):
        members = members[timed[members]]
        steps = np.diff(times[members])
        if (steps < 0).sum() > _MOST_STEPS_BACK * np.count_nonzero(steps):
            _log.warning(f"{file}: the rows are not in order of time, so they are sorted by {column!r}")
            members = members[np.argsort(times[members], kind="stable")]
        order.append(members)
    return rows.subset(np.concatenate(order))
