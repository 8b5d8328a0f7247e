"""Whatever combines a window of pixels channel by channel: pools, reductions, resizes and any depthwise shape."""

from collections.abc import Callable
from functools import reduce
from itertools import product

from zoo_neon import instructions
from zoo_neon.contracts.gather import NEUTRAL, Gather, GatherArguments, GatherAxis, SmallGather
from zoo_neon.cpu import LANES
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.long_sums import TERMS_PER_PART, add_part, no_parts, total_of
from zoo_neon.kernels.operands import load_unscaled, parameters_of, scaled, unscaled
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.functions import BINARY
from zoo_neon.vectors.numbers import load_wide, sums_of
from zoo_neon.vectors.simd import at_least, at_most, fma, load
from zoo_neon.vectors.values import F32, Value


def gather(spec: Gather) -> Callable[..., None]:
    function, itemsize = spec.function, spec.dtype.storage.itemsize
    sums = sums_of(spec.dtype) if function == "depthwise" else F32
    width = spec.vectors * LANES
    starts = range(0, width, LANES)
    drifts = sums == F32 and function not in ("max", "min")

    @unrolled
    def nothing() -> list[Value]:
        return [simd.constant(sums, NEUTRAL[function], LANES)] * spec.vectors

    @unrolled
    def position(axis: GatherAxis, output: Value, tap: Value) -> Value:
        return _position(function, axis, output, tap)

    @unrolled
    def accumulate(
        p: GatherArguments, totals: list[Value], pixel: Value, y: Value, x: Value, i: Value, j: Value, channel: Value
    ) -> list[Value]:
        def combine(total: Value, start: int) -> Value:
            address = pixel + (channel + start) * itemsize
            if function == "depthwise":
                filters = p.filters + (i * p.across.taps + j) * p.filters_pitch
                weights = load(filters + (channel + start) * 4, sums, LANES)
                return instructions.for_widened(spec.dtype).multiply_add(total, load_wide(address, spec.dtype), weights)
            value = load_unscaled(address, spec.dtype, parameters_of(p.epilogue, "x"))
            if function == "blend":
                return fma(value, _weight(p.down, y, i) * _weight(p.across, x, j), total)
            if function == "l2":
                return total + value * value
            return BINARY[{"max": "max", "min": "min", "sum": "add", "mean": "add"}[function]](total, value)

        return list(map(combine, totals, starts))

    @unrolled
    def finish(
        p: GatherArguments, totals: list[Value], y: Value, x: Value, pixel: Value, channel: Value, count: Value
    ) -> None:
        if function in ("mean", "l2"):
            totals = [total / (_counted(p.down, y) * _counted(p.across, x)) for total in totals]
        if function == "l2":
            totals = [simd.lanewise("sqrt", total) for total in totals]
        if function == "depthwise":
            bias = p.epilogue.bias + channel * 4
            totals = [total + load(bias + start * 4, sums, LANES) for total, start in zip(totals, starts, strict=True)]
        else:
            totals = [scaled(total, spec.dtype, parameters_of(p.epilogue, "x")) for total in totals]
        Writer(spec.epilogue, p.epilogue).tile([totals], [pixel], channel, count)

    def kernel(p: GatherArguments, first_line: int, stop_line: int, first_channel: int, stop_channel: int) -> None:
        line_bytes = p.across.side * p.pitch
        is_long = drifts and p.down.taps * p.across.taps > TERMS_PER_PART

        def add_taps(totals, image, y, x, i, first_tap, stop_tap, channel):  # type: ignore[no-untyped-def]
            line = position(p.down, y, i)
            for j in range(first_tap, stop_tap):
                column = position(p.across, x, j)
                pixel = p.padding if (line | column) < 0 else image + line * line_bytes + column * p.pitch
                totals = accumulate(p, totals, pixel, y, x, i, j, channel)
            return totals

        for out_line in range(first_line, stop_line):
            image, y = p.x + out_line // p.down.length * p.down.side * line_bytes, out_line % p.down.length
            for x in range(p.across.length):
                for channel in range(first_channel, stop_channel, width):
                    totals = nothing()
                    if is_long:
                        parts = no_parts(totals)
                        for i in range(p.down.taps):
                            for j in range(0, p.across.taps, TERMS_PER_PART):
                                stop = min(j + TERMS_PER_PART, p.across.taps)
                                parts = add_part(parts, add_taps(nothing(), image, y, x, i, j, stop, channel))
                        totals = total_of(parts)
                    else:
                        for i in range(p.down.taps):
                            totals = add_taps(totals, image, y, x, i, 0, p.across.taps, channel)
                    finish(p, totals, y, x, out_line * p.across.length + x, channel, stop_channel - channel)

    return kernel


