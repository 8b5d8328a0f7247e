"""The dense limit: the time of a model's multiplies at the peak of the CPU's f32 multiply-adds."""

import timeit
from functools import cache

from numba import njit

from zoo_neon.cpu import LANES
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.values import F32, Value

CHAINS = 12  # which hide the instruction's latency, and fit sixteen registers
TURNS = 100_000


def dense_limit_ms(multiplies: int, threads: int) -> float:
    return 1e3 * multiplies / (threads * multiplies_per_second())


@cache
def multiplies_per_second() -> float:
    """Of one core."""
    return TURNS * CHAINS * LANES / min(timeit.repeat(lambda: _multiply(TURNS), number=1, repeat=200))


@unrolled
def _start() -> list[Value]:
    return [simd.constant(F32, 2 + chain, LANES) for chain in range(CHAINS)]


@unrolled
def _turn(sums: list[Value]) -> list[Value]:
    return [simd.fma(total, 0.5, 0.5) for total in sums]


@unrolled
def _keep(sums: list[Value]) -> Value:
    """A number that depends on every lane, or LLVM would drop the work."""
    return simd.across_lanes(sum(sums[1:], sums[0]), Value.__add__).shuffle([0]).view(F32, 0)


@njit
def _multiply(turns: int) -> float:
    sums = _start()
    for _ in range(turns):
        sums = _turn(sums)
    return _keep(sums)
