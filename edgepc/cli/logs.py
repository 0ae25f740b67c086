"""Reading the raw logs that a command's arguments name. This module is slow to import."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from edgepc.cli import options
from edgepc.data.logs import read_logs
from edgepc.report.rows import Rows
from edgepc_device.model.notes.source import Source
from edgepc_device.model.notes.windows import WindowSpec

LIST_LABEL = "label"  # the column of a list of runs


def read_windows(
    paths: Sequence[Path], source: Source, arguments: Namespace, window: float | WindowSpec
) -> tuple[Rows, WindowSpec]:
    """A row for each window, of so many seconds or as a bundle specifies. `source` says where labels are."""
    if len(paths) > 1:
        raise ValueError("--logs takes one table, which lists the logs in its columns run, file and label")
    windows = read_logs(paths[0], window, ignore=arguments.ignore, dialect=options.dialect(arguments))
    index = windows.X.index
    labels = None
    if windows.y is not None:
        labels = pd.Series(pd.Categorical(windows.y), index, name=source.label or LIST_LABEL)
    times = index.get_level_values("t").to_numpy(np.float64)
    return Rows(windows.X, labels, times, windows.groups), windows.spec
