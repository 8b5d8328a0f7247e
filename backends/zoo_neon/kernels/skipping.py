"""The matrix product over non-zero inputs alone. It reads the dense kernel's panels and sums in the same order.

Every multiply-add loads its own weights, so the work goes a block of inputs at a time, whose weights stay in the
first-level cache while each pixel's partial sums pass through.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import (
    ENTRY_BYTES,
    SKIP_WORDS,
    Census,
    FinishArguments,
    Skipping,
    SkippingArguments,
)
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.numbers import Multiplier, locate, sums_of
from zoo_neon.kernels.simd import LINE, invoke, load, read, write
from zoo_neon.kernels.staging import I1, I64, Value, call, unrolled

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
    fields = [field for part in arguments for field in (part if isinstance(part, tuple) else [part])]
    address = simd.stack_memory(8 * len(fields))
    for index, field in enumerate(fields):
        simd.store(address + 8 * index, field)
    return address


def census(spec: Census) -> Callable[..., None]:
    word_bytes = spec.word_bytes

    @unrolled
    def nonzero_words(address: Value) -> Value:
        return (load(address, ir.IntType(8 * word_bytes), SKIP_WORDS).equals(0) ^ 1).view(I64, 0)

    def kernel(p: SkippingArguments, first_row: int, stop_row: int, first_column: int, stop_column: int) -> None:
        source, words = p.gemm.source, p.gemm.words
        for row in range(first_row, stop_row):
            entry = p.entries + row * ENTRY_BYTES
            for tap in range(source.taps):
                pixel = find(source, row, tap)
                for word in range(0, words, SKIP_WORDS):
                    inside = -1 if words - word >= SKIP_WORDS else (1 << (words - word)) - 1
                    write(entry, nonzero_words(pixel + word * word_bytes) & inside)
                    write(entry + 8, pixel + word * word_bytes)
                    entry += p.entries_pitch

    return kernel


def skipping(spec: Skipping) -> Callable[..., None]:
    multiplier = Multiplier(spec.dtype)
    span, width, vectors = spec.span, spec.vectors * LANES, spec.span * spec.vectors
    sums_bytes = vectors * LANES * 4
    word_bytes, row_bytes = multiplier.word_bytes, spec.vectors * multiplier.vector_bytes
    skip_below = VECTORS.skip_below * min(1, vectors / 7)  # a few sums cannot hide a multiply-add's latency

    @unrolled
    def load_sums(address: Value) -> list[Value]:
        return [load(address + v * LANES * 4, sums_of(spec.dtype), LANES) for v in range(vectors)]

    @unrolled
    def store_sums(address: Value, sums: list[Value]) -> None:
        for v, total in enumerate(sums):
            simd.store(address + v * LANES * 4, total)

    @unrolled
    def accumulate(sums: list[Value], x: Value, weights: Value, bit: Value, panel_bytes: Value) -> list[Value]:
        word = multiplier.word(x + bit * word_bytes)
        rows = [simd.opaque(weights + s * panel_bytes + bit * row_bytes) for s in range(span)]
        starts = [row + v * multiplier.vector_bytes for row in rows for v in range(spec.vectors)]
        return [multiplier.add(total, word, multiplier.weights(at)) for total, at in zip(sums, starts, strict=True)]

    @unrolled
    def fetch_inputs(x: Value) -> None:
        for line in range(0, SKIP_WORDS * word_bytes, LINE):
            simd.prefetch(x + line)

    @unrolled
    def fetch_weights(address: Value, panel_bytes: Value) -> None:
        for s in range(span):
            simd.prefetch(address + s * panel_bytes, level=2)

    @unrolled
    def fetch_outputs(finish: FinishArguments, row: Value, channel: Value) -> None:
        Finisher(spec.finish, finish).fetch(row, channel, vectors * LANES)

    @unrolled
    def finish(arguments: FinishArguments, sums: list[Value], row: Value, channel: Value, count: Value) -> None:
        Finisher(spec.finish, arguments).tile([sums], [row], channel, count)

    def kernel(p: SkippingArguments, first_row: int, stop_row: int, first_panel: int, stop_panel: int) -> None:
        g, rows = p.gemm, stop_row - first_row
        blocks_per_tap = (g.words + SKIP_WORDS - 1) // SKIP_WORDS
        blocks, nonzero = g.source.taps * blocks_per_tap, 0
        for block in range(blocks):
            for row in range(first_row, stop_row):
                nonzero += count_bits(read(p.entries + block * p.entries_pitch + row * ENTRY_BYTES))
        if nonzero > skip_below * rows * g.source.taps * g.words:
            invoke(p.dense, on_stack(g), first_row, stop_row, first_panel, stop_panel, 0)
            return

        # The next block's weights are fetched a few lines a pixel, unless so few pixels would leave many unused.
        pace = (SKIP_WORDS * row_bytes // LINE + rows - 1) // rows * LINE if rows > 2 else 0

        def add_block(earlier, entry, weights, ahead):  # type: ignore[no-untyped-def]
            mask, x, sums = read(entry), read(entry + 8), load_sums(earlier)
            fetch_inputs(read(entry + ENTRY_BYTES + 8))
            stop = ahead + pace
            while ahead < stop:
                fetch_weights(ahead, g.panel_bytes)
                ahead += LINE
            while mask:
                sums = accumulate(sums, x, weights, lowest_bit(mask), g.panel_bytes)
                mask &= mask - 1
            return sums

        for panel in range(first_panel, stop_panel, span):
            channel, weights = panel * width, g.weights + panel * g.panel_bytes
            for block in range(blocks):
                following = weights + min(SKIP_WORDS, g.words - block % blocks_per_tap * SKIP_WORDS) * row_bytes
                entries = p.entries + block * p.entries_pitch + first_row * ENTRY_BYTES
                earlier, stride = (p.partial_sums, sums_bytes) if block else (g.finish.bias + channel * 4, 0)
                if block < blocks - 1:
                    for i in range(rows):
                        sums = add_block(earlier + i * stride, entries + i * ENTRY_BYTES, weights, following + i * pace)
                        store_sums(p.partial_sums + i * sums_bytes, sums)
                else:
                    following += (span - 1) * g.panel_bytes
                    for i in range(rows):
                        fetch_outputs(g.finish, first_row + i + 2, channel)
                        sums = add_block(earlier + i * stride, entries + i * ENTRY_BYTES, weights, following + i * pace)
                        finish(g.finish, sums, first_row + i, channel, g.group_outputs - channel)
                weights = following

    return kernel
