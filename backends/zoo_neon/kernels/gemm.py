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
    reads = spec.reads or [(pixel,) for pixel in range(spec.rows)]
    slides, across = len(reads[0]), max(map(max, reads)) + 1
    rows_per_tile, width, odd = 1 if spec.reads else spec.rows, spec.vectors * LANES, spec.odd
    taps_per_line = across if spec.reads else 1
    word_bytes, step_bytes = multiplier.word_bytes, slides * spec.vectors * multiplier.vector_bytes

    @unrolled
    def start(finish: FinishArguments, channel: Value) -> Tile:
        bias = [load(finish.bias + (channel + v * LANES) * 4, sums_of(spec.dtype), LANES) for v in range(spec.vectors)]
        return [bias + [bias[0].like(0)] * spec.row_sums] * spec.rows

    @unrolled
    def find(source: Source, row: Value, last: Value, tap: Value, group: Value, group_stride: Value) -> list[Value]:
        offset = group * group_stride
        if spec.reads:
            sources = [locate(source, row, tap + index) + offset for index in range(across)]
            for address in sources if spec.grouped else ():
                simd.prefetch(address + group_stride, level=2)  # for the next group
            return sources
        return [locate(source, at_most(row + pixel, last), tap) + offset for pixel in range(spec.rows)]

    def accumulator(mask: int) -> Callable[..., Tile]:
        @unrolled
        def accumulate(tile: Tile, sources: list[Value], at: Value, panel: Value, ahead: Value, offset: Value) -> Tile:
            simd.prefetch(ahead, level=2)
            for slide in range(slides):
                vectors = range(slide * spec.vectors, (slide + 1) * spec.vectors)
                weights = [multiplier.weights(panel + v * multiplier.vector_bytes) for v in vectors]
                weights += [offset.convert("trunc", I32).splat(LANES)] * spec.row_sums
                for pixel, totals in enumerate(tile):
                    word = multiplier.word(sources[reads[pixel][slide]] + at)
                    word = word & mask if mask else word
                    tile[pixel] = [multiplier.add(total, word, w) for total, w in zip(totals, weights, strict=True)]
            return tile

        return accumulate

    accumulate, accumulate_half = accumulator(0), accumulator(0xFFFF * odd)

    def targets(p: GemmArguments, row: Value, last: Value) -> list[Value]:
        if spec.reads:
            return [simd.table_entry(p.targets, row * spec.rows + pixel) for pixel in range(spec.rows)]
        rows = [row + pixel for pixel in range(spec.rows)]
        return [where(row <= last, simd.table_entry(p.targets, row) if spec.scatters else row, -1) for row in rows]

    @unrolled
    def fetch_outputs(p: GemmArguments, row: Value, channel: Value) -> None:
        first = simd.table_entry(p.targets, row * spec.rows) if spec.reads else row
        for pixel in range(spec.rows):
            Finisher(spec.finish, p.finish).fetch(first + pixel, channel, width)

    @unrolled
    def finish(p: GemmArguments, tile: Tile, row: Value, last: Value, channel: Value, count: Value) -> None:
        if spec.row_sums:
            tile = [[total - totals[-1] for total in totals[:-1]] for totals in tile]
        Finisher(spec.finish, p.finish).tile(tile, targets(p, row, last), channel, count)

    def kernel(p: GemmArguments, first_row: int, stop_row: int, first_panel: int, stop_panel: int) -> None:
        # The next panel is fetched from memory at the pace that has it in cache as this one ends.
        pace = step_bytes * rows_per_tile // (stop_row - first_row) + 1
        for panel in range(first_panel, stop_panel):
            group, done = panel // p.panels_per_group, panel % p.panels_per_group * width
            channel = group * p.group_outputs + done
            ahead = p.weights + (panel + 1) * p.panel_bytes
            for row in range(first_row, stop_row, rows_per_tile):
                fetch_outputs(p, row, channel)
                tile = start(p.finish, channel)
                weights = p.weights + panel * p.panel_bytes
                for tap in range(0, p.source.taps, taps_per_line):
                    sources = find(p.source, row, stop_row - 1, tap, group, p.group_stride)
                    for word in range(p.words - odd):
                        tile = accumulate(tile, sources, word * word_bytes, weights, ahead, p.weight_offset)
                        weights += step_bytes
                        ahead += pace
                    if odd:
                        tile = accumulate_half(tile, sources, (p.words - 1) * word_bytes, weights, ahead, 0)
                        weights += step_bytes
                finish(p, tile, row, stop_row - 1, channel, p.group_outputs - done)

    return kernel
