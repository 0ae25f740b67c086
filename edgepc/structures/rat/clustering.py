"""The three ways of clustering one network's rows. Each gives every row a path through the units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from edgepc.structures.rat.kmeans import Problem, kmeans, nearest
from edgepc.structures.rat.layout import Layout
from edgepc_device.model.circuit import Anchor, Clusters, Floats, Ints

ABSENT = -1  # the unit of a row in a repetition that it does not reach


@dataclass(frozen=True)
class Place:
    """A region of one repetition."""

    repetition: int
    region: int
    regions: int  # in its tier


Key = TypeVar("Key", bound=tuple[Place | None, int])


class Clustering(ABC):
    """Made from a sample of rows that has no NaN, and from the root unit of each."""

    def __init__(
        self, layout: Layout, network: int, sample: Tensor, roots: Tensor, rng: np.random.Generator
    ) -> None:
        self._layout = layout
        self._shape = layout.shape
        self._network = network
        self._tiers = [level.regions for level in self._shape.levels[::-1]] + [self._shape.leaves]
        self._fit(sample, roots, rng)

    @abstractmethod
    def _fit(self, sample: Tensor, roots: Tensor, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def route(self, values: Tensor, roots: Tensor) -> list[Tensor]:
        """For each tier from the top down, (regions, repetitions, rows): the unit that each row reaches."""

    @abstractmethod
    def mixing_clusters(self, sizes: Floats) -> Clusters | None: ...

    @abstractmethod
    def einsum_clusters(self, place: Place, sizes: Floats) -> Clusters | None: ...

    def leaf_clusters(self, place: Place, features: Ints, sizes: Floats) -> Clusters:
        return Clusters(sizes[:, None], np.zeros((0, len(features)), np.float32))

    def _scope(self, place: Place) -> Ints:
        return self._layout.scope(self._network, place.repetition, place.region, place.regions)

    def _problem(self, place: Place, chosen: Tensor) -> Problem:
        return Problem(chosen.nonzero()[:, 0], torch.tensor(self._scope(place), device=chosen.device))

    def _places(self, regions: int, first: int | None = None) -> list[Place]:
        indices = np.ndindex(first or regions, self._shape.repetitions)
        return [Place(repetition, region, regions) for region, repetition in indices]


def _array(centroids: Tensor, count: int) -> np.ndarray:
    """`count` centroids. The last is repeated for units without rows: a tie goes to the first."""
    return centroids.cpu().numpy()[np.minimum(np.arange(count), len(centroids) - 1)]


class RegionClustering(Clustering):
    """One k-means for each region, on its features. Cluster k is unit k."""

    def _fit(self, sample: Tensor, roots: Tensor, rng: np.random.Generator) -> None:
        everyone = torch.ones_like(roots, dtype=torch.bool)
        self._mean = sample.mean(0, keepdim=True)
        self._centroids: dict[Place, Tensor] = {}
        for regions in self._tiers[1:]:
            places = self._places(regions)
            problems = [self._problem(place, everyone) for place in places]
            self._centroids.update(zip(places, kmeans(sample, problems, self._shape.units, rng), strict=True))
        # A region of one feature that stays a leaf is in two tiers, and must have one clustering.
        *_, above_leaves, leaves = self._tiers
        split_places = self._shape.levels[0].split * self._shape.repetitions
        for place in self._places(above_leaves)[split_places:]:
            self._centroids[place] = self._centroids[Place(place.repetition, place.region, leaves)]

    def route(self, values: Tensor, roots: Tensor) -> list[Tensor]:
        tiers = [roots.expand(1, self._shape.repetitions, -1)]
        columns = values.T.contiguous()
        for regions in self._tiers[1:]:
            units = []
            for place in self._places(regions):
                points = columns[self._scope(place)].T
                units.append(nearest(points, self._centroids[place]))
            tiers.append(torch.stack(units).unflatten(0, (regions, -1)))
        return tiers

    def mixing_clusters(self, sizes: Floats) -> None:
        return None

    def einsum_clusters(self, place: Place, sizes: Floats) -> Clusters:
        centroids = self._centroids[place] if place.regions > 1 else self._mean  # labels choose a root unit
        return Clusters(sizes, _array(centroids, len(sizes)), Anchor.UNIT)

    def leaf_clusters(self, place: Place, features: Ints, sizes: Floats) -> Clusters:
        centroids = _array(self._centroids[place], len(sizes))[:, np.isin(self._scope(place), features)]
        return Clusters(sizes[:, None], centroids, Anchor.UNIT)


class NodeClustering(Clustering):
    """Algorithm 4. A block is one node, here its unit 0, so only the mixing node has clusters."""

    def _fit(self, sample: Tensor, roots: Tensor, rng: np.random.Generator) -> None:
        problem = self._problem(Place(0, 0, 1), torch.ones_like(roots, dtype=torch.bool))
        (self._centroids,) = kmeans(sample, [problem], self._shape.repetitions, rng)

    def route(self, values: Tensor, roots: Tensor) -> list[Tensor]:
        repetitions = torch.arange(self._shape.repetitions, device=roots.device)[:, None]
        reached = nearest(values, self._centroids) == repetitions
        below = [torch.where(reached, 0, ABSENT).expand(regions, -1, -1) for regions in self._tiers[1:]]
        return [torch.where(reached, roots, ABSENT)[None], *below]

    def mixing_clusters(self, sizes: Floats) -> Clusters:
        return Clusters(sizes, self._centroids.cpu().numpy()[np.nonzero(sizes)[1]])

    def einsum_clusters(self, place: Place, sizes: Floats) -> None:
        return None


class UnitClustering(Clustering):
    """Algorithm 5. Every sum unit clusters the rows that reach it, with one cluster for each edge."""

    def _fit(self, sample: Tensor, roots: Tensor, rng: np.random.Generator) -> None:
        self._centroids: dict[tuple[Place | None, int], Tensor] = {}  # the mixing block has no place
        # Clusters take the edges diagonal by diagonal, so that even a few rows spread over all units.
        diagonal, left = np.divmod(np.arange(self._shape.units**2), self._shape.units)
        self._edges = left * self._shape.units + (left + diagonal) % self._shape.units
        self._descend(sample, roots, rng)

    def route(self, values: Tensor, roots: Tensor) -> list[Tensor]:
        return self._descend(values, roots, None)

    def _descend(self, values: Tensor, roots: Tensor, rng: np.random.Generator | None) -> list[Tensor]:
        """Send rows down, tier by tier. With `rng`, each unit first clusters the rows that it gets."""
        shape = self._shape
        edges = torch.tensor(self._edges, device=roots.device)
        top = roots.new_full((1, shape.repetitions, len(roots)), ABSENT)
        problems = {(None, k): self._problem(Place(0, 0, 1), roots == k) for k in range(shape.roots)}
        for (_, unit), rows, cluster in self._assign(values, problems, shape.repetitions, rng):
            top[0, cluster, rows] = unit
        tiers = [top]
        for level in shape.levels[::-1]:
            above = tiers[-1]
            below = torch.cat([above, above[: level.split]])
            reaching = {
                (place, unit): self._problem(place, above[place.region, place.repetition] == unit)
                for place in self._places(level.regions, level.split)
                for unit in range(level.width)
            }
            for (place, _), rows, cluster in self._assign(values, reaching, len(edges), rng):
                below[place.region, place.repetition, rows] = edges[cluster] // shape.units
                below[level.regions + place.region, place.repetition, rows] = edges[cluster] % shape.units
            tiers.append(below)
        return tiers

    def _assign(
        self, values: Tensor, problems: dict[Key, Problem], clusters: int, rng: np.random.Generator | None
    ) -> list[tuple[Key, Tensor, Tensor]]:
        problems = {key: problem for key, problem in problems.items() if len(problem.rows)}
        if rng:
            found = kmeans(values, list(problems.values()), clusters, rng)
            self._centroids.update(zip(problems, found, strict=True))
        for key in problems.keys() - self._centroids.keys():  # no row of the sample came this way
            self._centroids[key] = problems[key].points(values).mean(0, keepdim=True)
        assigned = []
        for key, problem in problems.items():
            assigned.append((key, problem.rows, nearest(problem.points(values), self._centroids[key])))
        return assigned

    def mixing_clusters(self, sizes: Floats) -> Clusters:
        return self._clusters(None, sizes, np.arange(self._shape.repetitions), self._shape.features)

    def einsum_clusters(self, place: Place, sizes: Floats) -> Clusters:
        return self._clusters(place, sizes, np.argsort(self._edges), len(self._scope(place)))

    def _clusters(self, place: Place | None, sizes: Floats, cluster: Ints, features: int) -> Clusters:
        kept = [
            self._centroids[place, unit].cpu().numpy()[cluster[edges > 0]]
            for unit, edges in enumerate(sizes)
            if edges.any()
        ]
        return Clusters(sizes, np.concatenate([np.zeros((0, features), np.float32), *kept]))
