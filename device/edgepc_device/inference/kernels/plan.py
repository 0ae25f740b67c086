"""Laying a model out in the records of `layout.py`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgepc_device.inference.kernels import layout
from edgepc_device.inference.kernels.arena import OVERRUN, Arena, Fields, addresses
from edgepc_device.inference.kernels.conditioning import system_size
from edgepc_device.inference.kernels.moments import inverse_size
from edgepc_device.inference.kernels.multivariate import unit_size
from edgepc_device.inference.kernels.records import Address
from edgepc_device.inference.kernels.simd import LANES, TILE, padded
from edgepc_device.model.circuit import Circuit, Family, Floats, Inputs, Kind, starts
from edgepc_device.model.model import Branch, Model, Role

_MOST_PLACES = 2**31


class Plan(NamedTuple):
    memory: Address  # what kernels take
    fields: Fields  # the same record, for Python
    scores: Floats
    track_record: Floats


def lay_out(model: Model) -> Plan:
    """The memory of a valid model, with its parameters still to be derived."""
    arena = Arena()
    record = arena.records(layout.Memory, 1)
    memory = record[0]
    circuits = [branch.circuit for branch in model.branches]
    scores = arena.zeros(layout.SCORE_COUNT, np.float64)
    memory["scores"] = scores.ctypes.data
    track_record = arena.zeros(layout.track_record_size(len(model.class_prior)), np.float64)
    memory["track_record"] = track_record.ctypes.data
    _describe_classes(arena, memory, model)
    _describe_features(arena, memory, circuits[0].inputs)
    _reserve_scratch(arena, memory, circuits)
    _describe_branches(arena, memory, model)

    discrete = bool(memory["discrete_count"])
    einsums = any(Kind.EINSUM.value in circuit.kind for circuit in circuits)
    kind = layout.memory_type(discrete=discrete, einsums=einsums)
    return Plan(Address.of(record, kind, arena.buffers), memory, scores, track_record)


def _describe_branches(arena: Arena, memory: Fields, model: Model) -> None:
    """The places of each transform's features come first, and then those of each branch's units."""
    inputs, transform_of_branch = _distinct_inputs([branch.circuit for branch in model.branches])
    feature_places = padded(len(model.schema))
    transforms = arena.records(layout.Transform, len(inputs))
    for index, transform in enumerate(transforms):
        _describe_transform(arena, transform, inputs[index], index * feature_places)
    memory["transforms"] = transforms.ctypes.data
    memory["transform_count"] = len(inputs)

    records = arena.records(layout.Branch, len(model.branches))
    place = len(inputs) * feature_places
    for index, log_weights in enumerate(model.log_weights()):
        branch = model.branches[index]
        own = transform_of_branch[index]
        blocks = _block_records(arena, memory, branch, own * feature_places, place)
        _describe_branch(arena, records[index], branch, blocks, log_weights)
        records[index]["transform"] = transforms.ctypes.data + own * transforms.itemsize
        place += int(branch.circuit.unit_start[-1]) + LANES  # Its last vector must not reach the next branch.
    memory["branches"] = records.ctypes.data
    memory["branch_count"] = len(records)
    _reserve_places(arena, memory, place, inputs)


def _describe_classes(arena: Arena, memory: Fields, model: Model) -> None:
    memory["classes"] = classes = len(model.class_prior)
    memory["log_prior"] = arena.put(np.log(model.class_prior), np.float64, padding=-np.inf)
    memory["temperature"] = model.temperature
    memory["trust"] = model.trust
    for name in ("joint", "proba", "factory_proba"):
        memory[name] = arena.reserve(classes, np.float64)


def _describe_features(arena: Arena, memory: Fields, inputs: Inputs) -> None:
    discrete = np.flatnonzero(inputs.family != Family.REAL)
    memory["features"] = len(inputs)
    memory["discrete"] = arena.put(discrete, np.int32)
    memory["discrete_count"] = len(discrete)
    memory["is_count"] = arena.put(inputs.family == Family.COUNT, np.int32)
    memory["log_factorial"] = arena.put([math.lgamma(n + 1) for n in range(inputs.size.max())], np.float64)
    memory["row"] = arena.put(np.zeros(len(inputs)), np.float64, padding=np.nan)


def _reserve_scratch(arena: Arena, memory: Fields, circuits: list[Circuit]) -> None:
    joint = max(int(circuit.fan[circuit.kind == Kind.MULTIVARIATE].max(initial=0)) for circuit in circuits)
    width = max(int(circuit.width.max()) for circuit in circuits)
    edges = max(int(circuit.unit_stats[circuit.has_weights].max(initial=0)) for circuit in circuits)
    memory["widest"] = padded(max(joint, width))
    singles = dict.fromkeys(["gathered", "mask", "offset", "column_products"], joint)
    singles |= {"left": width, "right": width, "pairs": width * width}
    singles |= {"successes": layout.CHUNK, "failures": layout.CHUNK}
    doubles = dict.fromkeys(["point", "deviation", "image"], joint)
    doubles |= {"system": system_size(joint), "matrix": inverse_size(joint), "shares": edges}
    indices = {"absent": joint, "tile_rows": TILE}
    for dtype, counts in ((np.float32, singles), (np.float64, doubles), (np.int32, indices)):
        first = starts(padded(np.array(list(counts.values())) + OVERRUN))
        address = arena.reserve(first[-1], dtype)
        for name, offset in zip(counts, first * np.dtype(dtype).itemsize, strict=False):
            memory[name] = address + offset


def _reserve_places(arena: Arena, memory: Fields, count: int, inputs: list[Inputs]) -> None:
    if count >= _MOST_PLACES:
        raise ValueError("the model has more than 2**31 units, which the runtime cannot index")
    values = arena.zeros(LANES + count, np.float32)
    values[:LANES] = -np.inf  # at NO_ROOT
    memory["values"] = values[LANES:].ctypes.data
    memory["flows"] = arena.reserve(count, np.float64)
    memory["place_count"] = count
    sizes = np.zeros((len(inputs), padded(len(inputs[0]))))
    sizes[:, : len(inputs[0])] = inputs[0].size
    memory["sizes"] = arena.put(sizes, np.float32)
    memory["seen"] = arena.reserve(sizes.size, np.float32)


def _distinct_inputs(circuits: list[Circuit]) -> tuple[list[Inputs], list[int]]:
    """The inputs without repeats in neighbouring circuits, and which of them each circuit has."""
    distinct: list[Inputs] = []
    chosen = []
    for circuit in circuits:
        if not distinct or not circuit.inputs.same_as(distinct[-1]):
            distinct.append(circuit.inputs)
        chosen.append(len(distinct) - 1)
    return distinct, chosen


def _describe_transform(arena: Arena, transform: Fields, inputs: Inputs, first: int) -> None:
    transform["first"] = first
    transform["is_warped"] = inputs.warp.any()
    transform["centre"] = arena.put(inputs.centre, np.float64)
    transform["inverse_scale"] = arena.put(1 / inputs.scale, np.float64)
    transform["log_scale"] = arena.put(np.log(inputs.scale), np.float64)
    transform["warp"] = arena.put(inputs.warp, np.float32)
    transform["limit"] = arena.put(inputs.limit, np.float32)
    transform["tile_jacobians"] = arena.reserve(TILE, np.float64)


def _describe_branch(
    arena: Arena, record: Fields, branch: Branch, blocks: Fields, log_weights: Floats
) -> None:
    roots = np.full(len(log_weights), layout.NO_ROOT)
    roots[branch.classes] = blocks[0]["units"] + branch.circuit.roots
    record["blocks"] = blocks.ctypes.data
    record["block_count"] = len(blocks)
    record["is_active"] = branch.weight > 0
    record["roots"] = arena.put(roots, np.int32, padding=layout.NO_ROOT)
    record["log_weights"] = arena.put(log_weights, np.float64)
    record["likelihoods"] = arena.reserve(len(log_weights), np.float64)


def _block_records(
    arena: Arena, memory: Fields, branch: Branch, first_feature: int, first_unit: int
) -> Fields:
    circuit = branch.circuit
    links = circuit.links.astype(np.int64)
    first_link = circuit.link_start[:-1]
    places = first_feature + links
    to_child = np.repeat(~circuit.is_leaf, circuit.fan)
    places[to_child] = first_unit + circuit.unit_start[links[to_child]]
    parameters = starts(_parameter_counts(circuit))

    blocks = arena.records(layout.Block, len(circuit))
    blocks["index"] = np.arange(len(circuit))
    blocks["kind"] = circuit.kind
    blocks["width"] = circuit.width
    blocks["fan"] = circuit.fan
    blocks["units"] = first_unit + circuit.unit_start[:-1]
    blocks["unit_stats"] = circuit.unit_stats
    blocks["links"] = addresses(arena.put(places, np.int32), first_link, np.int32)
    blocks["parameters"] = addresses(arena.reserve(parameters[-1], np.float32), parameters[:-1], np.float32)
    blocks["stats"] = addresses(arena.borrow(circuit.stats, np.float64), circuit.stat_start[:-1], np.float64)
    blocks["prior"] = addresses(arena.put(circuit.priors, np.float64), circuit.prior_start, np.float64)
    einsum = circuit.kind == Kind.EINSUM
    blocks["left"][einsum] = circuit.width[links[first_link[einsum]]]
    blocks["right"][einsum] = circuit.width[links[first_link[einsum] + 1]]
    _describe_multivariate(arena, memory, branch, blocks)
    return blocks


def _describe_multivariate(arena: Arena, memory: Fields, branch: Branch, blocks: Fields) -> None:
    circuit = branch.circuit
    chosen = np.flatnonzero(circuit.kind == Kind.MULTIVARIATE)
    size = circuit.fan[chosen].astype(np.int64)
    blocks["unit_parameters"][chosen] = unit_size(size)
    scopes: dict[bytes, int] = {}
    for block in chosen.tolist():
        links = circuit.links[circuit.link_start[block] : circuit.link_start[block + 1]]
        blocks["scope"][block] = scopes.setdefault(links.tobytes(), block)
    blocks["inverses"] = memory["matrix"]
    if branch.role == Role.LOCAL:
        first = starts(inverse_size(size) * circuit.width[chosen])
        blocks["unit_inverse"][chosen] = inverse_size(size)
        blocks["inverses"][chosen] = addresses(arena.reserve(first[-1], np.float64), first[:-1], np.float64)


def _parameter_counts(circuit: Circuit) -> NDArray[np.int64]:
    fan = circuit.fan.astype(np.int64)
    is_multivariate = circuit.kind == Kind.MULTIVARIATE
    has_total = (circuit.kind == Kind.GAUSSIAN) | (circuit.kind == Kind.BINOMIAL)
    counts = np.where(
        is_multivariate,
        padded(fan + 1) + circuit.width * unit_size(fan),
        circuit.width * (circuit.unit_stats + has_total),
    )
    # Aligned vector loads are faster, but padding would multiply the size of a tree of tiny blocks.
    return padded(counts) if is_multivariate.any() or circuit.width.max() >= LANES else counts
