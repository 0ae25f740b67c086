"""For how long each signal held one value in training, and from when on a held one is treated as missing."""

from __future__ import annotations

import numpy as np

from edgepc.training.calibration.answers import Answers
from edgepc.training.fitting import TrainingSet
from edgepc_device.model.circuit import Family, Floats, Ints
from edgepc_device.model.model import Model
from edgepc_device.model.notes.watch import Hold
from edgepc_device.stream.kernels.watch import count_holds
from edgepc_device.stream.stuck import SignalTable

FEWEST_ROWS = 30  # Fewer cannot show that a signal never holds.
HOLD_MARGIN = 3  # A signal is stuck once it has held so many times longer than it ever did in training.
SETTING_SHARE = 0.25  # One that held for this share of all rows is a setting, and is never stuck.
RARELY = 0.02  # A density doubts a signal at once if it held in fewer of the rows than this.
MOST_CELLS = 1_000_000  # of the table, that are looked at in one piece

# A classifier doubts a held signal as early as costs little accuracy on held-out rows. The costs are in the
# mean accuracy over classes, so that a rare class which shows by a signal at rest keeps that signal.
DOUBTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32)  # the rows to wait that are tried
COST_OF_ONE = 0.0075
COST_OF_ALL = 0.015
MOST_TRIED = 32  # signals. Each takes a pass over the held-out rows.


def calibrate_holds(data: TrainingSet, model: Model, answers: Answers) -> tuple[dict[str, Hold], Answers]:
    """The signals that can be found stuck, and the held-out answers without the values that are doubted."""
    if len(data.rows) < FEWEST_ROWS:
        return {}, answers
    if data.times is None and data.windows is None:
        return _holds_in_any_order(data), answers

    table = SignalTable.of(model, data.windows)
    held, longest, holding_share = _count(data, table.records, answers.indices)
    holds: dict[str, Hold] = {}
    budget = COST_OF_ALL
    tries = MOST_TRIED if data.is_labelled else 0
    for index, (name, signal, features) in enumerate(zip(*table, strict=True)):
        is_real = data.schema.features[signal["level_at"]].family == Family.REAL
        if not is_real or longest[index] >= SETTING_SHARE * len(data.rows):
            continue
        # A flat window is many equal samples, while two equal rows can be chance.
        by_chance = int(np.isnan(signal["flat_below"]))
        stuck_after = HOLD_MARGIN * int(longest[index]) + by_chance
        doubted_after = stuck_after
        if longest[index] == 0 or (holding_share[index] < RARELY and not data.is_labelled):
            doubted_after = 0
        elif tries:
            tries -= 1
            costs = _costs_of_doubt(answers, features, held[:, index])
            cheap = [wait for wait, cost in costs.items() if cost <= min(COST_OF_ONE, budget)]
            if cheap and cheap[0] < stuck_after:
                doubted_after = cheap[0]
                budget -= max(costs[doubted_after], 0.0)
                answers = answers.without(features, held[:, index] > doubted_after)
        holds[name] = Hold(doubted_after, stuck_after)
    return holds, answers


def _count(data: TrainingSet, signals: np.ndarray, wanted: Ints) -> tuple[Ints, Ints, Floats]:
    """The holds at some rows, and for each signal its longest hold and the share of rows in which it held."""
    piece_rows = max(MOST_CELLS // len(data.schema), 1)
    at_wanted = np.zeros((len(wanted), len(signals)), np.int64)
    longest = np.zeros(len(signals), np.int64)
    holding_rows = np.zeros(len(signals))
    for start in range(0, len(data.rows), piece_rows):
        piece = np.array(data.rows[start : start + piece_rows], np.float64, order="C")
        held = np.empty((len(piece), len(signals)), np.int64)
        count_holds(signals, piece, held)
        inside = (start <= wanted) & (wanted < start + len(piece))
        at_wanted[inside] = held[wanted[inside] - start]
        longest = np.maximum(longest, held.max(axis=0))
        holding_rows += (held > 0).sum(axis=0)
    return at_wanted, longest, holding_rows / len(data.rows)


def _costs_of_doubt(answers: Answers, features: list[int], held: Ints) -> dict[int, float]:
    """For each of `DOUBTS`, the accuracy that is lost if the signal is hidden after so many rows."""
    lost = answers.correct.astype(int) - answers.without(features, held > 0).correct
    class_sizes = np.bincount(answers.labels)
    weights = 1 / (class_sizes[answers.labels] * np.count_nonzero(class_sizes))
    return {wait: float((lost * weights)[held > wait].sum()) for wait in DOUBTS}


def _holds_in_any_order(data: TrainingSet) -> dict[str, Hold]:
    """If the rows may be shuffled, a feature can have held a value for as many rows as have that value."""
    step = 1 + data.rows.size // MOST_CELLS
    holds = {}
    for feature, column in zip(data.schema.features, data.rows[::step].T, strict=True):
        seen = column[~np.isnan(column)]
        if feature.family != Family.REAL or len(seen) < FEWEST_ROWS:
            continue
        _, counts = np.unique(seen, return_counts=True)
        if counts.max() < SETTING_SHARE * len(seen):
            longest = int(counts.max()) * step - 1
            stuck_after = HOLD_MARGIN * longest + 1
            holds[feature.name] = Hold(longest, stuck_after)
    return holds
