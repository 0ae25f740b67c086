"""What to tell the user about logs that can be read, but probably do not say what was meant."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

from edgepc.data.logs.recordings import Recording, Run
from edgepc.data.tables.training import TIME_OR_ID, counts_up, report_times_and_ids
from edgepc_device.model.notes.windows import WindowSpec
from edgepc_device.model.vocabulary import suggestion

_log = logging.getLogger(__name__)

_LABEL = re.compile(r"(?i)(^|[\W_])(label|class)([\W_]|$)|^(labels|target|ground_?truth)$")


def report_suspects(recordings: Sequence[Recording], names: Sequence[str]) -> None:
    """Signals that are probably labels, counters, or several sensors in one column."""
    if labels := [repr(name) for name in names if _LABEL.search(name)]:
        _log.warning(
            f"learning from what looks like a label: {', '.join(labels)}. That flatters a test and fails on "
            f"the device. To leave it out, pass --ignore {','.join(labels)}."
        )
    report_times_and_ids(
        [repr(name) for name in names if TIME_OR_ID.search(name) or _counts_up(recordings, name)]
    )
    if mixed := next((r for r in recordings if r.alternating and r.signals), None):
        _log.warning(
            f"{mixed.path}: if the column {mixed.alternating!r} names each line's sensor, then "
            f"{next(iter(mixed.signals))!r} mixes them into one signal. Give each sensor a column of its own."
        )


def _counts_up(recordings: Sequence[Recording], name: str) -> bool:
    columns = [r.signals[name] for r in recordings if name in r.signals]
    return counts_up(np.concatenate([np.diff(values[~np.isnan(values)]) for values in columns]))


def report_double_labels(runs: Sequence[Run]) -> None:
    """One stretch of one file, which two runs label differently."""
    users: dict[Path, list[Run]] = defaultdict(list)
    for run in runs:
        for recording in run.recordings:
            users[recording.path.resolve()].append(run)
    for path, sharing in users.items():
        for run, other_run in combinations(sharing, 2):
            for one, other in product(run.spans, other_run.spans):
                if one.label != other.label and max(one.start, other.start) < min(one.end, other.end):
                    _log.warning(
                        f"the same time of {path.name} is {one.label!r} in run {run.name!r} ({one.place}) "
                        f"and {other.label!r} in run {other_run.name!r} ({other.place}). "
                        "Check the file's name, or give each label a 'from' and a 'to'."
                    )
                    return


def report_absent(runs: Sequence[Run], names: Sequence[str]) -> None:
    for name in names:
        without = [run.name for run in runs if not run.has(name)]
        if len(without) == len(runs):
            spare = {other for run in runs for r in run.recordings for other in r.signals} - set(names)
            raise ValueError(
                f"no log has the signal {name!r}.{suggestion(name, spare)} "
                "If the sensor is absent, give it an empty column."
            )
        if without:
            _log.warning(
                f"{len(without)} of {len(runs)} runs have no signal {name!r}, such as {without[0]!r}"
            )


def report_mostly_missing(runs: Sequence[Run], spec: WindowSpec, X: pd.DataFrame) -> None:
    """Signals that a run has, but that most of its windows lack. Those of one sensor share a notice."""
    shares = X.isna().groupby(level="run").mean()
    signals: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for signal in spec.signals:
        share = shares[signal.features[0]]
        if poor := tuple(run.name for run in runs if share.get(run.name, 0) > 0.5 and run.has(signal.name)):
            signals[poor].append(repr(signal.name))
    for poor, names in signals.items():
        _log.warning(
            f"in {len(poor)} of {len(runs)} runs, such as {poor[0]!r}, most windows lack {', '.join(names)}. "
            "Unless the sensor was off or is that slow, check the clock and the unit of time in its file."
        )
