"""Choosing the settings of the trees on held-out rows, one setting at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from edgepc.progress import progress
from edgepc.structures.learnspn.build import Choice, Forest
from edgepc.training.fitting import TrainingSet
from edgepc.training.settings import Settings
from edgepc_device.learning.trees.tree import engine_for
from edgepc_device.model.circuit import Circuit, Floats

EPOCH_STEP = 2
MOST_EPOCHS = 8
# A held-out row counts as at most this much better or worse under one choice than under another.
LARGEST_SAY = 25.0
LEAST_GAIN = 1e-4  # in nats a row

LADDERS: dict[str, Sequence[Any]] = {
    "evidence": (0.2, 2.0, 5.0, 12.0, 30.0),
    "least_rows": (12, 25, 50, 100, 200, 400, 800, 1600),
    "warp": (False, True),
    "smoothing": (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
    "strength": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0),
    "dof": (6.0, 20.0, 0.0),
    "temperature": (1.0, 1.3, 1.7, 2.2),
}

Better = Callable[[Choice, Choice], bool]  # whether the first beats the second


def search(data: TrainingSet, held: TrainingSet, settings: Settings, seed: int) -> tuple[Choice, Circuit]:
    """The choice that suits some held-out rows, and the circuit that it gives on the others."""
    forest = Forest(data, settings, seed)
    better = _comparison(forest, held)
    choice = Choice()
    for name in progress(_agenda(data, settings), "choosing"):
        if name == "epochs":
            choice = _choose_epochs(choice, settings.epochs, better)
        else:
            choice = _climb(choice, name, better)
    return choice, forest.circuit(choice)


def _agenda(data: TrainingSet, settings: Settings) -> list[str]:
    """The settings to choose, in order. The priors come again after each step that changes the counts."""
    priors = []
    form = []
    if data.real_feature_count < len(data.schema):
        priors.append("smoothing")
    if data.real_feature_count:
        priors.append("strength")
        if settings.leaves == "auto":
            form = ["warp", "dof"]
    return [*priors, *form, "evidence", "least_rows", *priors, "epochs", *priors]


def _comparison(forest: Forest, held: TrainingSet) -> Better:
    rows = held.rows.astype(np.float64, order="C")

    @cache
    def log_likelihoods(choice: Choice) -> Floats:
        parts = []
        for label, circuit in enumerate(forest.circuits(choice)):
            parts.append(engine_for(held.schema, circuit).log_prob(rows[held.labels == label]))
        return np.concatenate(parts)

    def better(new: Choice, old: Choice) -> bool:
        gains = log_likelihoods(new) - log_likelihoods(old)
        return bool(np.clip(gains, -LARGEST_SAY, LARGEST_SAY).mean() > LEAST_GAIN)

    return better


def _choose_epochs(choice: Choice, epochs: int | None, better: Better) -> Choice:
    """The epochs of EM, unless the user has set them, and the temperature of its flows."""
    if epochs == 0:
        return choice
    refined = _climb(replace(choice, epochs=EPOCH_STEP), "temperature", better)
    if epochs:
        return replace(refined, epochs=epochs)
    while better(refined, choice):
        choice = refined
        refined = replace(choice, epochs=min(choice.epochs + EPOCH_STEP, MOST_EPOCHS))
    return choice


def _climb(choice: Choice, name: str, better: Better) -> Choice:
    """Move one setting up its ladder, or else down, for as long as that helps."""
    ladder = LADDERS[name]
    position = ladder.index(getattr(choice, name))
    upwards = ladder[position + 1 :]
    downwards = ladder[:position][::-1]
    for rungs in (upwards, downwards):
        best = choice
        for value in rungs:
            candidate = replace(choice, **{name: value})
            if not better(candidate, best):
                break
            best = candidate
        if best != choice:
            return best
    return choice
