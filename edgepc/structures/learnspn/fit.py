"""The entry: data and settings in, a fit out."""

from __future__ import annotations

import numpy as np

from edgepc.structures.learnspn.build import Choice, Forest
from edgepc.structures.learnspn.search import search
from edgepc.training.fitting import Fit, HeldOut, TrainingSet, Trial
from edgepc.training.settings import Settings
from edgepc.training.splits import hold_out
from edgepc_device.learning.warm_up import warm_up_training

HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = 2000
LEAST_HELD_OUT = 10
MOST_FEATURES = 5000  # Every split tests all pairs of features, so time and memory are quadratic in them.


def fit(data: TrainingSet, settings: Settings) -> Fit:
    """Train a tree for each class. The rows held out are those that choose its settings."""
    if len(data.schema) > MOST_FEATURES:
        raise ValueError(
            f"structure learnspn compares all pairs of features, so it takes at most {MOST_FEATURES:,}, "
            f"and the table has {len(data.schema):,} that vary: use structure mixture"
        )
    warm_up_training(data.schema, trees=True)
    rng = np.random.default_rng(settings.random_state)
    split = hold_out(data, min(HELD_OUT_SHARE, MOST_HELD_OUT / len(data.rows)), rng)
    seed = int(rng.integers(2**32))
    choice = Choice(epochs=settings.epochs or 0)
    trials = []
    if len(split.held) >= LEAST_HELD_OUT:
        choice, circuit = search(data.subset(split.kept), data.subset(split.held), settings, seed)
        trials.append(Trial(circuit, split.held))
    circuit = Forest(data, settings, seed).circuit(choice)
    return Fit(circuit, trials, HeldOut.from_trials(data, trials))
