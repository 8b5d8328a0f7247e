"""Depthwise convolution, and groups narrower than a vector, with every lane busy.

A window of a few lines slides along the map in registers, so that each step loads only its new columns. In a group, sum
d of a lane holds the share that the lane's word of inputs has in output channel `lane ^ d * depth`. So the taps need no
shuffles, and a few at the end bring each share home.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import Direct, DirectArguments
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.numbers import Multiplier, load_wide, multiply_add, sums_of
from zoo_neon.kernels.simd import load, where
from zoo_neon.kernels.staging import I32, Value, unrolled

Columns = list[list[Value]]

RUN = 16  # pixels that one vector of channels slides over before the next, which finds them in the nearest cache


def direct(spec: Direct) -> Callable[..., None]:
    (height, width), (down, across) = spec.size, spec.stride
    lines, group, sums, size = spec.lines, spec.group, sums_of(spec.dtype), spec.dtype.storage.itemsize
    taps, depth = height if spec.dots else height * width, spec.depth
    chains = spec.chains
    kept, lines_read = max(width - across, 0), (lines - 1) * down + height

    def multiply(total: Value, x: Value, w: Value) -> Value:
        multiplier = Multiplier(spec.dtype)
        return multiplier.add(total, multiplier.shifted(x), w) if spec.dots or depth > 1 else multiply_add(total, x, w)

    def load_inputs(address: Value) -> Value:
        """Each lane has its own channel, or the word that holds it."""
        if depth == 1:
            return load_wide(address, spec.dtype)
        return load(address, I32, LANES // depth).shuffle([lane // depth for lane in range(LANES)])

    @unrolled
    def find(p: DirectArguments, line: Value, stop: Value) -> tuple[list[Value], list[Value]]:
        """Where each line of the input starts, and the first pixel of each line of the output."""
        top, bottom = line * down - p.top, (stop - 1) * down - p.top + height
        ys = [top + index for index in range(lines_read)]
        sources = [where((y >= 0) & (y < p.height) & (y < bottom), p.x + y * p.width * p.pitch, p.padding) for y in ys]
        return sources, [where(line + i < stop, (line + i) * p.out_width, -(1 << 40)) for i in range(lines)]

    @unrolled
    def load_weights(p: DirectArguments, channel: Value) -> list[Value]:
        """The bias, and then the weights too if they can stay in registers."""
        return [load(p.finish.bias + channel * 4, sums, LANES)] + [
            weight(p, channel, index) for index in range(taps * spec.holds_weights)
        ]

    def weight(p: DirectArguments, channel: Value, index: int) -> Value:
        return load(p.weights + channel * (taps * group * 4) + index * LANES * 4, sums, LANES)

    def loader(count: int) -> Callable[..., Columns]:
        """For a run of columns, at least one of which may be padding."""

        @unrolled
        def load_columns(p: DirectArguments, sources: list[Value], first: Value, channel: Value) -> Columns:
            xs = [first + index for index in range(count)]
            starts = [[where((x >= 0) & (x < p.width), line + x * p.pitch, p.padding) for line in sources] for x in xs]
            return [[load_inputs(start + channel * size) for start in column] for column in starts]

        return load_columns

    load_kept, load_at_edge = loader(kept), loader(width - kept)

    @unrolled
    def begin(columns: Columns) -> Columns:
        """As a step before the first would have left them."""
        return [[_word(line, across) for line in zip(*columns, strict=True)]] if spec.dots and kept else columns

    @unrolled
    def load_inside(p: DirectArguments, sources: list[Value], first: Value, channel: Value) -> Columns:
        offsets = [(first + index) * p.pitch + channel * size for index in range(width - kept)]
        for line, offset in product(sources, offsets):
            simd.prefetch(line + offset + simd.LINE)  # the CPU does not foresee the next pass over these pixels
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
        if spec.dots:
            words = [_word(line, kept) for line in zip(*new, strict=True)]
            window = [[word | last >> 8 * across for word, last in zip(words, *old, strict=True)] if kept else words]
        totals = [[bias] + [bias.like(0)] * (group * chains - 1) for _ in range(lines)]
        for index in range(taps * group):
            (y, column), diagonal = divmod(index // group, len(window)), index % (group * chains)
            w = weights[index] if weights else weight(p, channel, index)
            for line, shares in enumerate(totals):
                shares[diagonal] = multiply(shares[diagonal], window[column][line * down + y], w)
        results, pixels = (
            [[sum(s[1:], s[0]) if chains > 1 else _bring_home(s, depth)] for s in totals],
            [first + x for first in targets],
        )
        Finisher(spec.finish, p.finish).tile(results, pixels, channel, p.channels - channel)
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
    return reduce(operator.or_, (value << 8 * byte for byte, value in enumerate(values, first_byte)))


def _bring_home(shares: list[Value], depth: int) -> Value:
    while half := len(shares) // 2:
        swapped = [lane ^ half * depth for lane in range(LANES)]
        shares = [near + far.shuffle(swapped) for near, far in zip(shares[:half], shares[half:], strict=True)]
    return shares[0]
