"""Measuring on the training runs how long a class lasts, and how much one more row says about it."""

from __future__ import annotations

import itertools

import numpy as np

from edgepc.training.fitting import TrainingSet
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.notes.smoothing import Smoothing

# A training run often stays on one ground, where a working robot does not. So no class is taken to last
# longer than this many rows that do not overlap.
LONGEST_STAY = 15
FEWEST_ROWS = 100  # Fewer say too little, and the usual smoothing is safer.
MOST_ROWS = 4000
# The candidates, for rows that do not overlap. A change of 1 with a weight of 1 is no smoothing at all.
CHANGES = (0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)
WEIGHTS = (0.4, 0.55, 0.7, 0.85, 1.0)


def fit_smoothing(data: TrainingSet, held_out: Ints, proba: Floats) -> Smoothing | None:
    """The smoothing with the most right held-out answers. None unless the rows are a sequence with classes.

    `proba` holds the calibrated probabilities of the `held_out` rows.
    """
    if data.times is None or not data.is_labelled or len(held_out) < FEWEST_ROWS:
        return None
    fresh_share = min(data.step / data.window, 1.0) if data.window and data.step else 1.0
    order = _simulated_day(data, held_out, round(LONGEST_STAY / fresh_share))
    usual = Smoothing.usual(fresh_share)
    candidates = [usual, Smoothing(1.0, 1.0)]
    for change, weight in itertools.product(CHANGES, WEIGHTS):
        candidates.append(Smoothing(change * fresh_share, weight * fresh_share))
    right = _answers(proba[order], candidates) == data.labels[held_out][order, None]
    # Among so many candidates one always wins by luck, so each must beat the usual by more than chance.
    gains = right.astype(int) - right[:, :1]
    chance = np.sqrt((gains**2).sum(axis=0) / fresh_share)
    return candidates[int((gains.sum(axis=0) - chance).argmax())]


def _simulated_day(data: TrainingSet, held_out: Ints, longest: int) -> Ints:
    """Places in `held_out`: stays on one class, as long as they were in training, in a random order."""
    begins = np.diff(held_out) != 1
    begins |= np.diff(data.labels[held_out]) != 0
    begins |= np.diff(data.run_of_row[held_out]) != 0
    stays = []
    for stay in np.split(np.arange(len(held_out)), np.flatnonzero(begins) + 1):
        stays += np.array_split(stay, -(-len(stay) // longest))
    shuffled = np.random.default_rng(0).permutation(len(stays))
    return np.concatenate([stays[index] for index in shuffled])[:MOST_ROWS]


def _answers(proba: Floats, candidates: list[Smoothing]) -> Ints:
    """(rows, candidates): the likeliest class after filtering. This is `ClassFilter`, for all at once."""
    classes = proba.shape[1]
    change = np.array([[candidate.change] for candidate in candidates])
    weight = np.array([[candidate.weight] for candidate in candidates])
    belief = np.full((len(candidates), classes), 1 / classes)
    answers = []
    for own in proba:
        belief = ((1 - change) * belief + change / classes) * own**weight
        belief /= belief.sum(axis=1, keepdims=True)
        answers.append(belief.argmax(axis=1))
    return np.array(answers)
