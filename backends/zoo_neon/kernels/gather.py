"""Whatever combines a list of pixels channel by channel: pools, reductions, resizes and any depthwise shape."""

from collections.abc import Callable

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import IDENTITY, Axis, Gather, GatherArguments
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.functions import BINARY
from zoo_neon.kernels.numbers import edge, load_steps, load_wide, multiply_add, scaled, sums_of
from zoo_neon.kernels.simd import fma, load
from zoo_neon.kernels.staging import F32, Value, unrolled


def gather(spec: Gather) -> Callable[..., None]:
    function, size, sums = spec.function, spec.dtype.storage.itemsize, sums_of(spec.dtype)
    width = spec.vectors * LANES
    starts = range(0, width, LANES)

    @unrolled
    def nothing() -> list[Value]:
        return [
            simd.constant(sums if function == "depthwise" else F32, IDENTITY.get(function, 0), LANES)
        ] * spec.vectors

    @unrolled
    def join(totals: list[Value], others: list[Value]) -> list[Value]:
        return list(map(BINARY[function if function in IDENTITY else "add"], totals, others))

    @unrolled
    def accumulate(
        p: GatherArguments, totals: list[Value], y: Value, x: Value, i: Value, j: Value, channel: Value
    ) -> list[Value]:
        line, column = (
            simd.table_entry(a.sources, at * a.taps + tap) for a, at, tap in ((p.down, y, i), (p.across, x, j))
        )
        pixel = simd.where((line | column) < 0, p.padding, p.x + (line + column) * p.pitch) + channel * size

        def combine(total: Value, at: int) -> Value:
            if function == "depthwise":
                filters = load(p.filters + (i * p.across.taps + j) * p.filters_pitch + (channel + at) * 4, sums, LANES)
                return multiply_add(total, load_wide(pixel + at * size, spec.dtype), filters)
            value = load_steps(pixel + at * size, spec.dtype, edge(p.finish.edges, "x"))
            if function == "blend":
                return fma(value, _weight(p.down, y, i) * _weight(p.across, x, j), total)
            if function in IDENTITY:
                return BINARY[function](total, value)
            return total + (value * value if function == "l2" else value)

        return list(map(combine, totals, starts))

    @unrolled
    def finish(p: GatherArguments, totals: list[Value], y: Value, x: Value, channel: Value, count: Value) -> None:
        if function in ("mean", "l2"):
            totals = [total / (_weight(p.down, y, 0) * _weight(p.across, x, 0)) for total in totals]
        if function == "l2":
            totals = [simd.lanewise("sqrt", total) for total in totals]
        if function == "depthwise":
            bias = p.finish.bias + channel * 4
            totals = [total + load(bias + at * 4, sums, LANES) for total, at in zip(totals, starts, strict=True)]
        else:
            totals = [scaled(total, spec.dtype, edge(p.finish.edges, "x")) for total in totals]
        Finisher(spec.finish, p.finish).tile([totals], [y * p.out_width + x], channel, count)

    def kernel(p: GatherArguments, first_line: int, stop_line: int, first_channel: int, stop_channel: int) -> None:
        for y in range(first_line, stop_line):
            for x in range(p.out_width):
                for channel in range(first_channel, stop_channel, width):
                    totals = nothing()
                    for i in range(p.down.taps):
                        line = nothing()  # one running sum over a large map would drift
                        for j in range(p.across.taps):
                            line = accumulate(p, line, y, x, i, j, channel)
                        totals = join(totals, line)
                    finish(p, totals, y, x, channel, stop_channel - channel)

    return kernel


def _weight(axis: Axis, at: Value, tap: Value | int) -> Value:
    return load(axis.weights + (at * axis.taps + tap) * 4, F32)
