"""Convolutions with few inputs or few outputs.

Looking up each tap's pixel would cost more than multiplying it. So a few lines are copied with their padding, after
which a tile's pixels lie a fixed distance apart.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import product
from typing import Any

from zoo_neon.contracts.padded_lines import Images, LinesArguments, PaddedBlock, Stem, Thin
from zoo_neon.cpu import LANES
from zoo_neon.instructions.base import Tile
from zoo_neon.kernels.epilogue import Writer
from zoo_neon.kernels.numba_internals import subroutine
from zoo_neon.kernels.staging import unrolled
from zoo_neon.vectors import simd
from zoo_neon.vectors.numbers import load_wide, sums_of
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import I8, I16, I32, Value

_VECTOR = 4 * LANES  # bytes


@unrolled
def move(source: Value, target: Value) -> None:
    simd.store(target, load(source, I32, LANES))


@subroutine
def copy_lines(x: Images, block: PaddedBlock, image: int, first_line: int, count: int) -> None:
    """Whole vectors are stored from left to right, so each part mends what the one before overran."""
    target = block.start
    for y in range(first_line, first_line + count):
        for plane in range(x.planes):
            done = 0
            if 0 <= y < x.height:
                for at in range(0, block.left_bytes, _VECTOR):
                    move(x.padding, target + at)
                source = x.start + ((image * x.planes + plane) * x.height + y) * x.width * x.pitch
                if x.pitch == x.pixel_bytes:
                    for at in range(0, x.width * x.pitch, _VECTOR):
                        move(source + at, target + block.left_bytes + at)
                else:
                    for column in range(x.width):
                        pixel = target + block.left_bytes + column * x.pixel_bytes
                        for at in range(0, x.pixel_bytes, _VECTOR):
                            move(source + column * x.pitch + at, pixel + at)
                done = block.left_bytes + x.width * x.pixel_bytes
            for at in range(done, block.pitch, _VECTOR):
                move(x.padding, target + at)
            target += block.pitch


def stem(spec: Stem) -> Callable[..., None]:
    instruction, pixels = spec.instruction, spec.pixels
    width, step_bytes = spec.vectors * LANES, len(spec.slides) * spec.vectors * instruction.vector_bytes
    readers = defaultdict(list)  # the pixels and slides that read the word at each offset, which is loaded once
    for pixel, (slide, offset) in product(range(pixels), enumerate(spec.slides)):
        readers[pixel * spec.spacing + offset].append((pixel, slide))

    @unrolled
    def start(p: LinesArguments, first: Value, channel: Value) -> Tile:
        Writer(spec.epilogue, p.epilogue).prefetch(first, channel, width, pixels)
        sums, bias = sums_of(instruction.dtype), p.epilogue.bias + channel * 4
        return instruction.start([load(bias + v * _VECTOR, sums, LANES) for v in range(spec.vectors)], pixels)

    @unrolled
    def accumulate(tile: Tile, p: LinesArguments, corner: Value, panel: Value, step: Value) -> Tile:
        word = simd.opaque(corner + simd.table_entry(p.offsets, step))
        addresses = [panel + step * step_bytes + at for at in range(0, step_bytes, instruction.vector_bytes)]
        weights, tile = list(map(instruction.load_weights, addresses)), [list(sums) for sums in tile]
        for offset, uses in sorted(readers.items()):
            inputs = instruction.broadcast(word + offset)
            for (pixel, slide), v in product(uses, range(spec.vectors)):
                tile[pixel][v] = instruction.multiply_add(tile[pixel][v], inputs, weights[slide * spec.vectors + v])
        return tile

    @unrolled
    def finish(p: LinesArguments, tile: Tile, first: Value, count: Value, channel: Value) -> None:
        Writer(spec.epilogue, p.epilogue).run(instruction.sums(tile), first, count, channel, p.outputs - channel)

    return _over_lines(spec, start, accumulate, finish, width, step_bytes)


def thin(spec: Thin) -> Callable[..., None]:
    instruction, sums = spec.instruction, sums_of(spec.instruction.dtype)
    step_bytes = (spec.outputs + spec.masks) * _VECTOR
    lanes_per_pixel = 1 << (spec.outputs - 1).bit_length()

    def load_words(address: Value) -> Value:
        if instruction.reads_shorts:
            return load(address, I8, 2 * LANES).convert("zext", I16).view(I32, LANES)
        return load(address, I32, LANES) if spec.whole_words else load_wide(address, instruction.dtype)

    @unrolled
    def start(p: LinesArguments, first: Value, channel: Value) -> Tile:
        return [[simd.constant(sums, 0, LANES)] * spec.outputs] * spec.pixels

    @unrolled
    def accumulate(tile: Tile, p: LinesArguments, corner: Value, panel: Value, step: Value) -> Tile:
        first, own_weights = simd.opaque(corner + simd.table_entry(p.offsets, step)), panel + step * step_bytes
        kind = I32 if spec.whole_words else sums
        weights = [load(own_weights + output * _VECTOR, kind, LANES) for output in range(spec.outputs)]
        updated = []
        for pixel, totals in enumerate(tile):
            words = load_words(first + pixel * spec.spacing)
            if spec.masks:
                words = (words.view(I32) & load(own_weights + spec.outputs * _VECTOR, I32, LANES)).view(kind)
            words = instruction.prepared(words)
            updated.append([instruction.multiply_add(x, words, w) for x, w in zip(totals, weights, strict=True)])
        return updated

    @unrolled
    def finish(p: LinesArguments, tile: Tile, first: Value, count: Value, channel: Value) -> None:
        vectors = [totals[min(lane, spec.outputs - 1)] for totals in tile for lane in range(lanes_per_pixel)]
        bias, results = load(p.epilogue.bias, sums, spec.lanes), []
        for start in range(0, len(vectors), LANES):
            totals = simd.sum_of_each(vectors[start : start + LANES])
            for lane in range(0, LANES, lanes_per_pixel):
                results.append([totals.shuffle([(lane + index) % LANES for index in range(spec.lanes)]) + bias])
        Writer(spec.epilogue, p.epilogue, spec.lanes).run(results, first, count, channel, p.outputs - channel)

    return _over_lines(spec, start, accumulate, finish, spec.outputs, step_bytes)


def _over_lines(
    spec: Stem | Thin, start: Any, accumulate: Any, finish: Any, width: int, step_bytes: int
) -> Callable[..., None]:
    """The kernel that takes each tile through these three. A panel has `width` outputs."""
    pixels, spacing = spec.pixels, spec.spacing

    def kernel(p: LinesArguments, line: int, stop_line: int, first_panel: int, stop_panel: int) -> None:
        block = p.block
        while line < stop_line:
            image, y = line // p.out_height, line % p.out_height
            lines = min(block.lines, stop_line - line, p.out_height - y)
            copy_lines(p.x, block, image, y * block.stride - block.top, (lines - 1) * block.stride + block.reach)
            for panel in range(first_panel, stop_panel):
                weights = p.weights + panel * p.steps * step_bytes
                for index in range(lines):
                    corners = block.start + index * block.stride * p.x.planes * block.pitch
                    for x in range(0, p.out_width, pixels):
                        first = (line + index) * p.out_width + x
                        tile = start(p, first, panel * width)
                        for step in range(p.steps):
                            tile = accumulate(tile, p, corners + x * spacing, weights, step)
                        finish(p, tile, first, p.out_width - x, panel * width)
            line += lines

    return kernel
