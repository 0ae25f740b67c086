"""Building circuits from the classes of other circuits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edgepc_device.model.circuit import Block, Circuit, Floats, Kind, Prior

Part = tuple[Circuit, int]  # a circuit, and one of its root blocks


def parts(circuit: Circuit) -> list[Part]:
    return [(circuit, root) for root in circuit.root_blocks]


def assemble(chosen: Iterable[Part]) -> Circuit:
    """One circuit with the roots of these parts, whose inputs are equal. Blocks keep their order."""
    chosen = list(chosen)
    sources = {circuit: circuit.blocks() for circuit in dict.fromkeys(circuit for circuit, _ in chosen)}
    blocks: list[Block] = []
    places: dict[Part, int] = {}
    for circuit, root in chosen:
        for index in circuit.below(circuit.unit_start[root]):
            if (circuit, index) not in places:
                block = sources[circuit][index]
                if not block.kind.is_leaf:
                    block = replace(
                        block, links=np.array([places[circuit, child] for child in block.links.tolist()])
                    )
                places[circuit, index] = len(blocks)
                blocks.append(block)
    return Circuit.from_blocks(chosen[0][0].inputs, blocks, [places[part] for part in chosen])


def single_class(circuit: Circuit, root: int) -> Circuit:
    """The circuit of the root with this index. Blocks that hold all classes are cut down to its unit."""
    source, unit = circuit.blocks(), int(circuit.roots[root])
    below = circuit.below(unit)
    lane = unit - int(circuit.unit_start[below[-1]])
    # Sums and products hand unit k down to their children. An einsum needs its children whole.
    wanted = {(below[-1], True)}
    for index in reversed(below):
        for cut in (True, False):
            if (index, cut) in wanted and not source[index].kind.is_leaf:
                wanted |= {
                    (child, cut and source[index].kind != Kind.EINSUM) for child in circuit.link_lists[index]
                }
    places = {key: place for place, key in enumerate(sorted(wanted))}
    blocks = []
    for index, cut in places:
        block, links = source[index], source[index].links
        if not block.kind.is_leaf:
            links = np.array([places[child, cut and block.kind != Kind.EINSUM] for child in links.tolist()])
        if cut and block.width > 1:
            block = replace(block, stats=block.stats[lane : lane + 1], clusters=None)
        blocks.append(replace(block, links=links))
    return Circuit.from_blocks(circuit.inputs, blocks, [len(blocks) - 1])


def leaf_rows(leaf: Block) -> Floats:
    """How many rows the statistics of each unit count."""
    if leaf.kind == Kind.MULTIVARIATE:
        return leaf.stats[:, 0]
    if leaf.kind == Kind.CATEGORICAL:
        return leaf.stats.sum(axis=1) / len(leaf.links)
    return leaf.stats[:, :, 0].max(axis=1)


def rows_per_unit(blocks: list[Block], index: int) -> float:
    """How many rows the units of one block count, on average."""
    while blocks[index].kind == Kind.PRODUCT:
        index = blocks[index].links[0]
    block = blocks[index]
    return float((leaf_rows(block) if block.kind.is_leaf else block.stats).sum() / block.width)


def scaled_down(circuit: Circuit, rows: float) -> Circuit:
    """A copy without clusters in which no class counts more than `rows` rows.

    Pseudo-counts shrink along with the counts. A real leaf's prior does not, so it leans more on that.
    """
    blocks, factors = circuit.blocks(), np.ones(len(circuit))
    for root in circuit.root_blocks:
        factors[circuit.below(circuit.unit_start[root])] = rows / max(rows_per_unit(blocks, root), rows)
    priors: dict[tuple[Prior, float], Prior] = {}
    for index, (block, factor) in enumerate(zip(blocks, factors.tolist(), strict=True)):
        prior = block.prior
        if not block.kind.is_real_leaf:
            prior = priors.setdefault((prior, factor), replace(prior, strength=prior.strength * factor))
        blocks[index] = Block(block.kind, block.links, block.stats * factor, prior)
    return Circuit.from_blocks(circuit.inputs, blocks, circuit.root_blocks)
