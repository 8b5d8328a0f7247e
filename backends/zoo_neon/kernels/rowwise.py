"""Softmax and reductions along the last axis."""

from collections.abc import Callable

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import IDENTITY, Rowwise, RowwiseArguments
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.functions import BINARY, exp
from zoo_neon.kernels.numbers import edge, load_steps, scaled
from zoo_neon.kernels.staging import F32, Value, unrolled


def rowwise(spec: Rowwise) -> Callable[..., None]:
    is_softmax = spec.function == "softmax"
    first_function = "max" if is_softmax else spec.function if spec.function in IDENTITY else "add"

    def values(p: RowwiseArguments, row: Value, at: Value) -> Value:
        constants = edge(p.finish.edges, "x")
        steps = load_steps(p.x + row * p.pitch + at * spec.dtype.storage.itemsize, spec.dtype, constants)
        return scaled(steps, spec.dtype, constants) * edge(p.finish.edges, "head").a if is_softmax else steps

    def power(p: RowwiseArguments, row: Value, at: Value, peak: Value) -> Value:
        return exp(values(p, row, at) - peak)

    start, accumulate, across = _reduction(first_function, values)
    start_powers, accumulate_powers, across_powers = _reduction("add", power)

    @unrolled
    def store_share(p: RowwiseArguments, row: Value, at: Value, length: Value, peak: Value, total: Value) -> None:
        Finisher(spec.finish, p.finish).tile([[power(p, row, at, peak) * (1.0 / total)]], [row], at, length - at)

    @unrolled
    def store_total(p: RowwiseArguments, row: Value, length: Value, total: Value) -> None:
        total = total / length.convert("sitofp", F32) if spec.function == "mean" else total
        real = scaled(total, spec.dtype, edge(p.finish.edges, "x"))
        Finisher(spec.finish, p.finish).tile([[real]], [row], row.like(0), row.like(1))

    def kernel(p: RowwiseArguments, first_row: int, stop_row: int, first: int, length: int) -> None:
        for row in range(first_row, stop_row):
            totals = start(row)
            for at in range(0, length, LANES):
                totals = accumulate(totals, length - at, p, row, at)
            result = across(totals)
            if not is_softmax:
                store_total(p, row, length, result)
                continue
            totals = start_powers(row)
            for at in range(0, length, LANES):
                totals = accumulate_powers(totals, length - at, p, row, at, result)
            total = across_powers(totals)
            for at in range(0, length, LANES):
                store_share(p, row, at, length, result, total)

    return kernel


def _reduction(function: str, term: Callable[..., Value]) -> tuple[Callable[..., Value], ...]:
    """How to start, take in `count` more terms, and then combine the lanes into all of them."""
    identity, combine = IDENTITY.get(function, 0.0), BINARY[function]

    def start(row: Value) -> Value:
        return simd.constant(F32, identity, LANES)

    def accumulate(totals: Value, count: Value, *where: Value) -> Value:
        return combine(totals, simd.where(simd.first_lanes(count, LANES), term(*where), identity))

    def across(totals: Value) -> Value:
        for bit in range(LANES.bit_length() - 1):
            totals = combine(totals, totals.shuffle([lane ^ 1 << bit for lane in range(LANES)]))
        return totals

    return unrolled(start), unrolled(accumulate), unrolled(across)
