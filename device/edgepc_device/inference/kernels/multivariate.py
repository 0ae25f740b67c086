"""A multivariate leaf's parameters, and its value for one row. Vector lanes are its features.

The parameters start with the log-normaliser for each number of observed features. Then each unit has its
mean, a vector that starts with half the log det of its precision P, and the *triangle* T, with T + T' = P.
The triangle is cut into panels of LANES columns, each stored row by row from its diagonal down. So one
evaluation reads memory once, in order.
"""

from typing import Any

from edgepc_device.inference.kernels.conditioning import eliminate, line_of
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Block, Memory
from edgepc_device.inference.kernels.simd import (
    LANES,
    Pointer,
    at,
    first_lane,
    load,
    log,
    padded,
    splat,
    store,
    total,
)
from edgepc_device.model.circuit import DOF

STEP = 4  # rows of a panel that are taken at once. Zeros fill up the last step


@inline
def panel_rows(size: Any) -> Any:
    return (size + STEP - 1) & -STEP


@inline
def panel_start(size: Any, column: Any) -> Any:
    """Where in a triangle the panel starts whose first column this is."""
    return column * panel_rows(size) - (column * (column - LANES) >> 1)


def unit_size(size: Any) -> Any:
    """How many parameters one unit has."""
    return padded(size) + LANES + panel_start(size, padded(size))


@inline
def mean_of(block: Block, unit: int) -> Pointer:
    return at(block.parameters, padded(block.fan + 1) + unit * block.unit_parameters)


@inline
def log_root_of(block: Block, unit: int) -> Pointer:
    return at(mean_of(block, unit), padded(block.fan))


@inline
def triangle_of(block: Block, unit: int) -> Pointer:
    return at(log_root_of(block, unit), LANES)


@inline
def entry_of(triangle: Pointer, size: int, row: int, column: int) -> Pointer:
    """For a row that is not above the column's panel. The next row's entry lies LANES further on."""
    first = column & -LANES
    return at(triangle, panel_start(size, first) + (row - first) * LANES + column - first)


@inner
def gather(memory: Memory, block: Block, complete: bool) -> int:
    """Copy a leaf's features to scratch space, and count the missing ones. If any, list and mask those."""
    last_vector = padded(block.fan) - LANES
    store(memory.gathered, last_vector, splat(0))
    for position in range(block.fan):
        memory.gathered[position] = memory.values[block.links[position]]
    missing = 0
    if not complete:
        for position in range(block.fan):
            seen = memory.seen[block.links[position]]
            memory.mask[position] = seen
            memory.absent[missing] = position
            missing += seen == 0
    return missing


@inline
def _quadratic(triangle: Pointer, offset: Pointer, size: int, column_products: Pointer) -> float:
    """offset' P offset. On the way, it writes T' offset."""
    result = splat(0)
    end = panel_rows(size)
    column = 0
    while column < size:
        upper = splat(0)
        lower = splat(0)  # Two sums, so that no multiplication waits for the one before.
        row = column
        while row < end:
            upper += splat(offset[row]) * load(triangle, 0) + splat(offset[row + 1]) * load(triangle, LANES)
            lower += splat(offset[row + 2]) * load(triangle, 2 * LANES) + splat(offset[row + 3]) * load(
                triangle, 3 * LANES
            )
            triangle = at(triangle, STEP * LANES)
            row += STEP
        store(column_products, column, upper + lower)
        result += load(offset, column) * (upper + lower)
        column += LANES
    return 2.0 * total(result)


@inner
def _condition(memory: Memory, triangle: Pointer, size: int, missing: int) -> tuple[float, float]:
    """Set up the system of `conditioning.py`, and eliminate."""
    for index in range(missing):
        position = memory.absent[index]
        line = line_of(memory.system, missing, index)
        row_product = splat(0)
        for column in range(0, position + 1, LANES):
            row_product += load(entry_of(triangle, size, position, column), 0) * load(memory.offset, column)
        line[missing] = total(row_product) + memory.column_products[position]
        diagonal = entry_of(triangle, size, position, position)
        line[index] = 2.0 * diagonal[0]
        for later in range(index + 1, missing):
            line[later] = diagonal[(memory.absent[later] - position) * LANES]
    return eliminate(memory.system, missing)


@inline
def distance_from(memory: Memory, block: Block, unit: int, missing: int) -> tuple[float, float]:
    """After `gather`: the squared Mahalanobis distance of the observed features, and the log det of the
    precision of the missing ones. Their system is left eliminated, in scratch space.
    """
    mean = mean_of(block, unit)
    triangle = triangle_of(block, unit)
    for column in range(0, block.fan, LANES):
        offset = load(memory.gathered, column) - load(mean, column)
        store(memory.offset, column, offset * load(memory.mask, column) if missing else offset)
    distance = _quadratic(triangle, memory.offset, block.fan, memory.column_products)
    log_determinant = 0.0
    if missing:
        explained, log_determinant = _condition(memory, triangle, block.fan, missing)
        distance -= explained
    return distance if distance > 0 else 0.0, log_determinant


@inline
def log_density(block: Block, unit: int, distance: float, observed: int) -> float:
    """Of a Gaussian or a Student-t over so many features, at a squared distance from its mean."""
    dof = block.prior[DOF]
    if dof > 0:
        distance = (dof + observed) * first_lane(log(splat(1 + distance * (1 / dof))))
    return log_root_of(block, unit)[0] + (block.parameters[observed] - distance / 2)


@inline
def evaluate_multivariate(memory: Memory, block: Block, missing: int) -> None:
    """After `gather`."""
    for unit in range(block.width):
        value = 0.0
        if missing < block.fan:
            distance, log_determinant = distance_from(memory, block, unit, missing)
            value = log_density(block, unit, distance, block.fan - missing) - log_determinant / 2
        memory.values[block.units + unit] = value
