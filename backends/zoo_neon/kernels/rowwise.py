"""Softmax and reductions along the last axis."""

import math
from collections.abc import Callable
from typing import Any

from zoo_neon.contracts.elementwise import FEW_LANES
from zoo_neon.contracts.rowwise import Rowwise, RowwiseArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.long_sums import TERMS_PER_PART, add_part, no_parts, total_of
from zoo_neon.kernels.numba_internals import subroutine
from zoo_neon.kernels.operands import load_unscaled, parameters_of, scaled
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.functions import BINARY, LOG2_E, exp2
from zoo_neon.vectors.values import F32, Value

# A softmax needs no care for NaN in its peak, since the sum spreads it.
_COMBINE = {"peak": simd.at_least, **BINARY}
_FIRST_PASS = {"softmax": "peak", "max": "max", "min": "min", "sum": "add", "mean": "add"}
_NEUTRAL = {"peak": -math.inf, "max": -math.inf, "min": math.inf, "add": 0.0}
_PART = TERMS_PER_PART * LANES


def rowwise(spec: Rowwise) -> Callable[..., None]:
    is_softmax = spec.function == "softmax"

    def values(at: Value, p: RowwiseArguments, row: Value, lanes: int = LANES) -> Value:
        parameters = parameters_of(p.epilogue, "x", lanes)
        unscaled = load_unscaled(p.x + row * p.pitch + at * spec.dtype.storage.itemsize, spec.dtype, parameters, lanes)
        if not is_softmax:
            return unscaled
        beta = parameters_of(p.epilogue, "head", lanes).a
        return scaled(unscaled, spec.dtype, parameters) * beta

    def power(at: Value, p: RowwiseArguments, row: Value, peak: Value) -> Value:
        return exp2((values(at, p, row) - peak) * LOG2_E)

    reduce_values, sum_powers = row_reduction(_FIRST_PASS[spec.function], values), row_reduction("add", power)

    @unrolled
    def store_share(p: RowwiseArguments, row: Value, at: Value, length: Value, peak: Value, share: Value) -> None:
        Writer(spec.epilogue, p.epilogue).tile([[power(at, p, row, peak) * share]], [row], at, length - at)

    def in_one_vector(lanes: int) -> Callable[..., None]:
        @unrolled
        def short_softmax(p: RowwiseArguments, row: Value, length: Value) -> None:
            x = simd.where(simd.first_lanes(length, lanes), values(row.like(0), p, row, lanes), -math.inf)
            powers = exp2((x - simd.across_lanes(x, simd.at_least)) * LOG2_E)
            total = simd.across_lanes(powers, BINARY["add"])
            shares = powers * _inverse(total)
            Writer(spec.epilogue, p.epilogue, lanes).tile([[shares]], [row], row.like(0), length)

        return short_softmax

    shortest_softmax, short_softmax = in_one_vector(FEW_LANES), in_one_vector(LANES)
    inverse = unrolled(_inverse)

    @unrolled
    def store_total(p: RowwiseArguments, row: Value, length: Value, total: Value) -> None:
        if spec.function == "mean":
            total = total / length.convert("sitofp", F32)
        real = scaled(total, spec.dtype, parameters_of(p.epilogue, "x"))
        Writer(spec.epilogue, p.epilogue).tile([[real]], [row], row.like(0), row.like(1))

    def softmax(p: RowwiseArguments, first_row: int, stop_row: int, first: int, length: int) -> None:
        for row in range(first_row, stop_row):
            if length <= FEW_LANES:
                shortest_softmax(p, row, length)
            elif length <= LANES:
                short_softmax(p, row, length)
            else:
                peak = reduce_values(length, (p, row))
                share = inverse(sum_powers(length, (p, row, peak)))
                for at in range(0, length, LANES):
                    store_share(p, row, at, length, peak, share)

    def reduction(p: RowwiseArguments, first_row: int, stop_row: int, first: int, length: int) -> None:
        for row in range(first_row, stop_row):
            store_total(p, row, length, reduce_values(length, (p, row)))

    return softmax if is_softmax else reduction


def _inverse(total: Value) -> Value:
    """Of a vector whose lanes are equal. Dividing one lane is quicker."""
    return (1.0 / total.shuffle([0])).shuffle([0] * total.lanes)


def row_reduction(function: str, term: Callable[..., Value]) -> Callable[..., Value]:
    """A subroutine of (length, arguments), which combines `term(at, *arguments)` along a row into every lane."""
    neutral, combine, drifts = _NEUTRAL[function], _COMBINE[function], function == "add"

    @unrolled
    def nothing() -> list[Value]:
        return [simd.constant(F32, neutral, LANES)]

    @unrolled
    def accumulate(totals: list[Value], at: Value, length: Value, arguments: list[Any]) -> list[Value]:
        return [combine(totals[0], simd.where(simd.first_lanes(length - at, LANES), term(at, *arguments), neutral))]

    @unrolled
    def across_lanes(totals: list[Value]) -> Value:
        return simd.across_lanes(totals[0], combine)

    def reduce_row(length: int, arguments: Any) -> Value:
        totals = nothing()
        if not drifts or length <= _PART:
            for at in range(0, length, LANES):
                totals = accumulate(totals, at, length, arguments)
            return across_lanes(totals)
        parts = no_parts(totals)
        for first in range(0, length, _PART):
            totals = nothing()
            for at in range(first, min(first + _PART, length), LANES):
                totals = accumulate(totals, at, length, arguments)
            parts = add_part(parts, totals)
        return across_lanes(total_of(parts))

    return subroutine(reduce_row, inline=True)
