"""Fitting a carried branch to a model whose classes or columns are in another order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgepc_device.model.circuit import Circuit, Inputs, Ints
from edgepc_device.model.model import Branch, Model, Role
from edgepc_device.model.surgery import assemble, parts, single_class


def renumbered(branch: Branch, labels: Sequence[int | None]) -> list[Branch]:
    """The branch with class k as `labels[k]`, and without it where that is None. Empty if none is left."""
    classes = [labels[label] for label in branch.classes.tolist()]
    kept = [root for root, label in enumerate(classes) if label is not None]
    if not kept:
        return []
    circuit = branch.circuit
    if len(kept) < len(classes):
        circuit = assemble(part for root in kept for part in parts(single_class(circuit, root)))
    return [replace(branch, circuit=circuit, classes=np.array([classes[root] for root in kept], np.int32))]


def carried_branches(model: Model, bundle: Model) -> tuple[Branch, ...]:
    """The carried branches that a state's model has and its bundle has not, oldest first."""
    given = sum(branch.role == Role.CARRIED for branch in bundle.branches)
    return tuple(branch for branch in model.branches if branch.role == Role.CARRIED)[given:]


def without_frozen_class(model: Model, bundle: Model, label: int) -> Model:
    """A state's model whose carried and guessed branches forget a class.

    Their other classes are numbered as they must be after its reset.
    """
    labels: list[int | None] = list(range(len(model.classes)))
    if label >= len(bundle.classes):  # The class goes, and the later ones move up.
        labels[label + 1 :] = labels[label:-1]
    labels[label] = None
    carried = carried_branches(model, bundle)
    branches = []
    for branch in model.branches:
        is_own = branch in carried or branch.role == Role.GUESSED
        branches += renumbered(branch, labels) if is_own else [branch]
    return replace(model, branches=tuple(branches))


def reordered(circuit: Circuit, places: Ints) -> Circuit:
    """The circuit for rows that hold its feature f in column `places[f]`. It keeps no clusters."""
    old_columns = np.argsort(places)
    inputs = Inputs(*(array[old_columns] for array in vars(circuit.inputs).values()))
    blocks = []
    for block in circuit.blocks():
        links = places[block.links] if block.kind.is_leaf else block.links
        blocks.append(replace(block, links=links, clusters=None))
    return Circuit.from_blocks(inputs, blocks, circuit.root_blocks)
