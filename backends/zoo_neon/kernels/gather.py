"""Whatever combines a list of pixels channel by channel: pools, reductions, resizes and any depthwise shape."""

import math
from collections.abc import Callable

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import Gather, GatherArguments
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.functions import BINARY
from zoo_neon.kernels.numbers import edge, load_steps, load_wide, locate, multiply_add, scaled, sums_of
from zoo_neon.kernels.simd import fma, load
from zoo_neon.kernels.staging import F32, Value, unrolled

IDENTITY = {"max": -math.inf, "min": math.inf}


def gather(spec: Gather) -> Callable[..., None]:
    function, size, sums = spec.function, spec.dtype.storage.itemsize, sums_of(spec.dtype)
    width = spec.vectors * LANES
    starts = range(0, width, LANES)

    @unrolled
    def start(p: GatherArguments, channel: Value) -> list[Value]:
        if function == "depthwise":
            return [load(p.finish.bias + (channel + at) * 4, sums, LANES) for at in starts]
        return [simd.constant(F32, IDENTITY.get(function, 0.0), LANES)] * spec.vectors

    def combine(p: GatherArguments, total: Value, pixel: Value, row: Value, tap: Value, channel: Value) -> Value:
        if function == "depthwise":
            weights = load(p.weights + tap * p.weights_pitch + channel * 4, sums, LANES)
            return multiply_add(total, load_wide(pixel + channel * size, spec.dtype), weights)
        x = load_steps(pixel + channel * size, spec.dtype, edge(p.finish.edges, "x"))
        if function == "blend":
            return fma(x, load(p.weights + row * p.weights_pitch + tap * 4, F32), total)
        return BINARY[function](total, x) if function in IDENTITY else total + (x * x if function == "l2" else x)

    @unrolled
    def accumulate(p: GatherArguments, totals: list[Value], row: Value, tap: Value, channel: Value) -> list[Value]:
        pixel = locate(p.source, row, tap)
        return [combine(p, total, pixel, row, tap, channel + at) for total, at in zip(totals, starts, strict=True)]

    @unrolled
    def finish(p: GatherArguments, totals: list[Value], row: Value, channel: Value, count: Value) -> None:
        if function in ("mean", "l2"):
            totals = [total / load(p.weights + row * p.weights_pitch, F32) for total in totals]
        if function == "l2":
            totals = [simd.lanewise("sqrt", total) for total in totals]
        if function != "depthwise":
            totals = [scaled(total, spec.dtype, edge(p.finish.edges, "x")) for total in totals]
        Finisher(spec.finish, p.finish).tile([totals], [row], channel, count)

    def kernel(p: GatherArguments, first_row: int, stop_row: int, first_channel: int, stop_channel: int) -> None:
        for row in range(first_row, stop_row):
            for channel in range(first_channel, stop_channel, width):
                totals = start(p, channel)
                for tap in range(p.source.taps):
                    totals = accumulate(p, totals, row, tap, channel)
                finish(p, totals, row, channel, stop_channel - channel)

    return kernel
