"""The leaves of a mixture. Each function gives one leaf for every component, which is a set of rows."""

from __future__ import annotations

import numpy as np

from edgepc_device.learning.rules.spread import RIDGE_PER_FLOOR
from edgepc_device.model.circuit import Block, Family, Floats, Inputs, Ints, Kind, Prior

LARGEST_LEAF = 256  # Up to this many real features share one multivariate leaf.
LARGEST_GROUP = 128  # More are split into groups, so that cost is linear in the width of a table.
LARGEST_SEARCH = 2048  # features among which groups are sought
MOST_CORRELATED_ROWS = 4000
PSEUDO_COUNT = 0.5
DOF = 6.0  # of the Student-t
EM_STEPS = 4
_CHUNK = 2**22  # matrix entries inverted at once


def discrete_leaves(inputs: Inputs, values: Floats, components: list[Ints]) -> list[list[Block]]:
    """A list of leaves for the counts and one for the categories, where the table has any."""
    counts, categories = (
        np.flatnonzero(inputs.family == family) for family in (Family.COUNT, Family.CATEGORY)
    )
    prior, layers = Prior(PSEUDO_COUNT), []
    if len(counts):
        moments = (_moments(values[np.ix_(rows, counts)])[:, :2] for rows in components)
        layers.append([Block(Kind.BINOMIAL, counts, stats[None], prior) for stats in moments])
    if len(categories):
        sizes, leaves = inputs.size[categories], []
        for rows in components:
            slots = values[np.ix_(rows, categories)] + (np.cumsum(sizes) - sizes)
            tally = np.bincount(slots[~np.isnan(slots)].astype(int), minlength=sizes.sum())
            leaves.append(Block(Kind.CATEGORICAL, categories, tally[None].astype(np.float64), prior))
        layers.append(leaves)
    return layers


def _moments(values: Floats) -> Floats:
    """(features, 3): count, sum and sum of squares of the observed values."""
    return np.column_stack(
        [(~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0), np.nansum(values**2, axis=0)]
    )


def _pooled_variance(moments: Floats) -> Floats:
    """Each feature's variance within components, from (components, features, 3), or 1 if unknown."""
    count, total, squares = np.moveaxis(moments, 2, 0)
    scatter = np.maximum(squares - total**2 / np.maximum(count, 1), 0).sum(axis=0)
    freedom = np.maximum(count - 1, 0).sum(axis=0)
    return np.where(freedom > 0, scatter / np.maximum(freedom, 1), 1)


def gaussian_leaves(
    values: Floats, features: Ints, components: list[Ints], ridge: float, strength: float
) -> list[Block]:
    moments = np.array([_moments(values[np.ix_(rows, features)]) for rows in components])
    prior = Prior(strength, ridge / RIDGE_PER_FLOOR, spread=_pooled_variance(moments) + ridge)
    return [Block(Kind.GAUSSIAN, features, stats[None], prior) for stats in moments]


def multivariate_leaves(
    values: Floats, features: Ints, components: list[Ints], ridge: float, strength: float
) -> list[Block]:
    """Leaves that lean on the pooled covariance. Missing values are integrated out by a few steps of EM."""
    tables = [values[np.ix_(rows, features)] for rows in components]
    tables = [table[~np.isnan(table).all(axis=1)] for table in tables]
    moments, size = np.array(list(map(_moments, tables))), len(features)
    counts = np.array([len(table) for table in tables], np.float64)
    means = moments[:, :, 1] / np.maximum(moments[:, :, 0], 1)
    variance = _pooled_variance(moments)
    scales = np.broadcast_to(np.diag(variance + ridge), (len(tables), size, size))
    freedom = np.maximum(counts - 1, 0).sum()
    for _ in range(EM_STEPS if (moments[:, :, 0] < counts[:, None]).any() else 1):
        sums, products = map(np.array, zip(*map(_expected_moments, tables, means, scales), strict=True))
        means = sums / np.maximum(counts, 1)[:, None]
        scatters = products - sums[:, :, None] * means[:, None, :]
        spread = (scatters.sum(axis=0) / freedom if freedom else np.diag(variance)) + ridge * np.eye(size)
        scales = (scatters + strength * spread) / (counts + strength)[:, None, None]
    lower = np.tril_indices(size)
    prior = Prior(strength, ridge / RIDGE_PER_FLOOR, DOF, spread[lower])
    return [
        Block(Kind.MULTIVARIATE, features, stats[None], prior)
        for stats in np.column_stack([counts, sums, products[:, *lower]])
    ]


def _expected_moments(table: Floats, mean: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The sums and sums of products of some rows, in expectation over their missing values."""
    missing = np.isnan(table)
    lacking, uncertainty = missing.sum(axis=1), np.zeros(scale.size)
    if lacking.any():
        precision, table = np.linalg.inv(scale), np.where(missing, mean, table)
        for count in np.unique(lacking[lacking > 0]):
            alike = np.flatnonzero(lacking == count)
            for rows in np.array_split(alike, min(len(alike), 1 + len(alike) * count**2 // _CHUNK)):
                absent = np.nonzero(missing[rows])[1].reshape(len(rows), count)
                entries = absent[:, :, None] * len(mean) + absent[:, None, :]
                covariance = np.linalg.inv(precision.ravel()[entries])
                gradient = np.take_along_axis((table[rows] - mean) @ precision, absent, axis=1)
                table[rows[:, None], absent] -= (covariance @ gradient[:, :, None])[:, :, 0]
                uncertainty += np.bincount(entries.ravel(), covariance.ravel(), scale.size)
    return table.sum(axis=0), table.T @ table + uncertainty.reshape(scale.shape)


def feature_groups(values: Floats, features: Ints, components: list[Ints]) -> list[Ints]:
    """Real features in groups of near-equal size, each grown from those that correlate within components."""
    if len(features) <= LARGEST_LEAF:
        return [features] if len(features) else []
    step, groups = 1 + len(values) // MOST_CORRELATED_ROWS, []
    for searched in np.array_split(features, -(-len(features) // LARGEST_SEARCH)):
        tables = [np.nan_to_num(values[np.ix_(rows[::step], searched)]) for rows in components]
        residuals = np.concatenate([table - table.mean(axis=0) for table in tables])
        residuals /= np.linalg.norm(residuals, axis=0) + 1e-12
        affinity, free = (residuals.T @ residuals) ** 2, np.ones(len(searched), bool)
        for share in np.array_split(searched, -(-len(searched) // LARGEST_GROUP)):
            pull, group = np.zeros(len(searched)), []
            for _ in share:
                group.append(np.where(free, pull, -1).argmax())
                free[group[-1]] = False
                pull += affinity[group[-1]]
            groups.append(searched[np.sort(group)])
    return groups
