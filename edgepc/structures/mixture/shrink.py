"""Making a recipe small enough for a microcontroller's RAM.

A leaf's size is quadratic in its features. So a model shrinks by fewer components, or by splitting the
features into more leaves, which gives up the correlations between those.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgepc.structures.mixture.build import ROWS_PER_COMPONENT, Recipe, build_mixture
from edgepc.training.fitting import TrainingSet
from edgepc.training.ram import circuit_ram

LEAF_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # into which the real features may be split
SMALLEST_LEAF = 3  # Smaller ones are hardly smaller than Gaussian leaves, and hardly better.
MOST_CANDIDATES = 3


def recipes_within(data: TrainingSet, recipe: Recipe, ram: int) -> list[Recipe]:
    """The recipe if it fits. Otherwise its largest forms that do, or else its smallest form."""
    sample = _enough_for_the_shape(data, recipe)

    def fits(candidate: Recipe) -> bool:
        return circuit_ram(data, build_mixture(sample, candidate, np.random.default_rng(0))) <= ram

    if fits(recipe):
        return [recipe]
    candidates: list[Recipe] = []
    components = 0
    for largest_leaf in _leaf_sizes(data, recipe):
        # Smaller leaves are worth trying only if they make room for more components.
        form = replace(recipe, largest_leaf=largest_leaf)
        before = components
        while components < recipe.components and fits(replace(form, components=components + 1)):
            components += 1
        if components > before:
            candidates.append(replace(form, components=components))
        if len(candidates) == MOST_CANDIDATES:
            break
    return candidates or [replace(recipe, largest_leaf=0, components=1)]


def _leaf_sizes(data: TrainingSet, recipe: Recipe) -> list[int]:
    """From the recipe's own down to 0, which stands for Gaussian leaves."""
    sizes = {int(np.ceil(data.real_feature_count / count)) for count in LEAF_COUNTS}
    usable = [size for size in sizes if SMALLEST_LEAF <= size <= recipe.largest_leaf]
    return [*sorted(usable, reverse=True), 0]


def _enough_for_the_shape(data: TrainingSet, recipe: Recipe) -> TrainingSet:
    """Just enough rows, spread over each class, that it gets as many components as with all."""
    enough = int(np.ceil(ROWS_PER_COMPONENT * recipe.components / data.worth))
    chosen = [rows[:: max(1, len(rows) // enough)] for rows in data.members()]
    return replace(data, weights=None).subset(np.concatenate(chosen))
