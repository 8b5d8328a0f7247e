"""Writes indirection tables, and looks pixels up in them."""

from collections.abc import Callable
from typing import Any

from zoo_neon.contracts.indirection import Indirection, IndirectionArguments, Source
from zoo_neon.cpu import LANES
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import load, where
from zoo_neon.vectors.values import I32, Value


def locate(source: Source, row: Value, tap: Value | int) -> Value:
    """The address of the pixel that a row reads at a tap."""
    pixel = simd.table_entry(source.table, row * source.taps + tap)
    return where(pixel < 0, source.padding, source.x + pixel * source.pitch)


def _short(value: Any) -> Value:
    return value.convert("trunc", I32)


def _pixels(p: IndirectionArguments, image: Value, y: Value, x: Value) -> Value:
    height, width = _short(p.down.side), _short(p.across.side)
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return where(inside, (y + _short(image) * height) * width + x, -1)


@unrolled
def write_taps(p: IndirectionArguments, row: Value, image: Value, line: Value, column: Value, tap: Value) -> None:
    """A vector of one window's taps."""
    y = load(p.down.offsets + tap * 4, I32, LANES) + _short(line * p.down.stride)
    x = load(p.across.offsets + tap * 4, I32, LANES) + _short(column * p.across.stride)
    simd.store(p.table + (row * p.taps + tap) * 4, _pixels(p, image, y, x), p.taps - tap)


@unrolled
def write_windows(p: IndirectionArguments, row: Value, image: Value, line: Value, column: Value, count: Value) -> None:
    """A vector of neighbouring windows that have one tap each."""
    y = (load(p.down.offsets, I32) + _short(line * p.down.stride)).splat(LANES)
    x = (simd.lane_numbers(LANES) + _short(column)) * _short(p.across.stride) + load(p.across.offsets, I32)
    simd.store(p.table + row * 4, _pixels(p, image, y, x), count)


def indirection(spec: Indirection) -> Callable[..., None]:
    def kernel(p: IndirectionArguments, first_row: int, stop_row: int, first_column: int, stop_column: int) -> None:
        for batch_line in range(first_row // p.across.length, (stop_row - 1) // p.across.length + 1):
            image, line = batch_line // p.down.length, batch_line % p.down.length
            line_start = batch_line * p.across.length
            first, stop = max(first_row, line_start), min(stop_row, line_start + p.across.length)
            if p.taps == 1:
                for row in range(first, stop, LANES):
                    write_windows(p, row, image, line, row - line_start, stop - row)
            else:
                for row in range(first, stop):
                    for tap in range(0, p.taps, LANES):
                        write_taps(p, row, image, line, row - line_start, tap)

    return kernel
