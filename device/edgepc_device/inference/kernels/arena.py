"""The arrays that records point into."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from edgepc_device.inference.kernels.records import Record
from edgepc_device.inference.kernels.simd import LANES, padded

Fields = Any  # a numpy record, or an array of them

OVERRUN = 4 * LANES  # Vector loads and stores may run this far past the end of what they need.
_CACHE_LINE = 64


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """An array that starts a cache line, so that no vector straddles two, and that vectors may overrun."""
    size = np.dtype(dtype).itemsize
    spare = np.zeros((count + OVERRUN) * size + _CACHE_LINE, np.uint8)
    first = -spare.ctypes.data % _CACHE_LINE
    return spare[first : first + count * size].view(dtype)


def addresses(address: int, offsets: NDArray[Any], dtype: DTypeLike) -> NDArray[np.int64]:
    """Of some elements of the array at an address."""
    return address + offsets.astype(np.int64) * np.dtype(dtype).itemsize


class Arena:
    """Makes arrays and keeps them alive. `reserve`, `put` and `borrow` return an address."""

    def __init__(self) -> None:
        self.buffers: list[NDArray[Any]] = []

    def zeros(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        self.buffers.append(aligned_zeros(max(int(count), 1), dtype))
        return self.buffers[-1]

    def records(self, record: type[Record], count: int) -> Fields:
        return self.zeros(count, record.dtype())

    def reserve(self, count: int, dtype: DTypeLike) -> int:
        return self.zeros(count, dtype).ctypes.data

    def put(self, values: ArrayLike, dtype: DTypeLike, padding: float = 0) -> int:
        """Copy values, and fill up their last vector."""
        content = np.ravel(values)
        array = self.zeros(padded(len(content)), dtype)
        array[: len(content)] = content
        array[len(content) :] = padding
        return array.ctypes.data

    def borrow(self, array: NDArray[Any], dtype: DTypeLike) -> int:
        """Share an array with its owner. Vectors must not overrun it."""
        if array.dtype != dtype or not array.flags.c_contiguous:
            raise TypeError(f"kernels need a contiguous array of {np.dtype(dtype)}")
        self.buffers.append(array)
        return array.ctypes.data
