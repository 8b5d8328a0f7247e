"""Convolution as a matrix product: a tile of pixels by output channels, summed in registers."""

from collections.abc import Callable

from zoo.graph import DType
from zoo_neon.contracts.gemm import Gemm, GemmArguments, WidenBytes, WidenBytesArguments
from zoo_neon.contracts.indirection import Source
from zoo_neon.cpu import LANES
from zoo_neon.instructions.base import Tile
from zoo_neon.instructions.paired import Paired
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.indirection import locate
from zoo_neon.kernels.paired import unbalanced
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import sums_of
from zoo_neon.vectors.simd import at_most, load, where
from zoo_neon.vectors.values import F32, I8, I16, Value


def gemm(spec: Gemm) -> Callable[..., None]:
    instruction, is_pointwise, is_paired = spec.instruction, spec.pointwise, isinstance(spec.instruction, Paired)
    reads = spec.reads or [(pixel,) for pixel in range(spec.rows)]
    slides, sources_per_line = len(reads[0]), max(map(max, reads)) + 1
    rows_per_tile, taps_per_line = (1, sources_per_line) if spec.reads else (spec.rows, 1)
    width, partial_words = spec.vectors * LANES, 1 if spec.tail else 0
    word_bytes, step_bytes = instruction.word_bytes, slides * spec.vectors * instruction.vector_bytes

    @unrolled
    def start(p: GemmArguments, channel: Value) -> Tile:
        values, sums = p.output_terms if is_paired else p.epilogue.bias, sums_of(instruction.dtype)
        initial = [load(values + (channel + v * LANES) * 4, sums, LANES) for v in range(spec.vectors)]
        if spec.row_sums:
            initial.append(initial[0].like(0))
        return instruction.start(initial, spec.rows)

    def pixels(source: Source, row: Value, last: Value, offset: Value) -> list[Value]:
        """A tile's neighbours. The last stands in for those past it."""
        sources = [source.x + row * source.pitch + offset]
        for pixel in range(1, spec.rows):
            sources.append(simd.opaque(sources[-1] + where(last - row >= pixel, source.pitch, 0)))
        return sources

    @unrolled
    def find(source: Source, row: Value, last: Value, tap: Value, group: Value, group_stride: Value) -> list[Value]:
        offset = group * group_stride
        if spec.pointwise:
            return pixels(source, row, last, offset)
        if not spec.reads:
            return [locate(source, at_most(row + pixel, last), tap) + offset for pixel in range(spec.rows)]
        sources = [locate(source, row, tap + index) + offset for index in range(sources_per_line)]
        if spec.grouped:
            for address in sources:
                simd.prefetch(address + group_stride, level=2)  # for the next group
        return sources

    def accumulator(tail: int) -> Callable[..., Tile]:
        @unrolled
        def accumulate(tile: Tile, sources: list[Value], at: Value, panel: Value, ahead: Value, offset: Value) -> Tile:
            for line in range(instruction.prefetches):
                simd.prefetch(ahead + line * simd.CACHE_LINE, level=2)
            for slide in range(slides):
                vectors = range(slide * spec.vectors, (slide + 1) * spec.vectors)
                weights = [panel + vector * instruction.vector_bytes for vector in vectors]
                words = [sources[pixel_reads[slide]] + at for pixel_reads in reads]
                tile = instruction.step(tile, words, weights, offset if spec.row_sums else None, tail)
            return tile

        return accumulate

    accumulate, accumulate_tail = accumulator(0), accumulator(spec.tail)

    def targets(p: GemmArguments, row: Value, last: Value) -> list[Value]:
        if spec.reads:
            return [simd.table_entry(p.targets, row * spec.rows + pixel) for pixel in range(spec.rows)]
        rows = [row + pixel for pixel in range(spec.rows)]
        return [where(row <= last, simd.table_entry(p.targets, row), -1) for row in rows]

    @unrolled
    def prefetch_outputs(p: GemmArguments, row: Value, channel: Value) -> None:
        first = simd.table_entry(p.targets, row * spec.rows) if spec.reads else row
        Writer(spec.epilogue, p.epilogue).prefetch(first, channel, width, spec.rows)

    @unrolled
    def unbalance(p: GemmArguments, tile: Tile, row: Value, last: Value, panel: Value, channel: Value) -> Tile:
        if not is_paired:
            return tile
        rows = pixels(p.source, row, last, panel / p.panels_per_group * p.group_stride)
        return unbalanced(p, tile, rows, last - row + 1, p.weights + panel * p.panel_bytes, channel)

    @unrolled
    def finish(p: GemmArguments, tile: Tile, row: Value, last: Value, channel: Value, count: Value) -> None:
        rows = instruction.sums(tile)[: spec.rows]
        if spec.epilogue.dtype == DType.F32:  # integer sums too are then stored as they are
            rows = [[total.view(F32) for total in totals] for totals in rows]
        if spec.row_sums:
            rows = [[total - row_sum for total in totals] for *totals, row_sum in rows]
        if spec.scatters:
            Writer(spec.epilogue, p.epilogue).tile(rows, targets(p, row, last), channel, count)
        else:
            Writer(spec.epilogue, p.epilogue).run(rows, row, last - row + 1, channel, count)

    def kernel(p: GemmArguments, first_row: int, stop_row: int, first_panel: int, stop_panel: int) -> None:
        # The next panel is prefetched at the pace that has it in cache as this one ends.
        pace = step_bytes * rows_per_tile // (stop_row - first_row) + 1
        for panel in range(first_panel, stop_panel):
            group, done = panel // p.panels_per_group, panel % p.panels_per_group * width
            channel = group * p.group_outputs + done
            ahead = p.weights + (panel + 1) * p.panel_bytes
            for row in range(first_row, stop_row, rows_per_tile):
                prefetch_outputs(p, row, channel)
                tile = start(p, channel)
                weights = p.weights + panel * p.panel_bytes
                for tap in range(0, 1 if is_pointwise else p.source.taps, taps_per_line):
                    sources = find(p.source, row, stop_row - 1, tap, group, p.group_stride)
                    for word in range(p.words - partial_words):
                        tile = accumulate(tile, sources, word * word_bytes, weights, ahead, p.weight_offset)
                        weights += step_bytes
                        ahead += pace
                    if partial_words:
                        tile = accumulate_tail(tile, sources, (p.words - 1) * word_bytes, weights, ahead, 0)
                        weights += step_bytes
                tile = unbalance(p, tile, row, stop_row - 1, panel, channel)
                finish(p, tile, row, stop_row - 1, channel, p.group_outputs - done)

    return kernel


def widen_bytes(spec: WidenBytes) -> Callable[..., None]:
    @unrolled
    def widen(x: Value, out: Value) -> None:
        simd.store(out, load(x, I8, 2 * LANES).convert("zext", I16))

    def kernel(p: WidenBytesArguments, first_row: int, stop_row: int, first: int, stop: int) -> None:
        for row in range(first_row, stop_row):
            for channel in range(first, stop, 2 * LANES):
                widen(p.x + row * p.pitch + channel, p.out + row * p.out_pitch + 2 * channel)

    return kernel
