"""The entry: data and settings in, a fit out. Held-out rows choose the recipe."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgepc.structures.mixture.build import ROWS_PER_COMPONENT, Recipe, Scaling, build_mixture
from edgepc.structures.mixture.judge import Judge
from edgepc.structures.mixture.leaves import LARGEST_GROUP, LARGEST_LEAF
from edgepc.structures.mixture.shrink import recipes_within
from edgepc.training.fitting import Fit, HeldOut, TrainingSet
from edgepc.training.settings import Settings, in_bytes
from edgepc.training.splits import smallest_unit
from edgepc_device.learning.warm_up import warm_up_training

COMPONENTS = 8
RIDGE = 0.003
# The rows of a run are alike, so a component's own covariance says less than their number suggests.
RUN_COMPONENTS = 4
RUN_PULL_PER_FEATURE = 8.0
PIXEL_RIDGE = 0.2  # blurs a classifier's pixels. A density has no use for that.
SHARED_RIDGES = (0.03, 0.003, 0.3)  # The scaling is chosen with the first.
SHARED_SCALINGS: tuple[Scaling, ...] = ("fitted", "plain", "linear")
FEW_ROWS = 200  # With fewer, fitted warps follow noise, so they must prove themselves.
# Covariances beyond this many numbers take minutes. They are left out if the rows are too few to fill them.
MOST_THIN_COVARIANCES = 2**23

# A recipe must beat the one before it by this much. Rows from the factory say little about a shift,
# and the first recipe does best after one on most sensor tables.
MARGIN = 0.02  # in nats a row
RELATIVE_MARGIN = 0.1  # and, in a classifier, this share of the log loss on top
HOPELESS = 1.5  # times the rival's loss: no other scaling or ridge would make up for that


def fit(data: TrainingSet, settings: Settings) -> Fit:
    """Train a mixture for each class. Five folds hold out every row."""
    warm_up_training(data.schema, trees=False)
    rng = np.random.default_rng(settings.random_state)
    judge = Judge(data, rng)
    recipe = _best_recipe(data, settings, judge)
    if settings.ram is not None:
        candidates = recipes_within(data, recipe, in_bytes(settings.ram))
        recipe = min(candidates, key=judge.loss)
    circuit = build_mixture(data, recipe, rng)
    trials = judge.trials(recipe)
    return Fit(circuit, trials, HeldOut.from_trials(data, trials))


def _best_recipe(data: TrainingSet, settings: Settings, judge: Judge) -> Recipe:
    first = Recipe(_largest_leaf(data, settings), settings.units or COMPONENTS, "fitted", RIDGE)
    if not data.real_feature_count:
        return first

    def better(holder: Recipe, challenger: Recipe) -> Recipe:
        share = RELATIVE_MARGIN if data.is_labelled else 0
        to_beat = judge.loss(holder) * (1 - share) - MARGIN
        is_hopeless = data.is_labelled and to_beat <= 0
        return holder if is_hopeless or judge.loss(challenger) >= to_beat else challenger

    best = first
    if smallest_unit(data) != "rows":
        pull = RUN_PULL_PER_FEATURE * data.real_feature_count
        for_runs = replace(first, components=settings.units or RUN_COMPONENTS, scaling="plain", pull=pull)
        best = better(for_runs, first)
    elif data.is_labelled and len(data.rows) < FEW_ROWS:
        best = better(replace(first, scaling="linear"), first)
    if data.is_labelled and not settings.units and judge.loss(best) > MARGIN:
        best = better(best, _best_shared_recipe(best, judge))
    pixels = replace(first, scaling="pixels", ridge=PIXEL_RIDGE if data.is_labelled else RIDGE)
    return better(best, pixels)


def _best_shared_recipe(rival: Recipe, judge: Judge) -> Recipe:
    """One component for each class, and one covariance for all: linear discriminant analysis."""
    shared = replace(rival, components=1, ridge=SHARED_RIDGES[0], pull=np.inf)
    if judge.loss(shared) > HOPELESS * judge.loss(rival):
        return shared
    scaled = min((replace(shared, scaling=scaling) for scaling in SHARED_SCALINGS), key=judge.loss)
    return min((replace(scaled, ridge=ridge) for ridge in SHARED_RIDGES), key=judge.loss)


def _largest_leaf(data: TrainingSet, settings: Settings) -> int:
    covariance_numbers = data.class_count * data.real_feature_count * LARGEST_GROUP // 2
    has_few_rows = len(data.rows) < ROWS_PER_COMPONENT * data.class_count
    is_thin = has_few_rows and covariance_numbers > MOST_THIN_COVARIANCES
    is_diagonal = settings.leaves == "gaussian" or (is_thin and settings.leaves == "auto")
    return 0 if is_diagonal else LARGEST_LEAF
