"""Scales each row of inputs to the size of the balanced weights, and sums the products of its pairs."""

import math
import operator
from collections.abc import Callable

from zoo_neon.contracts.balance import ROW_SCALE, ROW_TERM, Balance, BalanceArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.indirection import locate
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import load, where
from zoo_neon.vectors.values import F32, I32, Value

EXPONENT_BITS, BITS_OF_ONE = 0x7F800000, 0x3F800000  # of a float32
SMALLEST_MEAN_SQUARE = 1e-30  # below it, squares may have underflowed
HUGE_SCALE = 2.0**64  # for a row whose squares overflow, so that its sums do not
LARGEST_PAIRS = 2  # the products of a lane's pairs, over a typical result. Larger ones would round that away.
ROWS_AT_A_TIME = 8  # so that one row's sums across lanes overlap the next rows' work
PARTNERS = [lane ^ 1 for lane in range(LANES)]


@unrolled
def zeros() -> Value:
    return simd.constant(F32, 0, LANES)


@unrolled
def copy(x: Value, scales: Value, out: Value, squares: Value, count: Value | None = None) -> Value:
    scaled = load(x, F32, LANES) * load(scales, F32, LANES)
    if count is not None:
        scaled = where(simd.first_lanes(count, LANES), scaled, 0.0)
    simd.store(out, scaled)
    return squares + scaled * scaled  # an add has half the latency of a multiply-add


@unrolled
def end_copy(row: Value, end: Value, squares: Value, length: Value) -> None:
    """Its scale is the power of two nearest to its root mean square, if that could be measured."""
    simd.store(end, squares.like(0))
    twice_mean = simd.across_lanes(squares, operator.add).shuffle([0]) * (2 / length.convert("sitofp", F32))
    is_measured = (twice_mean > SMALLEST_MEAN_SQUARE) & (twice_mean < math.inf)
    root = ((twice_mean.view(I32) >> 1) + BITS_OF_ONE // 2) & EXPONENT_BITS
    unmeasured = where(twice_mean > 1.0, twice_mean.like(HUGE_SCALE), 1.0)
    simd.store(row + ROW_SCALE, where(is_measured, root.view(F32), unmeasured))
    simd.store(row + ROW_TERM, where(is_measured, twice_mean.like(0), math.nan))


@unrolled
def begin_rescale(row: Value) -> tuple[Value, Value]:
    inverse_scale = (2 * BITS_OF_ONE - load(row + ROW_SCALE, I32)).view(F32)
    return inverse_scale.splat(LANES), load(row + ROW_TERM, F32).splat(LANES)


@unrolled
def rescale(at: Value, marks: Value, factor: Value, terms: Value) -> Value:
    x = load(at, F32, LANES) * factor
    simd.store(at, x)
    return terms + x * load(marks, F32, LANES) * x.shuffle(PARTNERS)


@unrolled
def end_rescale(row: Value, terms: Value, length: Value) -> None:
    is_safe = terms * terms <= length.convert("sitofp", F32) * LARGEST_PAIRS**2
    simd.store(row + ROW_TERM, simd.across_lanes(where(is_safe, terms, math.nan), operator.add).shuffle([0]))


def balance(spec: Balance) -> Callable[..., None]:
    is_pointwise = spec.pointwise

    @unrolled
    def find(p: BalanceArguments, row: Value, tap: Value) -> Value:
        return p.source.x + row * p.source.pitch if spec.pointwise else locate(p.source, row, tap)

    def kernel(p: BalanceArguments, first_row: int, stop_row: int, first_group: int, stop_group: int) -> None:
        taps, whole = 1 if is_pointwise else p.source.taps, p.inputs // LANES * LANES
        for group in range(first_group, stop_group):
            for first in range(first_row, stop_row, ROWS_AT_A_TIME):
                stop = min(first + ROWS_AT_A_TIME, stop_row)
                for row in range(first, stop):
                    start = out = p.out + row * p.out_pitch + group * p.group_stride
                    scales, squares = p.input_scales + group * p.length * 4, zeros()
                    for tap in range(taps):
                        x = find(p, row, tap) + group * p.group_stride
                        for at in range(0, whole * 4, LANES * 4):
                            squares = copy(x + at, scales + at, out + at, squares)
                        if whole < p.inputs:
                            at = whole * 4
                            squares = copy(x + at, scales + at, out + at, squares, p.inputs - whole)
                        scales += p.inputs * 4
                        out += p.inputs * 4
                    end_copy(start, out, squares, p.length)
                for row in range(first, stop):
                    start = p.out + row * p.out_pitch + group * p.group_stride
                    factor, terms = begin_rescale(start)
                    for at in range(0, taps * p.inputs * 4, LANES * 4):
                        terms = rescale(start + at, p.pair_marks + at, factor, terms)
                    end_rescale(start, terms, p.length)

    return kernel
