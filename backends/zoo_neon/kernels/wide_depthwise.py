"""Depthwise convolution with a window too large or too dilated to slide in registers.

A block of one vector of channels is first copied, widened and padded, into the nearest cache. A tile of neighbouring
pixels then takes the window a line at a time, so that each value loaded serves a whole line of taps.
"""

from collections.abc import Callable

from zoo_neon.contracts.direct import DirectArguments, WideDepthwise, WideDepthwiseArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import load_wide, sums_of
from zoo_neon.vectors.simd import load, where
from zoo_neon.vectors.values import Value

_VECTOR = 4 * LANES  # bytes


def wide_depthwise(spec: WideDepthwise) -> Callable[..., None]:
    (height, width), (down, across), (line_gap, column_gap) = spec.size, spec.stride, spec.dilation
    instruction, dtype, pixels, columns = spec.instruction, spec.instruction.dtype, spec.pixels, spec.columns
    sums, itemsize, line_bytes = sums_of(dtype), dtype.storage.itemsize, spec.columns * _VECTOR

    def copier(inside: bool) -> Callable[..., None]:
        @unrolled
        def copy_line(p: DirectArguments, y: Value, left: Value, channel: Value, target: Value) -> None:
            address = where((y >= 0) & (y < p.height), p.x + y * p.width * p.pitch, p.padding)
            address += left * p.pitch + channel * itemsize
            for column in range(columns):
                x = left + column
                source = address if inside else where((x >= 0) & (x < p.width), address, p.padding)
                simd.store(target + column * _VECTOR, instruction.prepared(load_wide(source, dtype)))
                simd.prefetch(source + simd.CACHE_LINE, level=2)
                address = simd.opaque(address + p.pitch)

        return copy_line

    copy_inside, copy_at_edge = copier(True), copier(False)

    def bias(p: DirectArguments, channel: Value) -> Value:
        return load(p.epilogue.bias + channel * 4, sums, LANES)

    @unrolled
    def start(p: DirectArguments, channel: Value) -> list[Value]:
        return [instruction.first_sums(bias(p, channel))] * pixels

    @unrolled
    def add_line(totals: list[Value], line: Value, filters: Value) -> list[Value]:
        totals, weights = list(totals), [load(filters + tap * _VECTOR, sums, LANES) for tap in range(width)]
        for column in range(columns):
            inputs = load(line + column * _VECTOR, sums, LANES)
            for tap, weight in enumerate(weights):
                pixel, between = divmod(column - tap * column_gap, across)
                if not between and 0 <= pixel < pixels:
                    totals[pixel] = instruction.multiply_add(totals[pixel], inputs, weight)
        return totals

    @unrolled
    def finish(p: DirectArguments, totals: list[Value], y: Value, x: Value, channel: Value) -> None:
        rows = [[instruction.last_sums(total, bias(p, channel))] for total in totals]
        first = y * p.out_width + x
        Writer(spec.epilogue, p.epilogue).run(rows, first, p.out_width - x, channel, p.channels - channel)

    def kernel(
        q: WideDepthwiseArguments, first_line: int, stop_line: int, first_channel: int, stop_channel: int
    ) -> None:
        p = q.direct
        for x in range(0, p.out_width, pixels):
            left = x * across - p.left
            for channel in range(first_channel, stop_channel, LANES):
                filters = p.weights + channel * (height * width * 4)
                for line in range((stop_line - first_line - 1) * down + (height - 1) * line_gap + 1):
                    y, target = first_line * down - p.top + line, q.block + line * line_bytes
                    if 0 <= left <= p.width - columns:
                        copy_inside(p, y, left, channel, target)
                    else:
                        copy_at_edge(p, y, left, channel, target)
                for y in range(first_line, stop_line):
                    totals, window = start(p, channel), q.block + (y - first_line) * down * line_bytes
                    for tap in range(q.window_lines):
                        totals = add_line(totals, window + tap * line_gap * line_bytes, filters + tap * width * _VECTOR)
                    finish(p, totals, y, x, channel)

    return kernel
