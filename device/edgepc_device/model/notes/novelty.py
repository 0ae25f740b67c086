"""How surprising familiar rows are, as training measured it. `stream/novelty.py` judges rows by this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgepc_device.model.circuit import Floats

RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # false-alarm rates with a stored threshold
MEDIAN = 0.5  # the rate at which rows exceed their median


@dataclass(frozen=True, eq=False)
class NoveltyCalibration:
    usual: Floats  # (features,) what each feature usually adds to -log p(x)
    counts: Floats  # (levels,) how many features a row has at each level, ascending
    thresholds: Floats  # (levels, rates) the surprise that familiar rows exceed at each of `RATES`

    def __post_init__(self) -> None:
        fits = self.usual.ndim == 1 and self.thresholds.shape == (*self.counts.shape, len(RATES))
        finite = np.isfinite(self.thresholds).all() and np.isfinite(self.usual).all()
        if not (fits and finite and self.thresholds.size):
            raise ValueError("the novelty calibration does not fit the model")

    def exceeded_by(self, rate: float) -> Floats:
        """(features + 1,): the surprise that this share of familiar rows exceed, by the features seen."""
        at_levels = [np.interp(np.log(rate), np.log(RATES), level) for level in self.thresholds]
        return np.interp(np.arange(len(self.usual) + 1), self.counts, at_levels)

    def surprise(self, rows: Floats, log_probs: Floats) -> Floats:
        """By how much each row's surprise exceeds the median one. NaN for a row with no values."""
        seen = ~np.isnan(rows)
        counts = seen.sum(axis=1)
        return np.where(counts > 0, -log_probs - seen @ self.usual - self.exceeded_by(MEDIAN)[counts], np.nan)

    def to_notes(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> NoveltyCalibration:
        try:
            return cls(*(np.array(notes[name], float) for name in ("usual", "counts", "thresholds")))
        except (KeyError, TypeError) as error:
            raise ValueError(f"the novelty calibration is unusable: {error!r}") from None
