"""What one core of this machine can do at best, measured with BLAS."""

from __future__ import annotations

from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from examples.benchmarks.timing import race


@cache
def multiply_adds_per_second() -> float:
    matrix = np.ones((768, 768), np.float32)
    with threadpool_limits(1):
        return len(matrix) ** 3 / race(lambda: matrix @ matrix)[0]


def bytes_per_second(size: int) -> float:
    """How fast this many bytes can be read again and again, from whichever cache holds them."""
    halves = np.ones((2, size // 8), np.float32)
    left, right = (np.broadcast_to(half, (1 + 2**24 // size, len(half))) for half in halves)
    with threadpool_limits(1):
        return len(left) * halves.nbytes / race(lambda: np.vecdot(left, right))[0]
