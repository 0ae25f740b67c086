"""Clustering rows with naive Bayes mixtures, by hard EM.

A row is scored by its own cluster as if it were not in it. Otherwise every row prefers to stay where it
is once features outnumber rows, and any new cluster seems to gain likelihood.

`x` is (rows, features). `form` is (features, 5): each feature's family, size, first cell among a cluster's
statistics, prior strength and prior variance. A feature's cells are its count of rows and then a count
for each value, or its sum and sum of squares. A label of -1 is a row in no cluster.
"""

import math

import numpy as np

from edgepc_device.inference.kernels.jit import inline, inner, kernel
from edgepc_device.model.circuit import Family, Floats, Inputs, Ints

MOST_SWEEPS = 12
SEED_ROWS = 6
VARIANCE_FLOOR = 1e-3
REAL, CATEGORY = float(Family.REAL), float(Family.CATEGORY)


def naive_bayes(inputs: Inputs, scope: Ints, strength: Floats, variance: Floats) -> Floats:
    """The `form` of a naive Bayes model. `strength` and `variance` go with the features in scope."""
    size = inputs.size[scope]
    family = np.where(size == 2, Family.CATEGORY, inputs.family[scope])  # One trial needs no logarithms.
    cells = np.where(family == Family.CATEGORY, size + 1, 3)
    return np.column_stack([family, size, np.cumsum(cells) - cells, np.maximum(strength, 1e-3), variance])


@inner
def _empty(form: Floats, clusters: int) -> Floats:
    return np.zeros((clusters, int(form[-1, 2]) + max(int(form[-1, 1]) + 1, 3)))


@inner
def _add(x: Floats, row: int, form: Floats, stats: Floats, cluster: int, sign: float) -> None:
    for feature in range(x.shape[1]):
        value, cell = x[row, feature], int(form[feature, 2])
        if math.isnan(value):
            continue
        stats[cluster, cell] += sign
        if form[feature, 0] == CATEGORY:
            stats[cluster, cell + 1 + int(value)] += sign
        else:
            stats[cluster, cell + 1] += sign * value
            stats[cluster, cell + 2] += sign * value * value


@inline
def _score(x: Floats, row: int, form: Floats, stats: Floats, cluster: int, own: float) -> float:
    """A row's log-value under a cluster, as a leaf has it. `own` is 1 if the row is in it, else 0."""
    total, factor = 0.0, 1.0  # Multiplying spares a logarithm per feature.
    for feature in range(x.shape[1]):
        value = x[row, feature]
        if math.isnan(value):
            continue
        size, cell, strength = form[feature, 1], int(form[feature, 2]), form[feature, 3]
        count = stats[cluster, cell] - own
        if form[feature, 0] == CATEGORY:
            factor *= (stats[cluster, cell + 1 + int(value)] - own + strength) / (count + strength * size)
        elif form[feature, 0] == REAL:
            summed = stats[cluster, cell + 1] - own * value
            mean = summed / max(count, 1.0)
            scatter = max(stats[cluster, cell + 2] - own * value * value - summed * mean, 0.0)
            variance = (scatter + strength * form[feature, 4]) / (count + strength) + VARIANCE_FLOOR
            total -= (value - mean) ** 2 / (2 * variance)
            factor /= math.sqrt(2 * math.pi * variance)
        else:
            p = (stats[cluster, cell + 1] - own * value + strength) / (count * (size - 1) + 2 * strength)
            total += value * math.log(p) + (size - 1 - value) * math.log(1 - p)
        if not 1e-200 < factor < 1e200:
            total, factor = total + math.log(factor), 1.0
    return total + math.log(factor)


