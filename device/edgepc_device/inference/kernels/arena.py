"""The arrays that records point into."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgepc_device.inference.kernels.records import Record
from edgepc_device.inference.kernels.simd import LANES, padded

Fields = Any  # a numpy record, or an array of them

_OVERRUN = 4 * LANES * 8  # bytes. Vector loads and stores may run this far past the end of what they need.
_CACHE_LINE = 64  # Every array starts one, so that no vector straddles two.
_SLAB = 2**14  # bytes that small arrays share. A growing tree is laid out hundreds of times a second.


def addresses(address: int, offsets: NDArray[Any], dtype: DTypeLike) -> NDArray[np.int64]:
    """Of some elements of the array at an address."""
    return address + offsets.astype(np.int64) * np.dtype(dtype).itemsize


class Arena:
    """Makes arrays of zeros and keeps them alive. `reserve`, `put` and `borrow` return an address."""

    def __init__(self) -> None:
        self.buffers: list[NDArray[Any]] = []
        self._slab = np.zeros(0, np.uint8)
        self._slab_address = 0
        self._used = 0

    def reserve(self, count: int, dtype: DTypeLike) -> int:
        size = int(count) * np.dtype(dtype).itemsize + _OVERRUN
        if self._used + size + _CACHE_LINE > len(self._slab):
            self._slab = np.zeros(max(size + _CACHE_LINE, _SLAB), np.uint8)
            self._slab_address = self._slab.ctypes.data
            self._used = 0
            self.buffers.append(self._slab)
        first = self._used + -(self._slab_address + self._used) % _CACHE_LINE
        self._used = first + size
        return self._slab_address + first

    def zeros(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        return self._latest(self.reserve(count, dtype), count, dtype)

    def _latest(self, address: int, count: int, dtype: DTypeLike) -> NDArray[Any]:
        return np.ndarray(count, dtype, self._slab, address - self._slab_address)

    def records(self, record: type[Record], count: int) -> Fields:
        return self.zeros(count, record.dtype())

    def put(self, values: NDArray[Any], dtype: DTypeLike, padding: float = 0) -> int:
        """Copy values, and fill up their last vector."""
        count = padded(len(values))
        address = self.reserve(count, dtype)
        array = self._latest(address, count, dtype)
        array[: len(values)] = values
        if padding:
            array[len(values) :] = padding
        return address

    def borrow(self, array: NDArray[Any], dtype: DTypeLike) -> int:
        """Share an array with its owner. Vectors must not overrun it."""
        if array.dtype != dtype or not array.flags.c_contiguous:
            raise TypeError(f"kernels need a contiguous array of {np.dtype(dtype)}")
        self.buffers.append(array)
        return array.ctypes.data
