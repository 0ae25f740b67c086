"""Many k-means problems at once: k-means++ seeds, then Lloyd's iterations, for all starts together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgepc.structures.rat.layers import add_rows

# A start ends when an iteration removes less than this share of its squared error.
_TOLERANCE = 1e-4
_SAME_POINT = 1e-5  # a squared distance, as a share of the squared norms, that is only rounding
# The floats of one batch of problems.
_CPU_FLOATS = 2**21
_GPU_FLOATS = 2**27
# The Gram matrix pays off up to this many rows: for each centroid, for each feature, and in all.
_GRAM_ROWS_PER_CENTROID = 12
_GRAM_ROWS_PER_FEATURE = 8
_MOST_GRAM_ROWS = 4096


class Problem(NamedTuple):
    rows: Tensor
    features: Tensor

    def points(self, values: Tensor) -> Tensor:
        rows = values if len(self.rows) == len(values) else values.index_select(0, self.rows)
        return rows.gather(1, self.features.expand(len(rows), -1))


def nearest(points: Tensor, centroids: Tensor) -> Tensor:
    origin = centroids[0]  # far from the origin, float32 products would lose the differences
    centroids = centroids - origin
    return torch.addmm(centroids.square().sum(1), points - origin, centroids.T, alpha=-2).argmin(1)


def kmeans(
    values: Tensor,
    problems: Sequence[Problem],
    clusters: int,
    rng: np.random.Generator,
    starts: int = 3,
    iterations: int = 100,
) -> list[Tensor]:
    """For each problem, the centroids of the clusters that have rows. Rows are in ascending order."""
    draws = torch.tensor(rng.random((len(problems), starts, clusters), np.float32), device=values.device)
    found = [values.new_zeros(0, len(problem.features)) for problem in problems]
    budget = _GPU_FLOATS if values.is_cuda else _CPU_FLOATS
    for batch in _batches(problems, starts * clusters, budget):
        parts = [problems[index].points(values) for index in batch]
        points = values.new_zeros(len(parts), len(parts[0]), max(part.shape[1] for part in parts))
        for padded, part in zip(points, parts, strict=True):
            torch.sub(part, part.mean(0), out=padded[: len(part), : part.shape[1]])
        space = _Space(points, [len(part) for part in parts], starts * clusters)
        labels = _lloyd(space, _seed(space, draws[batch]), clusters, iterations)
        for index, part, own in zip(batch, parts, labels, strict=True):
            _, own, sizes = own[: len(part)].unique(return_inverse=True, return_counts=True)
            found[index] = add_rows(part.new_zeros(len(sizes), part.shape[1]), own, part) / sizes[:, None]
    return found


def _batches(problems: Sequence[Problem], centroids: int, budget: int) -> Iterator[list[int]]:
    """Problems of similar size, the largest first, so that little is padding."""
    with_rows = [index for index, problem in enumerate(problems) if len(problem.rows)]
    order = sorted(with_rows, key=lambda index: -len(problems[index].rows))
    while order:
        rows, features = map(len, problems[order[0]])
        count = max(1, budget // (rows * (features + centroids)))
        yield order[:count]
        order = order[count:]


class _Space:
    """Padded points (problems, rows, features), of which k-means needs only inner products.

    Where the rows are few for their centroids, all products between them cost less than the iterations
    would. A point is then represented by its row of the Gram matrix.
    """

    def __init__(self, points: Tensor, rows: list[int], centroids: int) -> None:
        _, count, features = points.shape
        most = min(_GRAM_ROWS_PER_CENTROID * centroids, _GRAM_ROWS_PER_FEATURE * features, _MOST_GRAM_ROWS)
        self._points = points
        self._gram = count <= most
        self.vectors = torch.bmm(points, points.mT) if self._gram else points
        self.norms = points.square().sum(-1)[:, None]
        self.real = (torch.arange(count) < torch.tensor(rows)[:, None, None]).to(points.device)

    def products(self, sums: Tensor) -> Tensor:
        """Sums of `vectors` times every point: (problems, sums, rows)."""
        return sums if self._gram else torch.bmm(sums, self._points.mT)


def _seed(space: _Space, draws: Tensor) -> Tensor:
    """(problems, starts, rows): each row's nearest k-means++ seed."""
    problems, starts, clusters = draws.shape
    rows = space.real.shape[-1]
    problem = torch.arange(problems, device=draws.device)[:, None]
    distance = space.real.expand(-1, starts, -1).float()
    labels = torch.zeros_like(distance, dtype=torch.int64)
    for cluster in range(min(clusters, rows)):
        total = distance.cumsum(-1)
        seed = torch.searchsorted(total, total[..., -1:] * draws[..., cluster, None], right=True)
        seed = seed[..., 0].clamp_(max=rows - 1)
        norms = space.norms + space.norms[problem, 0, seed][..., None]
        new = torch.sub(norms, space.products(space.vectors[problem, seed]), alpha=2)
        new *= (new > _SAME_POINT * norms) & space.real  # a copy of a seed must never become a seed
        labels.masked_fill_(new < distance, cluster)
        distance = torch.minimum(distance, new) if cluster else new
    return labels


def _lloyd(space: _Space, labels: Tensor, clusters: int, iterations: int) -> Tensor:
    """(problems, rows): the labels of each problem's best start."""
    problems, starts, _ = labels.shape
    first = clusters * torch.arange(problems * starts, device=labels.device).view(problems, starts, 1)
    sums = space.vectors.new_zeros(problems * starts * clusters, space.vectors.shape[-1])
    for start in range(starts):
        add_rows(sums, (first + labels)[:, start].flatten(), space.vectors.flatten(0, 1))
    real = space.real.expand_as(labels).float()
    error = sums.new_full((problems, starts), torch.inf)
    running = torch.ones_like(error, dtype=torch.bool)
    for _ in range(iterations):
        products = space.products(sums.view(problems, starts * clusters, -1)).unflatten(1, (starts, clusters))
        own = products.gather(2, labels[:, :, None])[:, :, 0]
        size_and_norm = torch.stack([real, own], -1).view(-1, 2)
        totals = add_rows(sums.new_zeros(len(sums), 2), (first + labels).flatten(), size_and_norm)
        sizes, norms = totals.view(problems, starts, clusters, 2).split(1, -1)
        inverse = sizes.clamp(min=1).reciprocal()
        offset = (norms * inverse**2).masked_fill_(sizes == 0, torch.inf)
        distance, closest = torch.addcmul(offset, products, inverse, value=-2).min(2)
        before = error
        error = ((distance + space.norms) * real).sum(-1)
        running &= before - error > _TOLERANCE * error.abs()
        problem, start, row = ((closest != labels) & space.real & running[..., None]).nonzero().T
        if not len(row):
            break
        moved = space.vectors[problem, row]
        place = (problem, start, row)
        add_rows(sums, first[problem, start, 0] + closest[place], moved)
        add_rows(sums, first[problem, start, 0] + labels[place], -moved)
        labels[place] = closest[place]
    return labels[torch.arange(problems), error.argmin(1)]
