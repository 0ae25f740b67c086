"""Which statistics of a circuit belong to which class, so that one class can forget without the others."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgepc_device.model.circuit import Circuit, Floats, Ints, Kind
from edgepc_device.model.surgery import rows_per_unit


@dataclass(frozen=True, eq=False)
class Holding:
    """Some of a circuit's statistics."""

    blocks: list[int]  # that they lie in
    places: Ints  # in `Circuit.stats`


class Family:
    """The classes of one root block. That is one class, unless they share their units."""

    def __init__(self, circuit: Circuit, root: int, first_label: int) -> None:
        self._circuit = circuit
        self.root = root
        self.labels = slice(first_label, first_label + int(circuit.width[root]))
        self.shares_units = bool(circuit.width[root] > 1)

    @cached_property
    def whole(self) -> Holding:
        return self._whole_blocks(self._circuit.below(self._circuit.unit_start[self.root]))

    @cached_property
    def shared(self) -> Holding:
        """What several classes learn into: all that lies below an einsum."""
        circuit = self._circuit
        below_einsums = set[int]()
        for block in reversed(self.whole.blocks):
            passes_on = circuit.kind[block] == Kind.EINSUM or block in below_einsums
            if self.shares_units and passes_on and not circuit.is_leaf[block]:
                below_einsums.update(circuit.link_lists[block])
        return self._whole_blocks(sorted(below_einsums))

    def own(self, label: int) -> Holding:
        """What only one class learns into. Sums and products hand unit k down to unit k of each child."""
        if not self.shares_units:
            return self.whole
        circuit = self._circuit
        unit = label - self.labels.start
        blocks = sorted(set(self.whole.blocks) - set(self.shared.blocks))
        firsts = circuit.stat_start[blocks] + unit * circuit.unit_stats[blocks]
        return Holding(blocks, _spans(firsts, circuit.unit_stats[blocks]))

    def _whole_blocks(self, blocks: list[int]) -> Holding:
        firsts = self._circuit.stat_start
        return Holding(blocks, _spans(firsts[blocks], np.diff(firsts)[blocks]))


class Holdings:
    """The families of a circuit. Learning may change its statistics meanwhile."""

    def __init__(self, circuit: Circuit) -> None:
        self._blocks = circuit.blocks()
        self.families: list[Family] = []
        self.family_of: list[Family] = []  # by class
        for root in circuit.root_blocks:
            family = Family(circuit, root, first_label=len(self.family_of))
            self.families.append(family)
            self.family_of += [family] * int(circuit.width[root])

    def rows(self) -> Floats:
        """How many rows the statistics of each class count. Classes of one family get their mean."""
        return np.array([rows_per_unit(self._blocks, family.root) for family in self.family_of])


def _spans(firsts: Ints, sizes: Ints) -> Ints:
    """The indices of several runs of an array, one after the other."""
    offsets = np.cumsum(sizes) - sizes
    return np.repeat(firsts - offsets, sizes) + np.arange(sizes.sum())
