"""Judging recipes on held-out rows."""

from __future__ import annotations

import numpy as np
from scipy.special import log_softmax

from edgepc.progress import progress
from edgepc.structures.mixture.build import Recipe, build_mixture
from edgepc.training.calibration import best_temperature
from edgepc.training.fitting import HeldOut, TrainingSet, Trial
from edgepc.training.splits import Split, folds, smallest_unit

# Bounds on each fold, so that a huge table costs no more to judge than a large one.
MOST_FITTED = 20_000
LEAST_FITTED_PER_CLASS = 500
MOST_SCORED = 10_000
STRETCH = 100  # Rows that are scored stay in stretches this long, for what is fitted to their order.

# Recipes are compared on as many folds as it takes to score this many rows.
ENOUGH_SCORED = 1000
# Runs differ much more than rows do, so it takes more of their rows to tell recipes apart.
ENOUGH_SCORED_BY_RUN = 5000
LOSS_CAP_QUANTILE = 0.995  # A glitch must not decide.


class Judge:
    """Tries every recipe on the same folds, with the same seed."""

    def __init__(self, data: TrainingSet, rng: np.random.Generator) -> None:
        self._data = data
        self._splits = [_bounded(data, split, rng) for split in folds(data, rng)]
        self._seed = rng.integers(2**32)
        enough = ENOUGH_SCORED if smallest_unit(data) == "rows" else ENOUGH_SCORED_BY_RUN
        scored = np.cumsum([len(split.held) for split in self._splits])
        self._deciding_folds = int(np.searchsorted(scored, enough)) + 1
        self._losses: dict[Recipe, float] = {}

    def loss(self, recipe: Recipe) -> float:
        """A classifier's log loss at its best temperature, or a density's -log p(x). 0 without folds."""
        if self._splits and recipe not in self._losses:
            trials = self._trials(recipe, self._splits[: self._deciding_folds])
            self._losses[recipe] = _loss(self._data, HeldOut.from_trials(self._data, trials))
        return self._losses.get(recipe, 0.0)

    def trials(self, recipe: Recipe) -> list[Trial]:
        """The recipe on every fold. Those of `loss` are not kept, since wide ones would fill the memory."""
        return self._trials(recipe, self._splits)

    def _trials(self, recipe: Recipe, splits: list[Split]) -> list[Trial]:
        rng = np.random.default_rng(self._seed)
        trials = []
        for split in progress(splits, "validating"):
            circuit = build_mixture(self._data.subset(split.kept), recipe, rng)
            trials.append(Trial(circuit, split.held))
        return trials


def _bounded(data: TrainingSet, split: Split, rng: np.random.Generator) -> Split:
    is_kept = np.zeros(len(data.rows), bool)
    is_kept[split.kept] = True
    most = max(MOST_FITTED // data.class_count, LEAST_FITTED_PER_CLASS)
    kept = [rng.permutation(rows[is_kept[rows]])[:most] for rows in data.members()]

    every = int(np.ceil(len(split.held) / MOST_SCORED))
    stretch_of_row = np.arange(len(split.held)) // STRETCH
    return Split(np.sort(np.concatenate(kept)), split.held[stretch_of_row % every == 0])


def _loss(data: TrainingSet, held_out: HeldOut) -> float:
    labels = data.labels[held_out.rows]
    log_probabilities = held_out.log_joint
    if data.is_labelled:
        temperature = best_temperature(held_out.log_joint, labels)
        log_probabilities = log_softmax(held_out.log_joint / temperature, axis=1)
    losses = -log_probabilities[np.arange(len(labels)), labels]
    capped = np.minimum(losses, np.quantile(losses, LOSS_CAP_QUANTILE))
    weights = None if data.weights is None else data.weights[held_out.rows]
    return float(np.average(capped, weights=weights))
