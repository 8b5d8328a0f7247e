"""Resizes a photo in Pillow's fixed point, and so to the same bits: across into 8-bit rows, then down into floats."""

from collections.abc import Callable

from zoo_neon.contracts.resample import Resample, ResampleArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import load, store, table_entry
from zoo_neon.vectors.values import F32, I8, I32, Value


def resample(spec: Resample) -> Callable[..., None]:
    rows_at_once, width = spec.rows_at_once, 4 * LANES

    def to_level(total: Value) -> Value:
        return simd.clamp((total + (1 << (spec.fraction_bits - 1))) >> spec.fraction_bits, 0, 255)

    @unrolled
    def zeros() -> tuple[list[Value], Value]:
        return [simd.constant(I32, 0, 16)] * rows_at_once, simd.constant(I32, 0, width)

    @unrolled
    def add_four_taps(p: ResampleArguments, totals: list[Value], y: Value, x: Value, tap: Value) -> list[Value]:
        """A vector is four neighbouring pixels of four bytes."""
        weights = load(p.across.weights + (x * p.across.taps + tap) * 4, I32, 4)
        weights = weights.shuffle([lane // 4 for lane in range(16)])
        column = p.pixels + (table_entry(p.across.starts, x) + tap) * 4
        rows = (column + simd.at_most(y + row, p.stop_row - 1) * p.pixels_pitch for row in range(rows_at_once))
        return [
            total + load(row, I8, 16).convert("zext", I32) * weights for total, row in zip(totals, rows, strict=True)
        ]

    @unrolled
    def store_pixels(p: ResampleArguments, totals: list[Value], y: Value, x: Value) -> None:
        """Each pixel's padding byte is overwritten by the next pixel."""
        for row, total in enumerate(totals):
            pair = total.shuffle(range(8)) + total.shuffle(range(8, 16))
            pixel = to_level(pair.shuffle(range(4)) + pair.shuffle(range(4, 8))).convert("trunc", I8)
            store(p.between + (y + row - p.first_row) * p.between_pitch + x * 3, pixel)

    @unrolled
    def add_row(p: ResampleArguments, total: Value, y: Value, at: Value, tap: Value) -> Value:
        row = p.between + (table_entry(p.down.starts, y) + tap - p.first_row) * p.between_pitch
        weight = load(p.down.weights + (y * p.down.taps + tap) * 4, I32)
        return total + load(row + at, I8, width).convert("zext", I32) * weight

    @unrolled
    def store_floats(p: ResampleArguments, total: Value, y: Value, at: Value) -> None:
        scale, shift = (load(row + at * 4, F32, width) for row in (p.scale, p.shift))
        values = to_level(total).convert("sitofp", F32) * scale + shift
        for lane in range(0, width, LANES):
            part = values.shuffle(range(lane, lane + LANES))
            store(p.out + y * p.out_pitch + (at + lane) * 4, part, p.across.length * 3 - at - lane)

    def kernel(p: ResampleArguments) -> None:
        for y in range(p.first_row, p.stop_row, rows_at_once):
            for x in range(p.across.length):
                totals = zeros()[0]
                for tap in range(0, p.across.taps, 4):
                    totals = add_four_taps(p, totals, y, x, tap)
                store_pixels(p, totals, y, x)
        for y in range(p.down.length):
            for at in range(0, p.across.length * 3, width):
                total = zeros()[1]
                for tap in range(p.down.taps):
                    total = add_row(p, total, y, at, tap)
                store_floats(p, total, y, at)

    return kernel