def small_gather(spec: SmallGather) -> Callable[..., None]:
    function, lanes, (height, width) = spec.function, spec.lanes, spec.taps
    step = lanes * spec.vectors

    def taps(axis: GatherAxis, output: Value, count: int) -> tuple[list[Value], list[Value]]:
        """Their positions and their weights."""
        positions = [_position(function, axis, output, output.like(tap)) for tap in range(count)]
        if function == "blend":
            return positions, [_weight(axis, output, output.like(tap)) for tap in range(count)]
        return positions, [1.0 / _counted(axis, output)]

    @unrolled
    def find_lines(p: GatherArguments, y: Value) -> tuple[list[Value], list[Value]]:
        return taps(p.down, y, height)

    @unrolled
    def find_pixels(p: GatherArguments, image: Value, down: list[list[Value]], x: Value) -> list[list[Value]]:
        (lines, line_weights), (columns, column_weights) = down, taps(p.across, x, width)
        pixels = []
        for line, column in product(lines, columns):
            pixel = image + (line * p.across.side + column) * p.pitch
            pixels.append(pixel if function == "blend" else simd.where((line | column) < 0, p.padding, pixel))
        return [pixels, [first * second for first, second in product(line_weights, column_weights)]]

    def combined(p: GatherArguments, sources: list[list[Value]], offset: Value) -> Value:
        (pixels, weights), parameters = sources, parameters_of(p.epilogue, "x", lanes)
        values = [load_wide(start + offset, spec.dtype, lanes) for start in pixels]
        if function == "max":
            values = [reduce(BINARY["max"] if values[0].is_float else at_least, values)]
        total, *others = (unscaled(value, spec.dtype, parameters) for value in values)
        if function == "mean":
            total = reduce(BINARY["add"], others, total) * weights[0]
        elif others:
            total *= weights[0]
            for value, weight in zip(others, weights[1:], strict=True):
                total = fma(value, weight, total)
        return scaled(total, spec.dtype, parameters)

    @unrolled
    def combine(p: GatherArguments, sources: list[list[Value]], pixel: Value, channel: Value, count: Value) -> None:
        results = [
            combined(p, sources, (channel + start) * spec.dtype.storage.itemsize) for start in range(0, step, lanes)
        ]
        Writer(spec.epilogue, p.epilogue, lanes).tile([results], [pixel], channel, count)

    def kernel(p: GatherArguments, first_line: int, stop_line: int, first_channel: int, stop_channel: int) -> None:
        for out_line in range(first_line, stop_line):
            image = p.x + out_line // p.down.length * p.down.side * p.across.side * p.pitch
            down = find_lines(p, out_line % p.down.length)
            for x in range(p.across.length):
                sources = find_pixels(p, image, down, x)
                for channel in range(first_channel, stop_channel, step):
                    combine(p, sources, out_line * p.across.length + x, channel, stop_channel - channel)

    return kernel


def _position(function: str, axis: GatherAxis, output: Value, tap: Value) -> Value:
    """Negative in the padding."""
    if function == "blend":
        return simd.table_entry(axis.positions, output * axis.taps + tap)
    at = axis.first + output * axis.stride + tap * axis.dilation
    return simd.where(at < axis.side, at, -1)


def _weight(axis: GatherAxis, output: Value, tap: Value) -> Value:
    return load(axis.weights + (output * axis.taps + tap) * 4, F32)


def _counted(axis: GatherAxis, output: Value) -> Value:
    """How many of an output's taps count toward its mean."""
    first = axis.first + output * axis.stride
    return (at_most(first + axis.taps, axis.counted_stop) - at_least(first, axis.counted_start)).convert("sitofp", F32)
