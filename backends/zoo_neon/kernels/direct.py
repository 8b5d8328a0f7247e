"""Depthwise convolution, and groups narrower than a vector, with every lane busy.

A window of a few lines slides along the map in registers, so that each pixel loads only its new columns. In a group,
sum d of a lane holds the share that the lane's word of inputs has in output channel `lane ^ (d * depth)`. So the taps
need no shuffles, and a few at the end bring each share home.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from zoo_neon.contracts.direct import Direct, DirectArguments
from zoo_neon.cpu import LANES
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import load_wide, sums_of
from zoo_neon.vectors.simd import load, where
from zoo_neon.vectors.values import I32, Value

Columns = list[list[Value]]

_NO_PIXEL = -(1 << 40)  # stays negative whatever column is added
RUN = 16  # pixels that one vector of channels slides over before the next, which finds them in the nearest cache


def direct(spec: Direct) -> Callable[..., None]:
    (height, width), (down, across) = spec.size, spec.stride
    instruction, dtype = spec.instruction, spec.instruction.dtype
    lines, group, depth, chains = spec.lines, spec.group, spec.depth, spec.chains
    sums, itemsize = sums_of(dtype), dtype.storage.itemsize
    taps = height if spec.line_words else height * width
    kept, lines_read = max(width - across, 0), (lines - 1) * down + height

    def load_inputs(address: Value) -> Value:
        """Each lane has its own channel, or the word that holds it."""
        if depth > 1:
            return instruction.prepared(load(address, I32, LANES // depth).shuffle([n // depth for n in range(LANES)]))
        return load_wide(address, dtype) if spec.line_words else instruction.prepared(load_wide(address, dtype))

    @unrolled
    def find(p: DirectArguments, line: Value, stop: Value) -> tuple[list[Value], list[Value]]:
        """Where each line of the input starts, and the first pixel of each line of the output."""
        top, bottom = line * down - p.top, (stop - 1) * down - p.top + height
        ys = [top + index for index in range(lines_read)]
        sources = [where((y >= 0) & (y < p.height) & (y < bottom), p.x + y * p.width * p.pitch, p.padding) for y in ys]
        return sources, [where(line + i < stop, (line + i) * p.out_width, _NO_PIXEL) for i in range(lines)]

    @unrolled
    def load_weights(p: DirectArguments, channel: Value) -> list[Value]:
        """The bias, and then the weights too if they can stay in registers."""
        bias = load(p.epilogue.bias + channel * 4, sums, LANES)
        weights = [weight(p, channel, index) for index in range(taps)] if spec.holds_weights else []
        return [bias, *weights]

    def weight(p: DirectArguments, channel: Value, index: int) -> Value:
        return load(p.weights + channel * (taps * group * 4) + index * LANES * 4, sums, LANES)

    def loader(count: int) -> Callable[..., Columns]:
        """For a run of columns, at least one of which may be padding."""

        @unrolled
        def load_columns(p: DirectArguments, sources: list[Value], first: Value, channel: Value) -> Columns:
            xs = [first + index for index in range(count)]
            starts = [[where((x >= 0) & (x < p.width), line + x * p.pitch, p.padding) for line in sources] for x in xs]
            return [[load_inputs(start + channel * itemsize) for start in column] for column in starts]

        return load_columns

    load_kept, load_at_edge = loader(kept), loader(width - kept)

    @unrolled
    def begin(columns: Columns) -> Columns:
        """As a pixel before the first would have left them."""
        if spec.line_words and kept:
            return [[_word(line, across) for line in zip(*columns, strict=True)]]
        return columns

    @unrolled
    def load_inside(p: DirectArguments, sources: list[Value], first: Value, channel: Value) -> Columns:
        offsets = [(first + index) * p.pitch + channel * itemsize for index in range(width - kept)]
        for line, offset in product(sources, offsets):
            simd.prefetch(line + offset + simd.CACHE_LINE)  # the CPU does not foresee the next pass over these pixels
        return [[load_inputs(line + offset) for line in sources] for offset in offsets]

    @unrolled
    def convolve(
        p: DirectArguments,
        old: Columns,
        new: Columns,
        held: list[Value],
        targets: list[Value],
        x: Value,
        channel: Value,
    ) -> Columns:
        window, (bias, *weights) = old + new, held
        if spec.line_words:
            words = [_word(line, kept) for line in zip(*new, strict=True)]
            if kept:
                words = [word | (last >> (8 * across)) for word, last in zip(words, old[0], strict=True)]
            window = [words]
        first = instruction.first_sums(bias)
        totals = [[first] + [first.like(0)] * (group * chains - 1) for _ in range(lines)]
        for index in range(taps * group):
            y, column = divmod(index // group, len(window))
            share = index % (group * chains)
            w = weights[index] if weights else weight(p, channel, index)
            for line, shares in enumerate(totals):
                inputs = window[column][line * down + y]
                inputs = instruction.prepared(inputs) if spec.line_words else inputs
                shares[share] = instruction.multiply_add(shares[share], inputs, w)
        whole = [reduce(operator.add, shares) if chains > 1 else _bring_home(shares, depth) for shares in totals]
        results, pixels = [[instruction.last_sums(total, bias)] for total in whole], [start + x for start in targets]
        Writer(spec.epilogue, p.epilogue).tile(results, pixels, channel, p.channels - channel)
        return window[len(window) - len(old) :]

    def kernel(p: DirectArguments, first_line: int, stop_line: int, first_channel: int, stop_channel: int) -> None:
        for line in range(first_line, stop_line, lines):
            sources, targets = find(p, line, stop_line)
            for first in range(0, p.out_width, RUN):
                for channel in range(first_channel, stop_channel, LANES):
                    held, old = load_weights(p, channel), begin(load_kept(p, sources, first * across - p.left, channel))
                    for x in range(first, min(first + RUN, p.out_width)):
                        column = x * across - p.left + kept
                        if 0 <= column <= p.width - (width - kept):
                            new = load_inside(p, sources, column, channel)
                        else:
                            new = load_at_edge(p, sources, column, channel)
                        old = convolve(p, old, new, held, targets, x, channel)

    return kernel


def _word(values: Sequence[Value], first_byte: int) -> Value:
    return reduce(operator.or_, (value << (8 * byte) for byte, value in enumerate(values, first_byte)))


def _bring_home(shares: list[Value], depth: int) -> Value:
    """Adds each share into the lane of its output channel, halving their number with each round of shuffles."""
    while half := len(shares) // 2:
        swapped = [lane ^ (half * depth) for lane in range(LANES)]
        shares = [near + far.shuffle(swapped) for near, far in zip(shares[:half], shares[half:], strict=True)]
    return shares[0]
