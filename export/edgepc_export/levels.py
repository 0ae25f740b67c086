"""A circuit in the graph, level by level. Alike blocks of a level share one (blocks, units, rows) tensor."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from edgepc_device.inference.onnx_backend import NO_WEIGHT
from edgepc_device.model.circuit import TINY, Block, Circuit, Kind
from edgepc_export import leaves, parameters
from edgepc_export.builder import Builder
from edgepc_export.inputs import Features
from edgepc_export.multivariate import Multivariate

_FACTORISED = {
    Kind.GAUSSIAN: leaves.gaussian,
    Kind.BINOMIAL: leaves.binomial,
    Kind.CATEGORICAL: leaves.categorical,
}


class Levels:
    """Builds a circuit's nodes. `roots` is their (roots, rows) log-likelihood."""

    def __init__(self, g: Builder, circuit: Circuit, rows: str) -> None:
        self._g = g
        self._blocks = circuit.blocks()
        self._features = Features(g, circuit.inputs, rows)
        self._places: dict[int, tuple[str, int]] = {}  # block -> its tensor, and its index there
        self._lengths: dict[str, int] = {}
        for members in self._groups(circuit):
            tensor = self._build([self._blocks[index] for index in members])
            self._lengths[tensor] = len(members)
            self._places |= {index: (tensor, place) for place, index in enumerate(members)}
        runs: list[list[int]] = []  # of root blocks with one width
        for root in circuit.root_blocks:
            if runs and circuit.width[runs[-1][0]] == circuit.width[root]:
                runs[-1].append(root)
            else:
                runs.append([root])
        pieces = [g.reshape(self._collect(run), int(circuit.width[run].sum()), -1) for run in runs]
        self.roots = g("Add", self._join(pieces), self._features.base)

    def _groups(self, circuit: Circuit) -> list[list[int]]:
        """Blocks that can share nodes, children first. Fans within a factor of two are padded to match."""
        levels: list[int] = []
        groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        joint = {
            i: (b.width, b.prior.dof, *b.links)
            for i, b in enumerate(self._blocks)
            if b.kind == Kind.MULTIVARIATE
        }
        per_scope = Counter(joint.values())
        for index, (block, links) in enumerate(zip(self._blocks, circuit.link_lists, strict=True)):
            levels.append(0 if block.kind.is_leaf else 1 + max(levels[child] for child in links))
            shape: tuple[Any, ...] = ((len(links) - 1).bit_length(),)
            if block.kind == Kind.EINSUM:
                shape = block.stats.shape
            elif block.kind == Kind.MULTIVARIATE:
                shape = len(links), block.prior.dof, per_scope[joint[index]]
            groups[levels[-1], block.kind, block.width, shape].append(index)
        return [sorted(groups[key], key=lambda index: joint.get(index, ())) for key in sorted(groups)]

    def _join(self, tensors: list[str]) -> str:
        return tensors[0] if len(tensors) == 1 else self._g("Concat", *tensors, axis=0)

    def _collect(self, wanted: Any) -> str:
        """The values of an array of blocks, whose shape leads that of the result."""
        g, wanted = self._g, np.asarray(wanted)
        sources: dict[str, list[int]] = defaultdict(list)
        for block in np.unique(wanted).tolist():
            sources[self._places[block][0]].append(block)
        pooled: dict[int, int] = {}
        pieces, length = [], 0
        for tensor, blocks in sources.items():
            places = [self._places[block][1] for block in blocks]
            whole = (
                len(sources) == 1 or 2 * len(blocks) > self._lengths[tensor]
            )  # or copy only what is needed
            pieces.append(tensor if whole else g.gather(tensor, places))
            pooled |= dict(
                zip(blocks, length + (np.array(places) if whole else np.arange(len(blocks))), strict=True)
            )
            length += self._lengths[tensor] if whole else len(blocks)
        indices = np.array([pooled[block] for block in wanted.ravel().tolist()]).reshape(wanted.shape)
        pool = self._join(pieces)
        return pool if np.array_equal(indices, np.arange(length)) else g.gather(pool, indices)

    def _build(self, blocks: list[Block]) -> str:
        g, kind = self._g, blocks[0].kind
        if kind == Kind.MULTIVARIATE:
            return Multivariate(g, self._features, blocks).output
        if kind.is_leaf:
            return _FACTORISED[kind](g, self._features, blocks)
        if kind == Kind.EINSUM:
            return self._einsum(blocks)
        fans = np.array([len(block.links) for block in blocks])
        real = np.arange(fans.max()) < fans[:, None]
        children = self._collect(
            [np.pad(block.links, (0, fans.max() - len(block.links)), "edge") for block in blocks]
        )
        if kind == Kind.PRODUCT:
            return g.reduce(
                "Sum", children if real.all() else g("Mul", children, g.constant(real[:, :, None, None])), 1
            )
        weights = np.full((*real.shape, blocks[0].width, 1), NO_WEIGHT)
        for row, block in zip(weights, blocks, strict=True):
            row[: len(block.links), :, 0] = np.log(parameters.shares(block.stats, block.prior.strength)).T
        return g.reduce("LogSumExp", g("Add", children, g.constant(weights)), 1)

    def _einsum(self, blocks: list[Block]) -> str:
        g, (width, left, right) = self._g, blocks[0].stats.shape
        peaks, scaled = [], []
        for side in (0, 1):
            values = self._collect([block.links[side] for block in blocks])
            peaks.append(g.reduce("Max", values, 1, keep=True))
            scaled.append(g("Exp", g("Sub", values, peaks[-1])))
        pairs = g("Mul", g("Unsqueeze", scaled[0], g.ints([2])), g("Unsqueeze", scaled[1], g.ints([1])))
        weights = [
            parameters.shares(block.stats.reshape(width, -1), block.prior.strength) for block in blocks
        ]
        mixed = g(
            "MatMul", g.constant(np.maximum(weights, TINY)), g.reshape(pairs, len(blocks), left * right, -1)
        )
        return g("Add", g("Log", mixed), g("Add", *peaks))
