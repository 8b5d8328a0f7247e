"""The matrix product over non-zero inputs alone. It reads the dense kernel's panels and sums in the same order.

Every multiply-add loads its own weights, so the work goes a block of inputs at a time, whose weights stay in the
first-level cache while each pixel's partial sums pass through.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from zoo_neon.contracts import flatten
from zoo_neon.contracts.epilogue import EpilogueArguments
from zoo_neon.contracts.gemm import MASK_ENTRY_BYTES, MASK_WORDS, NonzeroMask, Skipping, SkippingArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.indirection import locate
from zoo_neon.kernels.staging import invoke, read, unrolled, write
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import sums_of
from zoo_neon.vectors.simd import CACHE_LINE, load
from zoo_neon.vectors.values import I1, I64, Value, call

_SUMS_THAT_HIDE_LATENCY = 7  # with fewer, each multiply-add waits for the one before

find = unrolled(locate)


@unrolled
def count_bits(mask: Value) -> Value:
    return simd.lanewise("ctpop", mask)


@unrolled
def lowest_bit(mask: Value) -> Value:
    return call("llvm.cttz.i64", I64, mask, simd.constant(I1, 1))


@unrolled
def on_stack(arguments: tuple[Any, ...]) -> Value:
    """The address of a copy, for another kernel to read."""
    fields: list[Any] = []
    flatten(arguments, fields)
    address = simd.stack_memory(8 * len(fields))
    for index, field in enumerate(fields):
        simd.store(address + 8 * index, field)
    return address


def nonzero_mask(spec: NonzeroMask) -> Callable[..., None]:
    word_bytes = spec.word_bytes

    @unrolled
    def nonzero_words(address: Value) -> Value:
        return (load(address, ir.IntType(8 * word_bytes), MASK_WORDS).equals(0) ^ 1).view(I64, 0)

    def kernel(p: SkippingArguments, first_row: int, stop_row: int, first_column: int, stop_column: int) -> None:
        source, words = p.gemm.source, p.gemm.words
        pitch = (stop_row - first_row) * MASK_ENTRY_BYTES
        for row in range(first_row, stop_row):
            entry = p.masks + (row - first_row) * MASK_ENTRY_BYTES
            for tap in range(source.taps):
                pixel = find(source, row, tap)
                for word in range(0, words, MASK_WORDS):
                    inside = -1 if words - word >= MASK_WORDS else (1 << (words - word)) - 1
                    write(entry, nonzero_words(pixel + word * word_bytes) & inside)
                    write(entry + 8, pixel + word * word_bytes)
                    entry += pitch

    return kernel


def skipping(spec: Skipping) -> Callable[..., None]:
    instruction = spec.instruction
    span, width, vectors = spec.span, spec.vectors * LANES, spec.span * spec.vectors
    sums_bytes = vectors * LANES * 4
    word_bytes, row_bytes = instruction.word_bytes, spec.vectors * instruction.vector_bytes
    block_cache_lines = MASK_WORDS * row_bytes // CACHE_LINE
    most_density = instruction.density_that_pays * min(1, vectors / _SUMS_THAT_HIDE_LATENCY)

    @unrolled
    def load_sums(address: Value) -> list[Value]:
        return [load(address + v * LANES * 4, sums_of(instruction.dtype), LANES) for v in range(vectors)]

    @unrolled
    def store_sums(address: Value, sums: list[Value]) -> None:
        for v, total in enumerate(sums):
            simd.store(address + v * LANES * 4, total)

    @unrolled
    def accumulate(sums: list[Value], x: Value, weights: Value, bit: Value, panel_bytes: Value) -> list[Value]:
        word = instruction.broadcast(x + bit * word_bytes)
        rows = [simd.opaque(weights + s * panel_bytes + bit * row_bytes) for s in range(span)]
        starts = [row + v * instruction.vector_bytes for row in rows for v in range(spec.vectors)]
        return [
            instruction.multiply_add(total, word, instruction.load_weights(start))
            for total, start in zip(sums, starts, strict=True)
        ]

    @unrolled
    def prefetch_inputs(x: Value) -> None:
        for line in range(0, MASK_WORDS * word_bytes, CACHE_LINE):
            simd.prefetch(x + line)

    @unrolled
    def prefetch_weights(address: Value, panel_bytes: Value) -> None:
        for s in range(span):
            simd.prefetch(address + s * panel_bytes, level=2)

    @unrolled
    def prefetch_outputs(epilogue: EpilogueArguments, row: Value, channel: Value) -> None:
        Writer(spec.epilogue, epilogue).prefetch(row, channel, vectors * LANES)

    @unrolled
    def finish(epilogue: EpilogueArguments, sums: list[Value], row: Value, channel: Value, count: Value) -> None:
        Writer(spec.epilogue, epilogue).tile([sums], [row], channel, count)

    def kernel(p: SkippingArguments, first_row: int, stop_row: int, first_panel: int, stop_panel: int) -> None:
        g, rows = p.gemm, stop_row - first_row
        blocks_per_tap = (g.words + MASK_WORDS - 1) // MASK_WORDS
        blocks, nonzero = g.source.taps * blocks_per_tap, 0
        for index in range(blocks * rows):
            nonzero += count_bits(read(p.masks + index * MASK_ENTRY_BYTES))
        if nonzero > most_density * rows * g.source.taps * g.words:
            invoke(p.dense, on_stack(g), first_row, stop_row, first_panel, stop_panel, 0)
            return

        # The next block's weights are prefetched a little with each pixel, unless so few would leave many unused.
        pace = (block_cache_lines + rows - 1) // rows * CACHE_LINE if rows > 2 else 0

        def add_block(earlier, entry, weights, ahead):  # type: ignore[no-untyped-def]
            mask, x, sums = read(entry), read(entry + 8), load_sums(earlier)
            prefetch_inputs(read(entry + MASK_ENTRY_BYTES + 8))
            stop = ahead + pace
            while ahead < stop:
                prefetch_weights(ahead, g.panel_bytes)
                ahead += CACHE_LINE
            while mask:
                sums = accumulate(sums, x, weights, lowest_bit(mask), g.panel_bytes)
                mask &= mask - 1
            return sums

        for panel in range(first_panel, stop_panel, span):
            channel, weights = panel * width, g.weights + panel * g.panel_bytes
            for block in range(blocks):
                following = weights + min(MASK_WORDS, g.words - block % blocks_per_tap * MASK_WORDS) * row_bytes
                entries = p.masks + block * rows * MASK_ENTRY_BYTES
                earlier, stride = (p.partial_sums, sums_bytes) if block else (g.epilogue.bias + channel * 4, 0)
                if block < blocks - 1:
                    for i in range(rows):
                        entry = entries + i * MASK_ENTRY_BYTES
                        sums = add_block(earlier + i * stride, entry, weights, following + i * pace)
                        store_sums(p.partial_sums + i * sums_bytes, sums)
                else:
                    following += (span - 1) * g.panel_bytes
                    for i in range(rows):
                        prefetch_outputs(g.epilogue, first_row + i + 2, channel)
                        entry = entries + i * MASK_ENTRY_BYTES
                        sums = add_block(earlier + i * stride, entry, weights, following + i * pace)
                        finish(g.epilogue, sums, first_row + i, channel, g.group_outputs - channel)
                weights = following

    return kernel
