"""Knowing when the model does not know: a threshold on -log p(x), and drift.

A row's **surprise** is -log p(x), less what each of its features usually adds to that. So a row with a dead
sensor can be compared with the complete rows that the threshold was calibrated on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgepc_device.inference.engine import Engine
from edgepc_device.model.circuit import Floats
from edgepc_device.model.notes.novelty import RATES, NoveltyCalibration

HIDDEN_SHARES = (0.1, 0.3, 0.6, 0.9)  # of the features, which calibration hides in turn
HIDDEN_ROWS = 250  # for each share
MOST_NAMED = 8  # features that an explanation names
FOLLOW_STEP = 0.02  # of the distance from the median surprise to the threshold

DRIFT_RATE = 0.05  # of the rows count as unusual at home
DRIFT_MEMORY = 50  # rows
DRIFT_STARTS, DRIFT_ENDS = 0.5, 0.15  # shares of unusual rows


class _Scored(NamedTuple):
    cost: Floats  # -log p(x) of each row
    seen: NDArray[np.bool_]  # which of its features are there

    def surprise(self, usual: Floats) -> Floats:
        return self.cost - self.seen @ usual


def _scored(parts: Sequence[tuple[Engine, Floats]]) -> _Scored:
    costs = [-engine.log_prob(np.ascontiguousarray(rows)) for engine, rows in parts]
    return _Scored(np.concatenate(costs), np.vstack([~np.isnan(rows) for _, rows in parts]))


def calibrate(held_out: Sequence[tuple[Engine, Floats]]) -> NoveltyCalibration:
    """A bundle's novelty notes, from models that are like its own, each with rows that it never saw."""
    rng = np.random.default_rng(0)
    each = math.ceil(HIDDEN_ROWS / len(held_out))
    chosen = [(engine, rows[np.resize(rng.permutation(len(rows)), each)]) for engine, rows in held_out]
    whole = _scored(chosen)
    hidden = [
        _scored([(engine, _hide(rng, rows, share)) for engine, rows in chosen]) for share in HIDDEN_SHARES
    ]
    usual = _usual_costs(
        np.log(held_out[0][0].model.factory.circuit.inputs.scale),
        np.vstack([whole.seen & ~part.seen for part in hidden]).astype(np.float64),
        np.concatenate([whole.cost - part.cost for part in hidden]),
    )
    complete = _scored(held_out)
    # A new row exceeds the k-th of n sorted rows with probability 1 - k / (n + 1).
    quantiles = np.quantile(complete.surprise(usual), 1 - np.array(RATES), method="weibull")
    levels = {round(complete.seen.sum(axis=1).mean(), 2): quantiles}  # by the number of features seen
    for part in hidden:
        if (some := part.seen.any(axis=1)).any():
            # Few rows were hidden, so the far tail takes its shape from all the complete ones.
            after, before = part.surprise(usual)[some], whole.surprise(usual)[some]
            moved = np.median(after) + _width(after) / _width(before) * (quantiles - np.median(before))
            levels.setdefault(round(part.seen[some].sum(axis=1).mean(), 2), moved)
    counts = sorted(levels)
    thresholds = np.array([levels[count] for count in counts])
    return NoveltyCalibration(usual.round(4), np.array(counts, float), thresholds.round(4))


def _hide(rng: np.random.Generator, rows: Floats, share: float) -> Floats:
    """Rows with features missing: scattered in half of them, and in the rest adjacent, as a sensor's are."""
    count, width = rows.shape
    rank = (np.arange(width) + rng.integers(width, size=(count, 1))) % width
    rank[::2] = rng.permuted(rank[::2], axis=1)
    return np.where(rank < max(1, round(share * width)), np.nan, rows)


def _usual_costs(guess: Floats, removed: Floats, saved: Floats) -> Floats:
    """What each feature adds to -log p(x): ridge regression on what hiding it saved, around a first guess."""
    saved = saved - removed @ guess
    per_feature = saved / np.maximum(removed.sum(axis=1), 1)
    common = np.median(per_feature)
    rest = saved - common * removed.sum(axis=1)
    rest = np.clip(rest, *np.quantile(rest, [0.02, 0.98]))  # A glitch must not set a feature's cost.
    if removed.shape[1] > len(removed):
        return guess + common + removed.T @ np.linalg.solve(removed @ removed.T + np.eye(len(removed)), rest)
    return guess + common + np.linalg.solve(removed.T @ removed + np.eye(len(guess)), removed.T @ rest)


