"""Laying a model out in the buffers that `kernels/layout.py` describes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgepc_device.inference.kernels import layout as L
from edgepc_device.inference.kernels.simd import LANES
from edgepc_device.model.circuit import Circuit, Inputs, Kind, starts
from edgepc_device.model.model import Model, Role

Buffers = tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.float64]]

_OVERRUN = 4 * LANES  # Vector loads and stores may run this far past the end of what they need.
_CACHE_LINE = 64


def _padded(count: Any) -> Any:
    return (count + LANES - 1) // LANES * LANES


class _Buffer:
    """Hands out offsets first, and allocates once they are all known."""

    def __init__(self, dtype: type, head: int) -> None:
        self._dtype, self._size = np.dtype(dtype), head
        self._contents: list[tuple[int, NDArray[Any]]] = []

    def reserve(self, count: int) -> int:
        offset = _padded(self._size)
        self._size = offset + int(count)
        return offset

    def put(self, values: ArrayLike) -> int:
        content = np.ravel(values)
        self._contents.append((self.reserve(len(content)), content))
        return self._contents[-1][0]

    def build(self) -> NDArray[Any]:
        if self._size + _OVERRUN >= 2**31:
            raise ValueError("the model has more than 2**31 parameters, which the runtime cannot index")
        spare = np.zeros(self._size + _OVERRUN + _CACHE_LINE, self._dtype)
        buffer = spare[-spare.ctypes.data % _CACHE_LINE // self._dtype.itemsize :]
        for offset, content in self._contents:
            buffer[offset : offset + len(content)] = content
        return buffer


def lay_out(model: Model) -> Buffers:
    """The buffers for a valid model, with its parameters still to be derived."""
    ints, singles, doubles = (
        _Buffer(np.int32, L.HEADER_SIZE),
        _Buffer(np.float32, 0),
        _Buffer(np.float64, L.SETTINGS_SIZE),
    )
    circuits = [branch.circuit for branch in model.branches]
    classes = len(model.class_prior)
    header = np.zeros(L.HEADER_SIZE, np.int64)
    header[[L.FEATURES, L.CLASSES, L.BRANCH_COUNT]] = len(model.schema), classes, len(circuits)
    header[L.STRIDE] = _padded(len(model.schema))
    header[L.LOG_PRIOR] = doubles.put(np.log(model.class_prior))
    for name in (L.JOINT, L.FACTORY, L.PROBA, L.FACTORY_PROBA):
        header[name] = doubles.reserve(classes)
    header[L.LOG_FACTORIAL] = doubles.put([math.lgamma(n + 1) for n in range(circuits[0].inputs.size.max())])
    header[L.LAST_ROW] = doubles.reserve(len(model.schema))

    records = np.zeros((len(circuits), L.BRANCH_SIZE), np.int64)
    for index, inputs in enumerate(circuit.inputs for circuit in circuits):
        if index and inputs.same_as(circuits[index - 1].inputs):
            records[index] = records[index - 1]
        else:
            records[index, [L.PLANES, L.SCALING]] = (
                singles.put(_planes(inputs)),
                doubles.put(_scaling(inputs)),
            )
    unit_start = starts(np.array([circuit.unit_start[-1] + LANES for circuit in circuits]))
    header[L.FLOWS] = unit_start[-1]
    unit_start += singles.reserve(2 * unit_start[-1])
    header[L.VALUES_END] = unit_start[-1]
    _reserve_scratch(circuits, header, ints, singles, doubles)
    for index, (branch, log_weights) in enumerate(zip(model.branches, model.log_weights(), strict=True)):
        circuit, record = branch.circuit, records[index]
        blocks = _block_records(circuit, unit_start[index], record[L.PLANES], ints, singles, doubles)
        blocks[:, L.INVERSES] = header[L.SCRATCH_DOUBLES]
        if branch.role == Role.LOCAL:
            size = (circuit.kind == Kind.MULTIVARIATE) * (
                circuit.fan * _padded(circuit.fan.astype(np.int64)) + LANES
            )
            first = starts(size * circuit.width)
            blocks[:, L.INVERSE_SIZE], blocks[:, L.INVERSES] = size, doubles.reserve(first[-1]) + first[:-1]
        roots = np.full(classes, -1)
        roots[branch.classes] = unit_start[index] + circuit.roots
        record[L.FIRST_BLOCK] = ints.put(blocks)
        record[L.END_BLOCK] = record[L.FIRST_BLOCK] + blocks.size
        record[[L.ROOTS, L.LOG_WEIGHTS, L.ACTIVE]] = (
            ints.put(roots),
            doubles.put(log_weights),
            branch.weight > 0,
        )
    header[L.BRANCHES] = ints.put(records)

    buffers = ints.build(), singles.build(), doubles.build()
    buffers[0][: L.HEADER_SIZE] = header
    buffers[2][[L.TEMPERATURE, L.TRUST]] = model.temperature, model.trust
    return buffers


def _planes(inputs: Inputs) -> NDArray[np.float32]:
    planes = np.zeros((L.PLANE_COUNT, _padded(len(inputs))), np.float32)
    planes[[L.SIZE, L.WARP, L.LIMIT], : len(inputs)] = inputs.size, inputs.warp, inputs.limit
    return planes


def _scaling(inputs: Inputs) -> NDArray[np.float64]:
    entries = np.column_stack([inputs.family, inputs.centre, 1 / inputs.scale, np.log(inputs.scale)])
    return np.concatenate([np.zeros(L.SCALING_HEAD), entries.ravel()])


def _reserve_scratch(
    circuits: list[Circuit], header: NDArray[np.int64], ints: _Buffer, singles: _Buffer, doubles: _Buffer
) -> None:
    joint = max(int(c.fan[c.kind == Kind.MULTIVARIATE].max(initial=0)) for c in circuits)
    width = max(int(c.width.max()) for c in circuits)
    edges = max(int(c.unit_stats[c.has_weights].max(initial=0)) for c in circuits)
    header[L.SCRATCH_STRIDE] = stride = _padded(max(joint, width))
    header[L.SCRATCH_INTS] = ints.reserve(joint + 1)
    header[L.SCRATCH_SINGLES] = singles.reserve(max(4 * stride + width * width + _OVERRUN, 2 * L.CHUNK))
    header[L.SCRATCH_DOUBLES] = doubles.reserve(max(edges, 3 * stride + (joint + 1) * _padded(joint + 1)))


def _block_records(
    circuit: Circuit, units: int, planes: int, ints: _Buffer, singles: _Buffer, doubles: _Buffer
) -> NDArray[np.int64]:
    kind, links, first_link = circuit.kind, circuit.links.astype(np.int64), circuit.link_start[:-1]
    targets = planes + links
    inner = np.repeat(~circuit.is_leaf, circuit.fan)
    targets[inner] = units + circuit.unit_start[links[inner]]
    parameters = starts(_parameter_counts(circuit))
    records = np.zeros((len(circuit), L.BLOCK_SIZE), np.int64)
    records[:, L.KIND], records[:, L.WIDTH], records[:, L.FAN] = kind, circuit.width, circuit.fan
    records[:, L.LINKS] = ints.put(targets) + first_link
    records[:, L.UNITS] = units + circuit.unit_start[:-1]
    records[:, L.PARAMETERS] = singles.reserve(parameters[-1] + _OVERRUN) + parameters[:-1]
    records[:, L.STATS], records[:, L.UNIT_STATS] = circuit.stat_start[:-1], circuit.unit_stats
    records[:, L.PRIOR] = doubles.put(circuit.priors) + circuit.prior_start.astype(np.int64)
    einsum = kind == Kind.EINSUM
    records[einsum, L.LEFT] = circuit.width[links[first_link[einsum]]]
    records[einsum, L.RIGHT] = circuit.width[links[first_link[einsum] + 1]]
    scopes: dict[bytes, int] = {}
    for block in np.flatnonzero(kind == Kind.MULTIVARIATE):
        scope = links[circuit.link_start[block] : circuit.link_start[block + 1]].tobytes()
        records[block, L.SCOPE] = scopes.setdefault(scope, int(block))
    return records


def _parameter_counts(circuit: Circuit) -> NDArray[np.int64]:
    kind, fan, width = circuit.kind, circuit.fan.astype(np.int64), circuit.width
    joint = _padded(fan + 1) + width * (_padded(fan) * (_padded(fan) + 1) + LANES)
    totals = np.isin(kind, [Kind.GAUSSIAN, Kind.BINOMIAL])
    counts = np.where(kind == Kind.MULTIVARIATE, joint, width * (circuit.unit_stats + totals))
    # Aligned vector loads are faster, but padding would multiply the size of a tree of tiny blocks.
    return _padded(counts) if (kind == Kind.MULTIVARIATE).any() or width.max() >= LANES else counts