@inner
def _hard_em(x: Floats, form: Floats, labels: Ints, clusters: int, outside: Floats, sweeps: int) -> Floats:
    """Move rows between clusters until they settle, and return each row's log-likelihood under the mixture.

    `outside` is each row's score in no cluster, which is -inf if it has to join one.
    """
    stats, members = _empty(form, clusters), np.zeros(clusters + 1)  # The last entry is label -1's.
    for row in range(len(x)):
        members[labels[row]] += 1
        if labels[row] >= 0:
            _add(x, row, form, stats, labels[row], 1.0)
    likelihood = np.empty(len(x))
    for _ in range(sweeps):
        moved = 0
        for row in range(len(x)):
            old = labels[row]
            members[old] -= 1
            new, best = -1, outside[row] + math.log(members[-1] + 0.01)
            mixed = best
            for cluster in range(clusters):
                own = 1.0 if cluster == old else 0.0
                score = _score(x, row, form, stats, cluster, own) + math.log(members[cluster] + 0.01)
                mixed = np.logaddexp(mixed, score)
                if score > best:
                    new, best = cluster, score
            members[new] += 1
            likelihood[row] = mixed - math.log(len(x) - 1 + 0.01 * (clusters + 1))
            if new != old:
                moved += 1
                labels[row] = new
                if old >= 0:
                    _add(x, row, form, stats, old, -1.0)
                if new >= 0:
                    _add(x, row, form, stats, new, 1.0)
        if moved <= len(x) // 100:
            break
    return likelihood


@inner
def _likeness(x: Floats, form: Floats, seed: int) -> Floats:
    """Each row's score under a cluster that holds one row."""
    stats, scores = _empty(form, 1), np.empty(len(x))
    _add(x, seed, form, stats, 0, 1.0)
    for row in range(len(x)):
        scores[row] = _score(x, row, form, stats, 0, 0.0)
    return scores


@kernel("i8[::1](f8[:, ::1], f8[:, ::1], f8[:, ::1], i8)")
def bisect(x: Floats, form: Floats, draws: Floats, sample: int) -> Ints:
    """Two clusters, of which one may be empty: the best of some starts on the first `sample` rows.

    `draws` is (starts, 2) uniform numbers, which pick the seeds.
    """
    labels, best = np.full(len(x), -1), -np.inf
    head, forced = x[:sample], np.full(len(x), -np.inf)
    for start in range(len(draws)):
        near = _likeness(head, form, int(draws[start, 0] * len(head)))
        # The second seed is drawn in proportion to its distance from the first, as in k-means++.
        distance = np.cumsum(near.max() - near)
        far = _likeness(head, form, np.searchsorted(distance, draws[start, 1] * distance[-1]))
        trial = (far > near).astype(np.int64)
        likelihood = _hard_em(head, form, trial, 2, forced, MOST_SWEEPS).sum()
        if likelihood > best and 0 < trial.sum() < len(head):
            labels[: len(head)], best = trial, likelihood
    if len(x) > sample and best > -np.inf:
        _hard_em(x, form, labels, 2, forced, MOST_SWEEPS // 3)
    return labels


@kernel("i8[::1](f8[:, ::1], f8[:, ::1], f8[::1], i8[::1], f8, i8)")
def add_clusters(
    x: Floats, form: Floats, present: Floats, seeds: Ints, threshold: float, patience: int
) -> Ints:
    """Lee, Heo and Zhang's Algorithm 1: each row's new cluster, or -1 if it stays with the present ones.

    `present` is each row's log-likelihood under those. Clusters are added one by one, until `patience`
    in a row have gained less than `threshold`. The first starts from the half of the rows that fits
    worst, and the others around the `seeds`.
    """
    labels, clusters, failures = np.full(len(x), -1), 0, 0
    likelihood = present
    for attempt, seed in enumerate(seeds):
        if labels[seed] >= 0:
            continue
        trial = np.full(len(x), -1)
        if attempt == 0:
            trial[np.argsort(present)[: len(x) // 2]] = 0
        else:
            trial[np.argsort(likelihood / 2 - _likeness(x, form, seed))[:SEED_ROWS]] = 0
        mixed = _hard_em(x, form, trial, 1, likelihood, MOST_SWEEPS)
        if (mixed - likelihood).sum() > threshold and (trial == 0).sum() > 2:
            labels[trial == 0] = clusters
            likelihood, clusters, failures = mixed, clusters + 1, 0
        else:
            failures += 1
            if failures == patience:
                break
    if clusters > 1:
        _hard_em(x, form, labels, clusters, present, MOST_SWEEPS)
    return labels
