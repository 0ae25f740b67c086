"""Building the mixture circuit for one recipe."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from edgepc.progress import progress
from edgepc.structures.mixture.leaves import (
    discrete_leaves,
    feature_groups,
    gaussian_leaves,
    multivariate_leaves,
)
from edgepc.training.fitting import TrainingSet
from edgepc.training.scaling import fit_inputs, fit_warps
from edgepc_device.model.circuit import Block, Circuit, Clusters, Family, Floats, Inputs, Ints, Kind, Prior

ROWS_PER_COMPONENT = 40
MOST_CLUSTERED = 5000  # k-means places a class's centroids from a sample of this many rows


@dataclass(frozen=True)
class Recipe:
    joint: bool  # whether real features share multivariate leaves
    components: int  # the most that a class may have
    # "plain": each feature standardised, then asinh. "fitted": see `fit_warps`. "none": one scale for all.
    warp: Literal["plain", "fitted", "none"]
    ridge: float  # added to the pooled covariance's diagonal
    strength: float = 20.0  # how many rows the pooled covariance is worth in each component


def build_mixture(data: TrainingSet, recipe: Recipe, rng: np.random.Generator) -> Circuit:
    warped = recipe.warp != "none"
    inputs = fit_inputs(data.schema, data.rows, warp=warped, shared_scale=not warped)
    if recipe.warp == "fitted":
        inputs = fit_warps(inputs, data.rows, data.labels)
    values = inputs.learnable(data.rows)
    classes = [
        _cluster(inputs, values, rows, recipe.components, rng)
        for rows in progress(data.members(), "clustering")
    ]
    components = [rows for members, _ in classes for rows in members]
    # Each entry holds one leaf for every component.
    layers = discrete_leaves(inputs, values, components)
    real = np.flatnonzero(inputs.family == Family.REAL)
    if recipe.joint:
        for group in progress(feature_groups(values, real, components), "fitting leaves"):
            layers.append(multivariate_leaves(values, group, components, recipe.ridge, recipe.strength))
    elif len(real):
        layers.append(gaussian_leaves(values, real, components, recipe.ridge, recipe.strength))

    blocks: list[Block] = []
    roots, first = [], 0
    for members, centroids in classes:
        sizes = np.array([[len(rows) for rows in members]], np.float64)
        places = len(blocks) + np.arange(len(layers) * len(members)).reshape(len(layers), -1)
        for layer in layers:
            for leaf, size in zip(layer[first : first + len(members)], sizes[0], strict=True):
                leaf.clusters = Clusters(np.array([[size]]), np.zeros((0, len(leaf.links)), np.float32))
                blocks.append(leaf)
        children = places[0]
        if len(layers) > 1:
            children = len(blocks) + np.arange(len(members))
            blocks += [Block(Kind.PRODUCT, leaves, np.zeros((1, 0))) for leaves in places.T]
        blocks.append(
            Block(Kind.SUM, children, sizes, Prior(), Clusters(sizes, centroids.astype(np.float32)))
        )
        roots.append(len(blocks) - 1)
        first += len(members)
    return Circuit.from_blocks(inputs, blocks, roots)


def _cluster(
    inputs: Inputs, values: Floats, rows: Ints, most: int, rng: np.random.Generator
) -> tuple[list[Ints], Floats]:
    """One class's rows, split into components, and their centroids."""
    points = _filled(values[rows])
    count, assigned = min(most, len(rows) // ROWS_PER_COMPONENT), np.zeros(len(rows), int)
    if count > 1:
        geometry = _geometry(inputs, points, rng)
        with warnings.catch_warnings(
            action="ignore", category=ConvergenceWarning
        ):  # fewer distinct rows than clusters
            kmeans = KMeans(count, n_init=3, max_iter=100, random_state=rng.integers(2**31))
            assigned = kmeans.fit(geometry[rng.permutation(len(rows))[:MOST_CLUSTERED]]).predict(geometry)
    masks = [assigned == component for component in np.unique(assigned)]
    return [rows[mask] for mask in masks], np.array([points[mask].mean(axis=0) for mask in masks])


def _filled(values: Floats) -> Floats:
    missing = np.isnan(values)
    values[missing] = 0
    np.copyto(values, values.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1), where=missing)
    return values


def _geometry(inputs: Inputs, points: Floats, rng: np.random.Generator) -> Floats:
    """Coordinates in which discrete features weigh about as much as standardised real ones."""
    if (inputs.family == Family.REAL).all():
        return points
    unordered = (inputs.family == Family.CATEGORY) & (inputs.size > 2)
    columns = [(points * np.where(inputs.size > 1, 2 / np.maximum(inputs.size - 1, 1), 1))[:, ~unordered]]
    for feature in np.flatnonzero(unordered):  # Each value is a random direction: one-hot would be too wide.
        size = inputs.size[feature]
        directions = np.eye(size) if size <= 8 else rng.normal(size=(size, 8)) / np.sqrt(8)
        columns.append(directions[np.rint(points[:, feature]).astype(int)])
    return np.hstack(columns)
