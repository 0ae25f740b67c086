"""The default model for sensor tables: for each class, a mixture whose components come from k-means."""

from __future__ import annotations

import numpy as np
from scipy.special import log_softmax

from edgepc.progress import progress
from edgepc.structures.mixture.build import Recipe, build_mixture
from edgepc.training.calibration import best_temperature
from edgepc.training.fitting import Fit, HeldOut, TrainingSet, Trial
from edgepc.training.settings import Settings
from edgepc.training.splits import Split, folds
from edgepc_device.inference.engine import Engine
from edgepc_device.model.circuit import Family
from edgepc_device.model.model import Model
from edgepc_device.model.vocabulary import Vocabulary

COMPONENTS = 8
MOST_HELD_OUT = 10_000
ENOUGH_HELD_OUT = 1000
MOST_TRIAL_ROWS = 20_000
# A recipe must beat the one before it by this much, in nats a row and as a share of the log loss. Rows from
# the factory say little about a shift, and the first recipe does best after one on most sensor tables.
MARGIN, RELATIVE_MARGIN = 0.02, 0.1
# Classes that share one covariance follow a shift less freely, so that recipe needs a wider margin.
SHARED_STRENGTH, SHARED_MARGIN = 10_000.0, 0.1


def fit(data: TrainingSet, settings: Settings) -> Fit:
    rng = np.random.default_rng(settings.random_state)
    recipes = _recipes(data, settings)
    splits = [_bounded(data, split, rng) for split in folds(data, rng)]
    seed = rng.integers(2**32)
    scored = np.cumsum([len(split.held) for split in splits])
    deciding = splits[: np.searchsorted(scored, ENOUGH_HELD_OUT) + 1]
    chosen, trials, to_beat = recipes[0][0], list[Trial](), np.inf
    for recipe, margin in progress(recipes if splits else [], "choosing settings"):
        same = np.random.default_rng(seed)
        tried = [Trial(build_mixture(data.subset(s.kept), recipe, same), s.held) for s in deciding]
        if (loss := _loss(data, tried)) < to_beat - margin:
            chosen, trials, to_beat = recipe, tried, loss - RELATIVE_MARGIN * loss * data.labels.any()
    circuit = build_mixture(data, chosen, rng)
    for split in splits[len(deciding) :]:
        trials.append(Trial(build_mixture(data.subset(split.kept), chosen, rng), split.held))
    return Fit(circuit, trials, HeldOut.from_trials(data, trials))


def _recipes(data: TrainingSet, settings: Settings) -> list[tuple[Recipe, float]]:
    """In order of preference, each with the margin by which it must beat the best before it."""
    joint, components = settings.leaves != "gaussian", settings.units or COMPONENTS
    recipes = [(Recipe(joint, components, "fitted", ridge=0.003), MARGIN)]
    if all(feature.family != Family.REAL for feature in data.schema.features):
        return recipes
    if data.groups is not None:  # Whole runs can be held out, which shows whether fitted warps carry over.
        recipes.insert(0, (Recipe(joint, components, "plain", ridge=0.003), MARGIN))
    # A density has no use for blur, but may do better unwarped.
    recipes.append((Recipe(joint, components, "none", ridge=0.2 if data.labels.any() else 0.003), MARGIN))
    if data.labels.any() and not settings.units:  # For few rows to a feature: about linear discriminants.
        recipes.append((Recipe(joint, 1, "fitted", ridge=0.003, strength=SHARED_STRENGTH), SHARED_MARGIN))
    return recipes


def _bounded(data: TrainingSet, split: Split, rng: np.random.Generator) -> Split:
    """A split with few enough rows that a huge table costs no more than a large one."""
    most = max(MOST_TRIAL_ROWS // (data.labels.max() + 1), 500)
    kept = [rng.permutation(split.kept[rows])[:most] for rows in data.subset(split.kept).members()]
    every = -(-len(split.held) // MOST_HELD_OUT)
    is_scored = np.arange(len(split.held)) // 100 % every == 0
    return Split(np.sort(np.concatenate(kept)), split.held[is_scored])


def _loss(data: TrainingSet, trials: list[Trial]) -> float:
    """A classifier's log loss on the held-out rows, at its best temperature, or a density's -log p(x)."""
    engines = [Engine(Model.trained(data.schema, Vocabulary(()), trial.circuit)) for trial in trials]
    rows = [data.rows[trial.held_out].astype(np.float64, order="C") for trial in trials]
    log_joint = np.concatenate(list(map(Engine.log_joint, engines, rows)))
    labels = np.concatenate([data.labels[trial.held_out] for trial in trials])
    if data.labels.any():
        log_joint = log_softmax(log_joint / best_temperature(log_joint, labels), axis=1)
    losses = -log_joint[np.arange(len(labels)), labels]
    return float(np.minimum(losses, np.quantile(losses, 0.995)).mean())  # A glitch must not decide.
