"""Convolution as a matrix product: a tile of pixels by output channels, summed in registers."""

from collections.abc import Callable

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import FinishArguments, Gemm, GemmArguments, Source
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.numbers import Multiplier, locate, sums_of
from zoo_neon.kernels.simd import at_most, load, where
from zoo_neon.kernels.staging import I32, Value, unrolled

Tile = list[list[Value]]


def gemm(spec: Gemm) -> Callable[..., None]:
    multiplier = Multiplier(spec.dtype)
    rows, width, odd = spec.rows, spec.vectors * LANES, spec.odd
    word_bytes, row_bytes = multiplier.word_bytes, spec.vectors * multiplier.vector_bytes

    @unrolled
    def start(finish: FinishArguments, channel: Value) -> Tile:
        bias = [load(finish.bias + (channel + v * LANES) * 4, sums_of(spec.dtype), LANES) for v in range(spec.vectors)]
        return [bias + [bias[0].like(0)] * spec.row_sums] * rows

    @unrolled
    def find(source: Source, first: Value, last: Value, tap: Value, offset: Value) -> list[Value]:
        return [locate(source, at_most(first + row, last), tap) + offset for row in range(rows)]

    def accumulator(mask: int | None) -> Callable[..., Tile]:
        @unrolled
        def accumulate(tile: Tile, pixels: list[Value], at: Value, panel: Value, ahead: Value, offset: Value) -> Tile:
            simd.prefetch(ahead, level=2)
            weights = [multiplier.weights(panel + v * multiplier.vector_bytes) for v in range(spec.vectors)]
            weights += [offset.convert("trunc", I32).splat(LANES)] * spec.row_sums
            sums = []
            for totals, pixel in zip(tile, pixels, strict=True):
                word = multiplier.word(pixel + at) & mask if mask else multiplier.word(pixel + at)
                sums.append([multiplier.add(total, word, w) for total, w in zip(totals, weights, strict=True)])
            return sums

        return accumulate

    accumulate, accumulate_half = accumulator(None), accumulator(0xFFFF if odd else None)

    @unrolled
    def finish(p: GemmArguments, tile: Tile, first: Value, last: Value, channel: Value, count: Value) -> None:
        if spec.row_sums:
            tile = [[total - totals[-1] for total in totals[:-1]] for totals in tile]
        pixels = [first + row for row in range(rows)]
        targets = [simd.table_entry(p.targets, pixel) for pixel in pixels] if spec.scatters else pixels
        targets = [where(pixel <= last, target, -1) for pixel, target in zip(pixels, targets, strict=True)]
        Finisher(spec.finish, p.finish).tile(tile, targets, channel, count)

    def kernel(p: GemmArguments, first_row: int, stop_row: int, first_panel: int, stop_panel: int) -> None:
        # The next panel is fetched from memory at the pace that has it in cache as this one ends.
        pace = row_bytes * rows // (stop_row - first_row) + 1
        for panel in range(first_panel, stop_panel):
            group, done = panel // p.panels_per_group, panel % p.panels_per_group * width
            channel = group * p.group_outputs + done
            ahead = p.weights + (panel + 1) * p.panel_bytes
            for row in range(first_row, stop_row, rows):
                tile = start(p.finish, channel)
                weights = p.weights + panel * p.panel_bytes
                for tap in range(p.source.taps):
                    pixels = find(p.source, row, stop_row - 1, tap, group * p.group_stride)
                    for word in range(p.words - odd):
                        tile = accumulate(tile, pixels, word * word_bytes, weights, ahead, p.weight_offset)
                        weights += row_bytes
                        ahead += pace
                    if odd:
                        tile = accumulate_half(tile, pixels, (p.words - 1) * word_bytes, weights, ahead, 0)
                        weights += row_bytes
                finish(p, tile, row, stop_row - 1, channel, p.group_outputs - done)

    return kernel
