"""From integer sums to levels, as `zoo.graph.requantize` has it up to its clamp.

That takes x86 a dozen instructions a vector. A line in floating point takes half as many, and gives the same level
unless it comes very close to a step. Only then are those vectors worked out in integers.
"""

from collections.abc import Sequence
from functools import partial, reduce

from zoo_neon import cpu
from zoo_neon.contracts.epilogue import ESTIMATE_BITS, MARGIN, Epilogue, EpilogueArguments
from zoo_neon.cpu import LANES
from zoo_neon.vectors import simd
from zoo_neon.vectors.levels import x86_nearest
from zoo_neon.vectors.simd import at_least, at_most, clamp, fma, load, where
from zoo_neon.vectors.values import F32, I1, I16, I32, I64, Value, call, shaped

_SATURATING_SUM = 1 << 20  # amplified, any larger sum is out of range too, and might wrap


def levels_of(sums: Sequence[Value], channels: Sequence[Value], spec: Epilogue, p: EpilogueArguments) -> list[Value]:
    """Each vector starts at its own channel. Unless the spec is `signed`, a negative level may be off by one."""

    def exactly() -> list[Value]:
        return list(map(partial(_in_64_bits, p) if spec.late_bias else partial(_exact, spec, p), sums, channels))

    if spec.late_bias or cpu.VECTORS not in (cpu.AVX2, cpu.AVX512):
        return exactly()
    estimates = list(map(partial(_estimate, spec, p), sums, channels))
    return simd.branch(_in_doubt(estimates), exactly, lambda: [x >> ESTIMATE_BITS for x in estimates], likely=False)


def _estimate(spec: Epilogue, p: EpilogueArguments, sums: Value, channel: Value) -> Value:
    tables = p.slopes, p.intercepts, p.intercepts_if_negative
    slope, intercept, if_negative = (load(table + channel * 4, F32, LANES) for table in tables)
    if spec.signed:
        intercept = where(sums < 0, if_negative, intercept)
    return x86_nearest(fma(sums.convert("sitofp", F32), slope, intercept))


def _in_doubt(estimates: Sequence[Value]) -> Value:
    """Whether any is within its error of a step. One that has overflowed has no fraction, and so counts too."""
    least = reduce(partial(simd.lanewise, "umin"), [x.view(I16, 2 * LANES) for x in estimates])
    fractions = least.view(I32, LANES) & ((1 << ESTIMATE_BITS) - 1)
    return simd.any_lane(fractions < 2 * MARGIN)


def _exact(spec: Epilogue, p: EpilogueArguments, sums: Value, channel: Value) -> Value:
    multiplier, shift = (load(table + channel * 4, I32, LANES) for table in (p.multipliers, p.shifts))
    if spec.amplifies:
        right = at_least(shift, 0)
        half = where(shift > 0, shift.like(1) << at_least(shift - 1, 0), 0)
        sums = where(shift < 0, clamp(sums, -_SATURATING_SUM, _SATURATING_SUM) << (right - shift), sums)
    else:
        right, half = shift, shift.like(1) << (shift - 1)
    product = _rounded_high_product(sums, multiplier)
    if spec.signed:  # halves round away from zero
        minus_one_if_negative = product >> 31
        product += where(shift > 0, minus_one_if_negative, 0) if spec.amplifies else minus_one_if_negative
    return (product + half) >> right


def _in_64_bits(p: EpilogueArguments, sums: Value, channel: Value) -> Value:
    tables = p.late_bias, p.multipliers, p.shifts
    bias, multiplier, shift = (load(table + channel * 4, I32, LANES).convert("sext", I64) for table in tables)
    right = at_least(shift, 0)
    left, one = right - shift, shift.like(1)
    product = ((sums.convert("sext", I64) + bias) * multiplier + (one << (30 - left))) >> (31 - left)
    size = at_most((where(product < 0, 0 - product, product) + ((one << right) >> 1)) >> right, _SATURATING_SUM)
    return where(product < 0, 0 - size, size).convert("trunc", I32)


def _rounded_high_product(x: Value, multiplier: Value) -> Value:
    """(x * multiplier + 2^30) >> 31, on int32 lanes."""
    if cpu.ARM:
        return call("llvm.aarch64.neon.sqrdmulh.v4i32", x.type, x, multiplier)

    def even_lanes(value: Value) -> Value:
        """Spelt so that their product is x86's multiply of the even lanes into 64 bits."""
        return (value.view(I64, LANES // 2) << 32) >> 32

    def product(lanes: list[int]) -> Value:
        return even_lanes(x.shuffle(lanes)) * even_lanes(multiplier.shuffle(lanes)) + (1 << 30)

    even = product(list(range(LANES))) >> 31
    odd = product([lane | 1 for lane in range(LANES)]) << 1
    is_even = Value(shaped(I1, LANES)([1, 0] * (LANES // 2)))
    return where(is_even, even.view(I32, LANES), odd.view(I32, LANES))
