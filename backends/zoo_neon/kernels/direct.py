"""Depthwise convolution, and groups narrower than a vector, with every lane busy.

Sum d of a lane holds that input channel's share of output channel `lane ^ d`. So the taps need no shuffles, and a few at
the end bring each share home.
"""

from collections.abc import Callable

from zoo_neon.kernels import simd
from zoo_neon.kernels.contracts import Direct, DirectArguments
from zoo_neon.kernels.cpu import LANES
from zoo_neon.kernels.finish import Finisher
from zoo_neon.kernels.numbers import load_wide, locate, multiply_add, sums_of
from zoo_neon.kernels.simd import load
from zoo_neon.kernels.staging import Value, unrolled


def direct(spec: Direct) -> Callable[..., None]:
    pixels, taps, sums = len(spec.reads), len(spec.reads[0]), sums_of(spec.dtype)
    sources = max(map(max, spec.reads)) + 1

    @unrolled
    def find(p: DirectArguments, tile: Value) -> tuple[list[Value], list[Value]]:
        targets = [simd.table_entry(p.targets, tile * pixels + pixel) for pixel in range(pixels)]
        return [locate(p.source, tile, index) for index in range(sources)], targets

    @unrolled
    def convolve(p: DirectArguments, inputs: list[Value], targets: list[Value], channel: Value, count: Value) -> None:
        bias = load(p.finish.bias + channel * 4, sums, LANES)
        totals = [[bias] + [bias.like(0)] * (spec.group - 1) for _ in range(pixels)]
        weights = p.weights + channel * (taps * spec.group * 4)
        for tap in range(taps):
            x = [
                load_wide(inputs[reads[tap]] + channel * spec.dtype.storage.itemsize, spec.dtype)
                for reads in spec.reads
            ]
            for diagonal in range(spec.group):
                w = load(weights + (tap * spec.group + diagonal) * LANES * 4, sums, LANES)
                for pixel in range(pixels):
                    totals[pixel][diagonal] = multiply_add(totals[pixel][diagonal], x[pixel], w)
        Finisher(spec.finish, p.finish).tile([[_bring_home(shares)] for shares in totals], targets, channel, count)

    def kernel(p: DirectArguments, first_tile: int, stop_tile: int, first_channel: int, stop_channel: int) -> None:
        for tile in range(first_tile, stop_tile):
            inputs, targets = find(p, tile)
            for channel in range(first_channel, stop_channel, LANES):
                convolve(p, inputs, targets, channel, stop_channel - channel)

    return kernel


def _bring_home(shares: list[Value]) -> Value:
    while half := len(shares) // 2:
        swapped = [lane ^ half for lane in range(LANES)]
        shares = [near + far.shuffle(swapped) for near, far in zip(shares[:half], shares[half:], strict=True)]
    return shares[0]
