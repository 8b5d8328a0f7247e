"""The matrix product over non-zero inputs alone. It reads the dense kernel's panels and sums in the same order.

Every multiply-add loads its own weights, so the work goes a block of inputs at a time, whose weights stay in the
first-level cache while each pixel's partial sums pass through.
"""

from collections.abc import Callable

from llvmlite import ir

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import (
    SKIP_VECTORS,
    SKIP_WORDS,
    Census,
    FinishArguments,
    GemmArguments,
    Skipping,
    SkippingArguments,
    Source,
)
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.numbers import Multiplier, locate, sums_of
from zoo_neon.kernels.simd import invoke, load, read, write
from zoo_neon.kernels.staging import I64, Value, call, unrolled

SUMS_BYTES = SKIP_VECTORS * LANES * 4
LINE = 64

find = unrolled(locate)


@unrolled
def count_bits(mask: Value) -> Value:
    return simd.lanewise("ctpop", mask)


@unrolled
def lowest_bit(mask: Value) -> Value:
    return call("llvm.cttz.i64", I64, mask, simd.constant(ir.IntType(1), 1))


@unrolled
def on_stack(arguments: GemmArguments) -> Value:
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
            masks = p.masks + row * 8
            for tap in range(source.taps):
                pixel = find(source, row, tap)
                for word in range(0, words, SKIP_WORDS):
                    inside = -1 if words - word >= SKIP_WORDS else (1 << (words - word)) - 1
                    write(masks, nonzero_words(pixel + word * word_bytes) & inside)
                    masks += p.mask_pitch

    return kernel


def skipping(spec: Skipping) -> Callable[..., None]:
    multiplier = Multiplier(spec.dtype)
    span, width = SKIP_VECTORS // spec.vectors, spec.vectors * LANES
    word_bytes, row_bytes = multiplier.word_bytes, spec.vectors * multiplier.vector_bytes
    skip_below = VECTORS.skip_below

    @unrolled
    def load_sums(address: Value) -> list[Value]:
        return [load(address + v * LANES * 4, sums_of(spec.dtype), LANES) for v in range(SKIP_VECTORS)]

    @unrolled
    def store_sums(address: Value, sums: list[Value]) -> None:
        for v, total in enumerate(sums):
            simd.store(address + v * LANES * 4, total)

    @unrolled
    def accumulate(sums: list[Value], x: Value, weights: Value, panel_bytes: Value) -> list[Value]:
        word = multiplier.word(x)
        starts = [
            weights + s * panel_bytes + v * multiplier.vector_bytes for s in range(span) for v in range(spec.vectors)
        ]
        return [multiplier.add(total, word, multiplier.weights(at)) for total, at in zip(sums, starts, strict=True)]

    @unrolled
    def fetch_inputs(source: Source, row: Value, tap: Value, offset: Value) -> None:
        for line in range(0, SKIP_WORDS * word_bytes, LINE):
            simd.prefetch(locate(source, row, tap) + offset + line)

    @unrolled
    def fetch_weights(address: Value, panel_bytes: Value) -> None:
        for s in range(span):
            simd.prefetch(address + s * panel_bytes, level=2)

    @unrolled
    def fetch_outputs(finish: FinishArguments, row: Value, channel: Value) -> None:
        size = spec.finish.dtype.storage.itemsize
        for line in range(0, SKIP_VECTORS * LANES * size, LINE):
            simd.prefetch(finish.out + row * finish.out_pitch + channel * size + line, level=2)
            if spec.finish.residual:
                simd.prefetch(finish.residual + row * finish.residual_pitch + channel * size + line, level=2)

    @unrolled
    def finish(arguments: FinishArguments, sums: list[Value], row: Value, channel: Value, count: Value) -> None:
        Finisher(spec.finish, arguments).tile([sums], [row], channel, count)

    def kernel(p: SkippingArguments, first_row: int, stop_row: int, first_panel: int, stop_panel: int) -> None:
        g, rows = p.gemm, stop_row - first_row
        blocks = g.source.taps * ((g.words + SKIP_WORDS - 1) // SKIP_WORDS)
        nonzero = 0
        for block in range(blocks):
            for row in range(first_row, stop_row):
                nonzero += count_bits(read(p.masks + block * p.mask_pitch + row * 8))
        if nonzero > skip_below * rows * g.source.taps * g.words:
            invoke(p.dense, on_stack(g), first_row, stop_row, first_panel, stop_panel, 0)
            return

        pace = (SKIP_WORDS * row_bytes // LINE + rows - 1) // rows * LINE
        for panel in range(first_panel, stop_panel, span):
            channel, weights, block = panel * width, g.weights + panel * g.panel_bytes, 0
            for tap in range(g.source.taps):
                for word in range(0, g.words, SKIP_WORDS):
                    following = weights + min(SKIP_WORDS, g.words - word) * row_bytes
                    is_last = block == blocks - 1
                    ahead = following + (span - 1) * g.panel_bytes if is_last else following
                    for row in range(first_row, stop_row):
                        partial = p.partial_sums + (row - first_row) * SUMS_BYTES
                        mask = read(p.masks + block * p.mask_pitch + row * 8)
                        x = find(g.source, row, tap) + word * word_bytes
                        fetch_inputs(g.source, min(row + 2, stop_row - 1), tap, word * word_bytes)
                        for line in range(0, pace, LINE):
                            fetch_weights(ahead + line, g.panel_bytes)
                        ahead += pace
                        if is_last:
                            fetch_outputs(g.finish, row + 2, channel)
                        sums = load_sums(partial if block else g.finish.bias + channel * 4)
                        while mask:
                            bit = lowest_bit(mask)
                            sums = accumulate(sums, x + bit * word_bytes, weights + bit * row_bytes, g.panel_bytes)
                            mask &= mask - 1
                        if is_last:
                            finish(g.finish, sums, row, channel, g.group_outputs - channel)
                        else:
                            store_sums(partial, sums)
                    weights = following
                    block += 1

    return kernel
