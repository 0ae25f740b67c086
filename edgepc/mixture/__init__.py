"""The default model for sensor tables: for each class, a mixture whose components come from k-means."""

from __future__ import annotations

import numpy as np

from edgepc.fitting import Fit, TrainingSet, Trial
from edgepc.mixture.build import Recipe, build_mixture
from edgepc.progress import progress
from edgepc.settings import Settings

FOLDS = 5
ENOUGH_HELD_OUT = 1000


def fit_mixture(data: TrainingSet, settings: Settings) -> Fit:
    rng = np.random.default_rng(settings.random_state)
    recipe = Recipe(joint=settings.leaves != "gaussian", components=settings.units or 8)
    trials: list[Trial] = []
    for held in progress(data.folds(FOLDS, rng), "validating"):
        if held.any() and sum(len(trial.held_out) for trial in trials) < ENOUGH_HELD_OUT:
            trials.append(Trial(build_mixture(data.subset(~held), recipe, rng), np.flatnonzero(held)))
    return Fit(build_mixture(data, recipe, rng), trials)