def _width(surprise: Floats) -> float:
    return float(np.quantile(surprise, 0.95) - np.median(surprise)) + 1e-6


class Novelty:
    """Judges rows by a bundle's calibration, and follows what the device learns."""

    def __init__(self, calibration: NoveltyCalibration, rate: float) -> None:
        self._usual = calibration.usual
        self._counts = calibration.counts
        self.rate = rate
        self.allowance = 0.0  # by how much learning has raised the threshold
        self._novel_at, self._unusual_at, median = (
            np.array([np.interp(np.log(r), np.log(RATES), level) for level in calibration.thresholds])
            for r in (rate, DRIFT_RATE, 0.5)
        )
        self._step = FOLLOW_STEP * max(float(self._novel_at[-1] - median[-1]), 1.0)
        self._limits = lru_cache(64)(self._limits_of)

    def _limits_of(self, missing: bytes) -> tuple[float, float]:
        """The values of -log p(x) above which a row with these features missing is novel, and unusual."""
        seen = ~np.frombuffer(missing, bool)
        if not seen.any():
            return np.inf, np.inf
        usual, count = float(seen @ self._usual), seen.sum()
        novel, unusual = (np.interp(count, self._counts, at) for at in (self._novel_at, self._unusual_at))
        return usual + float(novel), usual + float(unusual)

    def excess(self, row: Floats, log_prob: float) -> float:
        """By how much a row's surprise exceeds the threshold. Above 0, the row is novel."""
        return -log_prob - self.allowance - self._limits(np.isnan(row).tobytes())[0]

    def judge(self, row: Floats, log_prob: float) -> tuple[bool, bool]:
        """Whether a row is novel, and whether it is unusual, which is what `Drift` counts."""
        novel, unusual = self._limits(np.isnan(row).tobytes())
        return -log_prob - self.allowance > novel, -log_prob - self.allowance > unusual

    def follow(self, novel: bool) -> None:
        """Note whether a row was novel just before it was learned, which makes it a held-out row.

        The threshold settles where such rows are novel at the stated rate. It never falls below the
        factory's, or a parked robot would make everything else novel.
        """
        self.allowance = max(0.0, self.allowance + self._step * (novel - self.rate))

    def explain(self, row: Floats, log_prob: Callable[[Floats], Floats]) -> list[int]:
        """The features without which a novel row is not novel, the most surprising first."""
        row, named = row.reshape(-1).copy(), list[int]()
        excess = self.excess(row, log_prob(row[None])[0])
        candidates = np.flatnonzero(~np.isnan(row))
        while excess > 0 and len(named) < MOST_NAMED:
            # Two wrong features can vouch for each other, so each is also judged alone.
            without, alone = np.tile(row, (len(candidates), 1)), np.full((len(candidates), len(row)), np.nan)
            without[np.arange(len(candidates)), candidates] = np.nan
            alone[np.arange(len(candidates)), candidates] = row[candidates]
            left = np.array(list(map(self.excess, without, log_prob(without))))
            own = np.array(list(map(self.excess, alone, log_prob(alone))))
            order = np.argsort(left - np.maximum(own, 0))
            named.append(int(candidates[order[0]]))
            row, excess = without[order[0]], left[order[0]]
            candidates = candidates[order[1 : 4 * MOST_NAMED]]  # keeps a wide row's cost linear
        return named


class Drift:
    """Notices when unusual rows stop being the exception, and when they are again."""

    def __init__(self) -> None:
        self.drifting = False
        self._share = DRIFT_RATE

    def observe(self, unusual: bool) -> str | None:
        """Count the stream's next row. Returns "started" or "ended" if drift does so with it."""
        self._share += (unusual - self._share) / DRIFT_MEMORY
        if self.drifting == (self._share > (DRIFT_ENDS if self.drifting else DRIFT_STARTS)):
            return None
        self.drifting = not self.drifting
        return "started" if self.drifting else "ended"
