"""Arm's small matrix products, which take a word of each of two pixels to two output channels."""

from collections.abc import Sequence
from typing import ClassVar

from llvmlite import ir

from zoo.backend import ceil_div, round_up
from zoo_neon import cpu
from zoo_neon.instructions.base import Instruction, Tile, in_first_lane
from zoo_neon.vectors.llvmlite_internals import set_target_features
from zoo_neon.vectors.simd import load
from zoo_neon.vectors.values import F64, I8, I64, Value, builder, call

_VECTOR_BYTES = 16


class Pairwise(Instruction):
    """A row of the tile is a pair of pixels. Each accumulator has two channels of the first, and then of the second."""

    intrinsic: ClassVar[str]
    element: ClassVar[ir.Type]  # of words and weights

    def suits(self, inputs: int, outputs: int) -> bool:
        return inputs > self.depth // 2  # or a dot product takes them all too

    @property
    def tile_rows(self) -> tuple[int, ...]:
        return (12, 10, 8, 6)

    @property
    def sliding_pixels(self) -> tuple[int, ...]:
        return (12, 8, 6, 4)

    def tile_height(self, vectors: int, pixels: int | None) -> int:
        return round_up(super().tile_height(vectors, pixels), 2)

    def start(self, initial: Sequence[Value], rows: int) -> Tile:
        row = [vector.shuffle([first, first + 1] * 2) for vector in initial for first in (0, 2)]
        return [list(row) for _ in range(ceil_div(rows, 2))]

    def step(
        self, tile: Tile, words: Sequence[Value], weights: Sequence[Value], offset: Value | None, tail: int
    ) -> Tile:
        set_target_features(builder().function, cpu.FEATURES)  # as for a `DotProduct`
        count = 2 * self.depth
        pairs = []
        for first in range(0, len(words), 2):
            low, high = (in_first_lane(load(words[min(at, len(words) - 1)], F64), 2) for at in (first, first + 1))
            pair = low.shuffle([0, 2], high).view(I64)
            pairs.append(pair & ((1 << (8 * tail * self.input_bytes)) - 1) if tail else pair)
        addresses = [address + half for address in weights for half in (0, _VECTOR_BYTES)]
        for index in range(len(tile[0])):
            if offset is None or index < len(addresses):
                column = load(addresses[index], self.element, count)
            else:
                column = offset.convert("trunc", I8).splat(count)
            for sums, pair in zip(tile, pairs, strict=True):
                sums[index] = call(
                    self.intrinsic, sums[index].type, sums[index], pair.view(self.element, count), column
                )
        return tile

    def sums(self, tile: Tile) -> list[list[Value]]:
        return [
            [low.shuffle([at, at + 1, at + 4, at + 5], high) for low, high in zip(row[::2], row[1::2], strict=True)]
            for row in tile
            for at in (0, 2)
        ]
