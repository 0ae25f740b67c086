"""The shape of a RAT-SPN: which features each region holds.

A repetition shuffles the features. In a tier of n regions, region i holds every n-th of them from the i-th
on, so its halves are regions i and n + i of the tier below. Tensors list the regions first, which makes all
left halves one slice and all right halves another.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgepc_device.model.circuit import Ints


@dataclass(frozen=True)
class Level:
    """One einsum layer."""

    regions: int  # in the tier that it computes
    split: int  # how many of them have halves. The others hold one feature, and stay leaves
    width: int  # units in each of its blocks


@dataclass(frozen=True)
class Shape:
    features: int
    networks: int
    repetitions: int  # of each network
    depth: int
    units: int
    roots: int  # of each network

    @property
    def trees(self) -> int:
        return self.networks * self.repetitions

    @property
    def leaves(self) -> int:
        """The leaf regions of one repetition."""
        return min(self.features, 1 << min(self.depth, self.features.bit_length()))

    @cached_property
    def levels(self) -> list[Level]:
        """From the leaves up."""
        levels = []
        below = self.leaves
        while below > 1:
            regions = 1 << ((below - 1).bit_length() - 1)
            levels.append(Level(regions, below - regions, self.units if regions > 1 else self.roots))
            below = regions
        return levels


class Layout:
    def __init__(self, shape: Shape, rng: np.random.Generator) -> None:
        self.shape = shape
        features = np.tile(np.arange(shape.features), (shape.networks, shape.repetitions, 1))
        self._order = rng.permuted(features, axis=-1)

    def scope(self, network: int, repetition: int, region: int, regions: int) -> Ints:
        """The features, in ascending order, of a region in the tier that has `regions` of them."""
        stride = 1 << (regions - 1).bit_length()
        return np.sort(self._order[network, repetition, region::stride])

    def leaf_scopes(self) -> list[Ints]:
        """In the order of the leaf tensors: by region, then network, then repetition."""
        shape = self.shape
        places = np.ndindex(shape.leaves, shape.networks, shape.repetitions)
        return [
            self.scope(network, repetition, region, shape.leaves) for region, network, repetition in places
        ]
