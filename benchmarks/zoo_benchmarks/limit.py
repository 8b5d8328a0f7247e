"""The dense limit: the time of a model's multiplies at the best rate of a plain matrix product."""

import timeit
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

SIDE = 960  # large enough for the full rate, and a whole number of every common tile


def dense_limit_ms(multiplies: int, threads: int) -> float:
    return 1e3 * multiplies / (threads * multiplies_per_second())


@cache
def multiplies_per_second() -> float:
    """Of NumPy in f32, on one core."""
    x, y, out = np.ones((3, SIDE, SIDE), np.float32)
    with threadpool_limits(1):
        return SIDE**3 / min(timeit.repeat(lambda: np.matmul(x, y, out), number=1, repeat=10))
